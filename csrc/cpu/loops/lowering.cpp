// Turns a loop's typed instructions into ops on lanes of 32 or 64 bits. A lane holds a narrow
// integer extended, and a 16-bit float as the float32 of the same value. A truth value stays as
// wide as what was compared, until something needs the other width. A complex number is two values.
// A loop of simple ops on bytes alone has lanes of 8 bits instead.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "cpu/loops/tile_graph.h"
#include "cpu/ops.h"
#include "graph/op.h"

namespace mg::cpu {
namespace {

using L = LaneOp;

bool is_wide(DType dtype) { return itemsize(real_type(dtype)) == 8; }

class Lowering {
 public:
  Lowering(TileGraph& graph, const std::vector<int>& operands) : g_(graph), code_(graph.loop.code) {
    for (size_t i = 0; i < code_.size(); ++i) values_.push_back(lower(code_[i], operands[i]));
  }

 private:
  struct Complex {
    int real, imag;
    int memory = -1;  // of whole elements, if it was only loaded
  };

  // Gives a node, or for a complex type a position in complexes_.
  int lower(const Instruction& instruction, int operand) {
    const DType dtype = instruction.dtype;
    switch (instruction.kind) {
      case Instruction::Kind::Load: return load(instruction.access, dtype, operand);
      case Instruction::Kind::Literal: return literal(instruction.bits, dtype);
      case Instruction::Kind::Index: return cast(g_.count(instruction.access), DType::Int32, dtype);
      case Instruction::Kind::Apply: return apply(instruction);
      case Instruction::Kind::Reduce: return reduce(instruction);
      case Instruction::Kind::Store:
        store(values_[instruction.arguments[0]], instruction.access, dtype, operand);
    }
    return -1;
  }

  // The bytes of the lanes in which a type, or each part of a complex one, is computed.
  int lane_bytes(DType dtype) const { return is_wide(dtype) ? 8 : g_.least_lane; }
  bool fills_lanes(DType dtype) const { return int(itemsize(dtype)) >= g_.least_lane; }
  int width(int x) const { return g_.nodes[x].itemsize; }
  int like(int x, int64_t bits) { return g_.literal(bits, width(x)); }
  int with(L op, int x, int64_t bits) { return g_.lane(op, {x, like(x, bits)}); }
  int integer(L op, int a, int b) { return g_.lane(op, {a, b}); }
  int negated(int truth) { return with(L::Xor, truth, -1); }
  int64_t sign_bit(int x) const { return INT64_MIN >> (64 - 8 * width(x)); }

  int number(double value, DType dtype) {
    return g_.literal(element_bits(value, compute_type(dtype)), lane_bytes(dtype));
  }

  int complex(Complex z) {
    complexes_.push_back(z);
    return int(complexes_.size()) - 1;
  }

  // The argument of `x` if that is the lane op `op`, else -1.
  int undo(int x, L op) const {
    const TileNode& node = g_.nodes[x];
    return node.kind == TileNode::Kind::Lane && node.lane_op == op ? node.arguments[0] : -1;
  }

  int literal(uint64_t bits, DType dtype) {
    if (dtype == DType::Complex64) return complex({g_.literal(bits, 4), g_.literal(bits >> 32, 4)});
    if (itemsize(dtype) >= 4) return g_.literal(bits, itemsize(dtype));
    if (is_half(dtype)) return number(element_value(&bits, dtype), dtype);
    return g_.literal(dtype == DType::Bool ? -(bits & 1) : integer_value(&bits, dtype),
                      g_.least_lane);
  }

  int load(const Access& access, DType dtype, int operand) {
    const int memory = g_.memory(access, itemsize(dtype), operand);
    if (is_complex(dtype)) {
      const auto part = [&](int i) {
        return g_.memory(part_of_pairs(access, i), lane_bytes(dtype), operand);
      };
      return complex({part(0), part(1), memory});
    }
    if (fills_lanes(dtype) && dtype != DType::Bool) return memory;
    const L op = itemsize(dtype) == 1 ? (is_signed(dtype) ? L::LoadInt8 : L::LoadUInt8)
                                      : (is_signed(dtype) ? L::LoadInt16 : L::LoadUInt16);
    const int bits = fills_lanes(dtype) ? memory : g_.lane(op, {memory});
    raw_.push_back({is_integer(dtype) ? bits : from_bits(bits, dtype), memory});
    return raw_.back().first;
  }

