// Turns a loop's typed instructions into ops on 32-bit lanes and on 64-bit elements. A lane holds
// a narrow integer extended, and a 16-bit float as the float32 of the same value.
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
using W = WideOp;

// The same integer op, on 64-bit elements.
W widened(L op) {
  switch (op) {
    case L::IntAdd: return W::Add;
    case L::IntSubtract: return W::Subtract;
    case L::IntMultiply: return W::Multiply;
    case L::And: return W::And;
    case L::Or: return W::Or;
    case L::Xor: return W::Xor;
    case L::ShiftLeft: return W::ShiftLeft;
    case L::ShiftRight: return W::ShiftRight;
    case L::IntShiftRight: return W::IntShiftRight;
    case L::IntMaximum: return W::Maximum;
    case L::IntMinimum: return W::Minimum;
    case L::IntFloorDivide: return W::FloorDivide;
    case L::IntRemainder: return W::Remainder;
    case L::IntFmod: return W::Fmod;
    case L::UIntDivide: return W::UIntDivide;
    case L::UIntRemainder: return W::UIntRemainder;
    case L::IntEqual: return W::Equal;
    case L::IntLess: return W::Less;
    default: fail(ErrorKind::Runtime, "a lane op has no 64-bit form");
  }
}

bool is_wide(DType dtype) { return itemsize(dtype) == 8; }

class Lowering {
 public:
  Lowering(TileGraph& graph, const std::vector<int>& operands) : g_(graph), code_(graph.loop.code) {
    for (size_t i = 0; i < code_.size(); ++i) values_.push_back(lower(code_[i], operands[i]));
  }

 private:
  int lower(const Instruction& instruction, int operand) {
    const DType dtype = instruction.dtype;
    switch (instruction.kind) {
      case Instruction::Kind::Load:
        return load(g_.memory(instruction.access, itemsize(dtype), operand), dtype);
      case Instruction::Kind::Literal: return literal(instruction.bits, dtype);
      case Instruction::Kind::Index: return cast(g_.count(instruction.access), DType::Int32, dtype);
      case Instruction::Kind::Apply: return apply(instruction);
      case Instruction::Kind::Reduce: return reduce(instruction);
      case Instruction::Kind::Store:
        g_.store(to_bits(values_[instruction.arguments[0]], dtype), instruction.access,
                 itemsize(dtype), operand);
    }
    return -1;
  }

  int with(L op, int x, uint32_t bits) { return g_.lane(op, {x, g_.literal(bits)}); }
  int number(float value) { return g_.literal(std::bit_cast<uint32_t>(value)); }
  int negated(int truth) { return with(L::Xor, truth, ~0u); }
  int integer(L op, int a, int b) {
    return g_.nodes[a].itemsize == 8 ? g_.wide(widened(op), {a, b}) : g_.lane(op, {a, b});
  }
  int like(int x, int64_t value) { return g_.literal(value, g_.nodes[x].itemsize); }

  // The argument of `x` if that is the lane op `op`, else -1.
  int undo(int x, L op) const {
    const TileNode& node = g_.nodes[x];
    return node.kind == TileNode::Kind::Lane && node.lane_op == op ? node.arguments[0] : -1;
  }

  int literal(uint64_t bits, DType dtype) {
    if (itemsize(dtype) >= 4) return g_.literal(bits, itemsize(dtype));
    if (is_half(dtype)) return number(static_cast<float>(element_value(&bits, dtype)));
    return g_.literal(dtype == DType::Bool ? -(bits & 1) : integer_value(&bits, dtype));
  }

  int load(int memory, DType dtype) {
    if (itemsize(dtype) >= 4) return memory;
    const L op = itemsize(dtype) == 1 ? (is_signed(dtype) ? L::LoadInt8 : L::LoadUInt8)
                                      : (is_signed(dtype) ? L::LoadInt16 : L::LoadUInt16);
    const int bits = g_.lane(op, {memory});
    raw_.push_back({is_integer(dtype) ? bits : from_bits(bits, dtype), memory});
    return raw_.back().first;
  }