  void store(int x, const Access& access, DType dtype, int operand) {
    if (!is_complex(dtype)) return g_.store(to_bits(x, dtype), access, itemsize(dtype), operand);
    const Complex z = complexes_[x];
    if (z.memory >= 0) return g_.store(z.memory, access, itemsize(dtype), operand);
    g_.store_pair(z.real, z.imag, access, operand);
  }

  // The same truth value, in lanes of that many bytes.
  int truth(int x, int bytes) {
    if (width(x) == bytes) return x;
    if (g_.is_literal(x)) return g_.literal(-(g_.literal_bits(x) & 1), bytes);
    const auto [found, is_new] = other_widths_.try_emplace(x);
    if (is_new) {
      found->second = g_.lane(bytes == 8 ? L::LoadInt32 : L::Store32, {x});
      other_widths_[found->second] = x;
    }
    return found->second;
  }

  // From lanes whose low bits are an element's.
  int from_bits(int x, DType dtype) {
    if (g_.least_lane == 1) return dtype == DType::Bool ? negated(with(L::IntEqual, x, 0)) : x;
    switch (dtype) {
      case DType::Bool: return with(L::IntGreater, x, 0);
      case DType::Int8:
        return with(L::IntSubtract, with(L::Xor, with(L::And, x, 0xff), 0x80), 0x80);
      case DType::Int16:
        return with(L::IntSubtract, with(L::Xor, with(L::And, x, 0xffff), 0x8000), 0x8000);
      case DType::UInt8: return with(L::And, x, 0xff);
      case DType::UInt16: return with(L::And, x, 0xffff);
      case DType::Float16: return g_.lane(L::FromFloat16, {x});
      case DType::BFloat16: return with(L::ShiftLeft, x, 16);
      case DType::Int32:
      case DType::Int64:
      case DType::UInt32:
      case DType::UInt64:
      case DType::Float32:
      case DType::Float64:
      case DType::Complex64:
      case DType::Complex128: break;
    }
    return x;
  }

  int lane_bits(int x, DType dtype) {
    if (dtype == DType::Bool) return with(L::And, truth(x, g_.least_lane), 1);
    if (dtype == DType::BFloat16) return with(L::ShiftRight, x, 16);
    if (dtype != DType::Float16) return x;
    return undo(x, L::FromFloat16) >= 0 ? undo(x, L::FromFloat16) : g_.lane(L::ToFloat16, {x});
  }

  // What to store. A value that was only loaded is copied without passing through lanes.
  int to_bits(int x, DType dtype) {
    for (const auto& [value, memory] : raw_) {
      if (value == x && g_.nodes[memory].itemsize == int(itemsize(dtype))) return memory;
    }
    return lane_bits(x, dtype);
  }

  int rounded(int x, DType dtype) {
    if (dtype == DType::Float16) return from_bits(g_.lane(L::ToFloat16, {x}), dtype);
    return dtype == DType::BFloat16 ? g_.lane(L::RoundToBFloat16, {x}) : x;
  }

  // Maps a type's order onto that of signed integers, and back.
  int signed_order(int x, DType dtype) {
    if (dtype == DType::Bool) return negated(x);
    if (!is_unsigned(dtype) || !fills_lanes(dtype)) return x;
    return with(L::Xor, x, sign_bit(x));
  }

  // 32-bit lanes with the same value as the int64 `x`, if that is plain to see, else -1.
  int as_lanes(int x) {
    if (!g_.is_literal(x)) return undo(x, L::LoadInt32);
    const auto value = static_cast<int64_t>(g_.literal_bits(x));
    return value == int32_t(value) ? g_.literal(value, 4) : -1;
  }