  // From lanes whose low bits are an element's.
  int from_bits(int x, DType dtype) {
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
      default: return x;
    }
  }

  int lane_bits(int x, DType dtype) {
    if (dtype == DType::Bool) return with(L::And, x, 1);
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
    if (!is_unsigned(dtype) || itemsize(dtype) < 4) return x;
    return integer(L::Xor, x, like(x, is_wide(dtype) ? INT64_MIN : INT32_MIN));
  }

  // Lanes with the same value as the int64 `x`, if that is plain to see, else -1.
  int as_lanes(int x) {
    const TileNode& node = g_.nodes[x];
    if (node.kind == TileNode::Kind::Wide && node.wide_op == W::FromInt) return node.arguments[0];
    if (!g_.is_literal(x)) return -1;
    const auto value = static_cast<int64_t>(g_.literal_bits(x));
    return value == int32_t(value) ? g_.literal(value) : -1;
  }

  int cast(int x, DType from, DType to) {
    if (from == to) return x;
    if (to == DType::Bool) return compare(Form::NotEqual, x, like(x, 0), from);
    if (from == DType::Bool) {
      if (is_float(to)) return g_.lane(L::And, {x, number(1)});
      return is_wide(to) ? g_.wide(W::FromInt, {with(L::And, x, 1)}) : with(L::And, x, 1);
    }
    if (from == DType::Int64 && as_lanes(x) >= 0) return cast(as_lanes(x), DType::Int32, to);
    if (is_float(from)) {
      if (is_float(to)) return rounded(x, to);
      if (is_wide(to)) return g_.wide(W::FromFloat, {x});
      return from_bits(g_.lane(to == DType::UInt32 ? L::FloatToUInt : L::FloatToInt, {x}), to);
    }
    if (is_wide(from)) {
      if (is_float(to))
        return rounded(g_.wide(is_signed(from) ? W::IntToFloat : W::UIntToFloat, {x}), to);
      return is_wide(to) ? x : from_bits(g_.wide(W::LowHalf, {x}), to);
    }
    const bool high_bit_counts = from == DType::UInt32;
    if (is_float(to))
      return rounded(g_.lane(high_bit_counts ? L::UIntToFloat : L::IntToFloat, {x}), to);
    return is_wide(to) ? g_.wide(high_bit_counts ? W::FromUInt : W::FromInt, {x})
                       : from_bits(x, to);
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
  int power_by_root(int x, int exponent) {
    if (!g_.is_literal(exponent)) return -1;
    const float y = std::bit_cast<float>(uint32_t(g_.literal_bits(exponent)));
    if (y == -2) return g_.lane(L::Divide, {g_.lane(L::Divide, {number(1), x}), x});
    if (y != -0.5f && std::abs(y) != 1.5f && std::abs(y) != 2.5f) return -1;
    // Unlike sqrt, these powers ignore the sign of a zero or an infinity.
    const int base = g_.lane(L::Select, {g_.lane(L::Equal, {x, number(-INFINITY)}),
                                         number(INFINITY), g_.lane(L::Add, {x, number(0)})});
    int result = g_.lane(L::Sqrt, {base});
    if (y < 0) result = g_.lane(L::Divide, {number(1), result});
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
    if (is_float(dtype)) return with(L::Xor, x, 0x80000000);
    return from_bits(integer(L::IntSubtract, like(x, 0), x), dtype);
  }

  int magnitude(int x, DType dtype) {
    if (is_float(dtype)) return with(L::And, x, 0x7fffffff);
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

  bool is_joined(int z) const {
    return g_.nodes[z].kind == TileNode::Kind::Wide && g_.nodes[z].wide_op == W::JoinHalves;
  }

  int half_of(int z, W half) {
    if (is_joined(z)) return g_.nodes[z].arguments[half == W::HighHalf];
    const auto [found, is_new] = halves_.try_emplace({z, half});
    if (is_new) found->second = g_.wide(half, {z});
    return found->second;
  }

  // Complex numbers that are in halves stay so, which keeps their arithmetic in one chain.
  int select(int condition, int yes, int no, DType dtype) {
    if (!is_wide(dtype)) return g_.lane(L::Select, {condition, yes, no});
    if (!is_joined(yes) && !is_joined(no)) return g_.wide(W::Select, {condition, yes, no});
    const auto part = [&](W half) {
      return g_.lane(L::Select, {condition, half_of(yes, half), half_of(no, half)});
    };
    return g_.wide(W::JoinHalves, {part(W::LowHalf), part(W::HighHalf)});
  }

  int apply(const Instruction& instruction) {
    const LoopOp& op = find_cpu_op(instruction.op->name)->loop;
    const DType from = code_[instruction.arguments[0]].dtype, to = instruction.dtype;
    std::vector<int> x;
    for (int argument : instruction.arguments) x.push_back(values_[argument]);
    switch (op.form) {
      case Form::Direct:
      case Form::Wrapping:
      case Form::Bitwise:
      case Form::Extreme: return arithmetic(op, x, from);
      case Form::Power: {
        const int root = power_by_root(x[0], x[1]);
        return root >= 0 ? rounded(root, to) : arithmetic(op, x, from);
      }
      case Form::Negative: return negative(x[0], from);
      case Form::Abs: return magnitude(x[0], from);
      case Form::Sign: return sign(x[0], from);
      case Form::Invert:
        return to == DType::Bool ? negated(x[0])
                                 : from_bits(integer(L::Xor, x[0], like(x[0], -1)), to);
      case Form::Reciprocal: return rounded(g_.lane(L::Divide, {number(1), x[0]}), to);
      case Form::Rsqrt: return rounded(g_.lane(L::Divide, {number(1), g_.lane(L::Sqrt, x)}), to);
      case Form::IsNan: return compare(Form::NotEqual, x[0], x[0], from);
      case Form::Equal:
      case Form::NotEqual:
      case Form::Less:
      case Form::LessEqual: return compare(op.form, x[0], x[1], from);
      case Form::Where: return select(x[0], x[1], x[2], to);
      case Form::Cast: return cast(x[0], from, to);
      case Form::Bitcast: return from_bits(lane_bits(x[0], from), to);
      case Form::Real: return half_of(x[0], W::LowHalf);
      case Form::Imag: return half_of(x[0], W::HighHalf);
      case Form::Complex: return g_.wide(W::JoinHalves, x);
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
      const int result = g_.reduce(op, ReduceType::Float, x);
      return locates ? result : rounded(result, dtype);
    }
    const ReduceType type = is_wide(dtype) ? ReduceType::Int64 : ReduceType::Int32;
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
  std::map<std::pair<int, W>, int> halves_;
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