  int cast(int x, DType from, DType to) {
    if (from == to) return x;
    if (to == DType::Bool) return compare(Form::NotEqual, x, like(x, 0), from);
    if (from == DType::Bool) {
      if (is_float(to)) return g_.lane(L::And, {truth(x, lane_bytes(to)), number(1, to)});
      const int bit = with(L::And, is_wide(to) ? x : truth(x, g_.least_lane), 1);
      return width(bit) < lane_bytes(to) ? g_.lane(L::LoadInt32, {bit}) : bit;
    }
    if (from == DType::Int64 && as_lanes(x) >= 0) return cast(as_lanes(x), DType::Int32, to);
    if (is_wide(from) != is_wide(to)) return is_wide(to) ? widen(x, from, to) : narrow(x, from, to);
    if (is_float(from) == is_float(to)) return is_float(to) ? rounded(x, to) : from_bits(x, to);
    const DType whole = is_float(from) ? to : from;
    const bool high_bit_counts = is_unsigned(whole) && itemsize(whole) >= 4;
    if (is_float(to))
      return rounded(g_.lane(high_bit_counts ? L::UIntToFloat : L::IntToFloat, {x}), to);
    return from_bits(g_.lane(high_bit_counts ? L::FloatToUInt : L::FloatToInt, {x}), to);
  }

  int widen(int x, DType from, DType to) {
    if (is_float(from)) return cast(g_.lane(L::LoadFloat32, {x}), DType::Float64, to);
    if (from == DType::UInt32) return cast(g_.lane(L::LoadUInt32, {x}), DType::Int64, to);
    return g_.lane(is_float(to) ? L::LoadInt32AsFloat : L::LoadInt32, {x});
  }

  int narrow(int x, DType from, DType to) {
    if (is_float(to)) {
      if (!is_float(from)) x = g_.lane(is_signed(from) ? L::IntToFloat32 : L::UIntToFloat32, {x});
      return rounded(g_.lane(L::StoreFloat32, {is_half(to) ? rounded_to_odd(x) : x}), to);
    }
    if (!is_float(from)) return from_bits(g_.lane(L::Store32, {x}), to);
    if (to == DType::UInt32) return g_.lane(L::Store32, {g_.lane(L::FloatToInt, {x})});
    return from_bits(g_.lane(L::StoreFloatAsInt32, {x}), to);
  }

  // A double cut to 13 bits, the last of which is set if anything was lost. It passes through
  // float32 unchanged, and then rounds to 16 bits as the double itself would.
  int rounded_to_odd(int x) {
    constexpr int64_t kLost = (int64_t{1} << 40) - 1;
    const int sticky = with(L::IntAdd, with(L::And, x, kLost), kLost);
    return with(L::And, g_.lane(L::Or, {x, sticky}), ~kLost);
  }

  int compare(Form op, int a, int b, DType dtype) {
    if (op == Form::NotEqual) return negated(compare(Form::Equal, a, b, dtype));
    if (is_float(dtype))
      return g_.lane(op == Form::Equal  ? L::Equal
                     : op == Form::Less ? L::Less
                                        : L::LessEqual,
                     {a, b});
    if (dtype == DType::Int64 && as_lanes(a) >= 0 && as_lanes(b) >= 0) {
      return compare(op, as_lanes(a), as_lanes(b), DType::Int32);
    }
    if (op == Form::Equal) return integer(L::IntEqual, a, b);
    if (op == Form::LessEqual) return negated(compare(Form::Less, b, a, dtype));
    return integer(L::IntLess, signed_order(a, dtype), signed_order(b, dtype));
  }

  // x to the power of a small multiple of 1/2, without a logarithm. -1 for other exponents.
  int power_by_root(int x, int exponent, DType dtype) {
    if (!g_.is_literal(exponent)) return -1;
    const uint64_t bits = g_.literal_bits(exponent);
    const double y = element_value(&bits, compute_type(dtype));
    if (y == -2) return g_.lane(L::Divide, {g_.lane(L::Divide, {number(1, dtype), x}), x});
    if (y != -0.5 && std::abs(y) != 1.5 && std::abs(y) != 2.5) return -1;
    // Unlike sqrt, these powers ignore the sign of a zero or an infinity.
    const int base =
        g_.lane(L::Select, {g_.lane(L::Equal, {x, number(-INFINITY, dtype)}),
                            number(INFINITY, dtype), g_.lane(L::Add, {x, number(0, dtype)})});
    int result = g_.lane(L::Sqrt, {base});
    if (y < 0) result = g_.lane(L::Divide, {number(1, dtype), result});
    for (int i = 0; i < int(std::abs(y)); ++i)
      result = g_.lane(y < 0 ? L::Divide : L::Multiply, {result, base});
    return result;
  }

  int arithmetic(const LoopOp& op, const std::vector<int>& x, DType dtype) {
    if (is_float(dtype)) {
      const bool squares = op.of_floats == L::Multiply && x[0] == x[1];
      return rounded(squares ? g_.lane(L::Square, {x[0]}) : g_.lane(op.of_floats, x), dtype);
    }
    const int a = x[0], b = x[1];
    const L lane = is_signed(dtype) ? op.of_signed : op.of_unsigned;
    if (op.form == Form::Bitwise) return integer(lane, a, b);
    if (op.form == Form::Extreme) return extreme(lane, a, b, dtype);
    if (op.form == Form::Wrapping) {
      // A long sum wraps only once.
      const int result =
          integer(lane, unwrapped(a, dtype), lane == L::ShiftLeft ? b : unwrapped(b, dtype));
      wraps_.push_back({from_bits(result, dtype), result, dtype});
      return wraps_.back().value;
    }
    if (const int shift = exponent_of(b, dtype); shift >= 0) {
      if (op.of_signed == L::IntFloorDivide)
        return integer(is_signed(dtype) ? L::IntShiftRight : L::ShiftRight, a, like(a, shift));
      if (op.of_signed == L::IntRemainder)
        return integer(L::And, a, like(a, (int64_t{1} << shift) - 1));
    }
    return from_bits(integer(lane, a, b), dtype);
  }

  int extreme(L op, int a, int b, DType dtype) {
    return signed_order(integer(op, signed_order(a, dtype), signed_order(b, dtype)), dtype);
  }

  int negative(int x, DType dtype) {
    if (is_float(dtype)) return with(L::Xor, x, sign_bit(x));
    return from_bits(integer(L::IntSubtract, like(x, 0), x), dtype);
  }

  int magnitude(int x, DType dtype) {
    if (is_float(dtype)) return with(L::And, x, ~sign_bit(x));
    return is_signed(dtype) ? integer(L::IntMaximum, x, negative(x, dtype)) : x;
  }

  int sign(int x, DType dtype) {
    if (is_float(dtype)) return g_.lane(L::Sign, {x});
    const int positive = extreme(L::IntMinimum, x, like(x, 1), dtype);
    return is_signed(dtype) ? integer(L::IntMaximum, positive, like(x, -1)) : positive;
  }

  // n if x is the literal 2^n, else -1.
  int exponent_of(int x, DType dtype) const {
    if (!g_.is_literal(x) || !std::has_single_bit(g_.literal_bits(x))) return -1;
    const int exponent = std::countr_zero(g_.literal_bits(x));
    return exponent < int(8 * itemsize(dtype)) - 1 ? exponent : -1;
  }

  int unwrapped(int x, DType dtype) const {
    for (const Wrap& wrap : wraps_) {
      if (wrap.value == x && wrap.dtype == dtype) return wrap.source;
    }
    return x;
  }

  int select(int condition, int yes, int no, DType dtype) {
    if (!is_complex(dtype)) return g_.lane(L::Select, {truth(condition, width(yes)), yes, no});
    const Complex a = complexes_[yes], b = complexes_[no];
    return complex({select(condition, a.real, b.real, real_type(dtype)),
                    select(condition, a.imag, b.imag, real_type(dtype))});
  }

  // Truth values that meet in one op take the width of the widest.
  std::vector<int> operands_of(const Instruction& instruction) {
    std::vector<int> x;
    for (int argument : instruction.arguments) x.push_back(values_[argument]);
    if (code_[instruction.arguments.back()].dtype != DType::Bool) return x;
    int widest = g_.least_lane;
    for (int value : x) widest = std::max(widest, width(value));
    for (int& value : x) value = truth(value, widest);
    return x;
  }

  int apply(const Instruction& instruction) {
    const LoopOp& op = find_cpu_op(instruction.op->name)->loop;
    const DType from = code_[instruction.arguments[0]].dtype, to = instruction.dtype;
    const std::vector<int> x = operands_of(instruction);
    switch (op.form) {
      case Form::Direct:
      case Form::Wrapping:
      case Form::Bitwise:
      case Form::Extreme: return arithmetic(op, x, from);
      case Form::Power: {
        const int root = power_by_root(x[0], x[1], from);
        return root >= 0 ? rounded(root, to) : arithmetic(op, x, from);
      }
      case Form::Negative: return negative(x[0], from);
      case Form::Abs: return magnitude(x[0], from);
      case Form::Sign: return sign(x[0], from);
      case Form::Invert:
        return to == DType::Bool ? negated(x[0])
                                 : from_bits(integer(L::Xor, x[0], like(x[0], -1)), to);
      case Form::Reciprocal: return rounded(g_.lane(L::Divide, {number(1, to), x[0]}), to);
      case Form::Rsqrt:
        return rounded(g_.lane(L::Divide, {number(1, to), g_.lane(L::Sqrt, x)}), to);
      case Form::IsNan: return compare(Form::NotEqual, x[0], x[0], from);
      case Form::Equal:
      case Form::NotEqual:
      case Form::Less:
      case Form::LessEqual: return compare(op.form, x[0], x[1], from);
      case Form::Where: return select(x[0], x[1], x[2], to);
      case Form::Cast: return cast(x[0], from, to);
      case Form::Bitcast: return from_bits(lane_bits(x[0], from), to);
      case Form::Real: return complexes_[x[0]].real;
      case Form::Imag: return complexes_[x[0]].imag;
      case Form::Complex: return complex({x[0], x[1]});
      case Form::Access:
      case Form::Reduction: break;
    }
    fail(ErrorKind::Runtime, instruction.op->name, " is not elementwise");
  }

  int reduce(const Instruction& instruction) {
    const ReduceOp op = find_cpu_op(instruction.op->name)->loop.reduction;
    const DType dtype = code_[instruction.arguments[0]].dtype;
    const int x = values_[instruction.arguments[0]];
    const bool locates = op >= ReduceOp::ArgMaximum;
    if (is_float(dtype)) {
      const int result =
          g_.reduce(op, is_wide(dtype) ? ReduceType::Float64 : ReduceType::Float32, x);
      return locates ? result : rounded(result, dtype);
    }
    const ReduceType type = width(x) == 8 ? ReduceType::Int64 : ReduceType::Int32;
    if (op <= ReduceOp::Product) return from_bits(g_.reduce(op, type, x), dtype);
    const int result = g_.reduce(op, type, signed_order(x, dtype));
    return locates ? result : signed_order(result, dtype);
  }

  struct Wrap {
    int value, source;  // `value` is `source` cut to the type's range
    DType dtype;
  };

  TileGraph& g_;
  const std::vector<Instruction>& code_;
  std::vector<Wrap> wraps_;
  std::vector<Complex> complexes_;
  std::map<int, int> other_widths_;  // of truth values
  std::vector<int> values_;
  std::vector<std::pair<int, int>> raw_;  // widened values, and the memory that they came from
};

}  // namespace

TileGraph lower_loop(const Loop& loop, const Tiling& tiling, const std::vector<int>& operands) {
  TileGraph graph(loop, tiling);
  const Lowering lowering(graph, operands);
  return graph;
}

}  // namespace mg::cpu
