// Runs chains. Each op is a function that takes the block as arguments and jumps to the next, so
// the block stays in registers, and the processor overlaps arithmetic with memory traffic.
#include "cpu/loops/lane_functions.h"
#include "cpu/simd/convert.h"

namespace mg::cpu::MG_ISA {
namespace {

using Int8s = Vec<int8_t>;
using MG_ISA::load_first, MG_ISA::store_first;

MG_INLINE Int8s load_first(const int8_t* from, int count) {
#if defined(__AVX512F__)
  return bits_as<Int8s>(_mm512_maskz_loadu_epi8((uint64_t{1} << count) - 1, from));
#else
  Int8s lanes = {};
  __builtin_memcpy(&lanes, from, count);
  return lanes;
#endif
}
MG_INLINE void store_first(int8_t* to, Int8s lanes, int count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi8(to, (uint64_t{1} << count) - 1, bits_as<__m512i>(lanes));
#else
  __builtin_memcpy(to, &lanes, count);
#endif
}

template <class T>
using SignedLane = std::conditional_t<sizeof(T) == 1, int8_t, SignedAs<T>>;

// Where a view's current row starts, and how far on the next one does.
struct Row {
  std::byte* start;
  int64_t step;
};
using Rows = const Row*;

// Blocks and stacks are passed as Floats, whatever their lanes hold.
using OnBlock = void (*)(const ChainOp*, Rows, int64_t column, Floats, Floats, Floats, Floats,
                         Floats, Floats, Floats, Floats);
using OnVector = void (*)(const ChainOp*, Rows, int64_t column, int count, Floats);

// What an op sees: N vectors from `column` on, of which the last has `count` lanes in use.
template <int N, bool kIsStack = false>
struct Cursor {
  const ChainOp* op;
  Rows rows;
  int64_t column;
  int count;

  // Where an operand's vectors are. It is a copy, which no store can change.
  template <class T>
  struct Vectors {
    std::byte* first;
    int64_t step;

    MG_INLINE T* operator[](int i) const { return reinterpret_cast<T*>(first + i * step); }
  };
  template <class T, class Lane = T>
  MG_INLINE Vectors<T> vectors(ChainOp::Operand operand) const {
    const Row& row = rows[operand.view];
    constexpr int64_t kSize = sizeof(T), kStep = kLanesOf<Lane> * kSize;
    // A temporary has no step between rows, and keeps a stack as it does a block.
    return {row.start + (column & operand.column_mask) * kSize,
            kIsStack ? row.step | (kStep & ~operand.column_mask) : kStep};
  }
  template <class Lane>
  MG_INLINE bool is_partial(ChainOp::Operand operand) const {
    return N == 1 && count < kLanesOf<Lane> && operand.column_mask;
  }
  template <class V, bool kUniform, class T = ElementOf<V>>
  MG_INLINE V read(ChainOp::Operand operand, int i) const {
    if constexpr (kUniform) {
      const Row& row = rows[operand.view];
      return bits_as<V>(splat(load<SignedLane<T>>(row.start + (kIsStack ? i * row.step : 0))));
    }
    const auto* from = vectors<SignedLane<T>>(operand)[i];
    return is_partial<T>(operand) ? bits_as<V>(load_first(from, count)) : load<V>(from);
  }
};

template <class Op, bool kIsLast, bool kIsStack>
void on_block(const ChainOp* op, Rows rows, int64_t column, Floats v0, Floats v1, Floats v2,
              Floats v3, Floats v4, Floats v5, Floats v6, Floats v7) {
  Floats v[] = {v0, v1, v2, v3, v4, v5, v6, v7};
  Op::apply(Cursor<kBlockVectors, kIsStack>{op, rows, column, kLanes}, v);
  if (kIsLast) return;
  reinterpret_cast<OnBlock>(kIsStack ? op[1].on_stack : op[1].on_block)(
      op + 1, rows, column, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]);
}

template <class Op, bool kIsLast>
void on_vector(const ChainOp* op, Rows rows, int64_t column, int count, Floats v0) {
  Floats v[] = {v0};
  Op::apply(Cursor<1>{op, rows, column, count}, v);
  if (kIsLast) return;
  reinterpret_cast<OnVector>(op[1].on_vector)(op + 1, rows, column, count, v[0]);
}

template <class Op, bool kIsLast = false>
ChainOp make(ChainOp::Code function = nullptr) {
  return {reinterpret_cast<ChainOp::Code>(on_block<Op, kIsLast, false>),
          reinterpret_cast<ChainOp::Code>(on_block<Op, kIsLast, true>),
          reinterpret_cast<ChainOp::Code>(on_vector<Op, kIsLast>),
          function,
          {},
          {}};
}

// block = Function(block, operands...), all seen as vectors of type V.
template <class V, class Function, bool... kUniform>
struct Inline {
  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack> at, Floats (&v)[N]) {
    constexpr bool uniform[] = {kUniform..., false, false};
    MG_UNROLL
    for (int i = 0; i < N; ++i) {
      const V x = bits_as<V>(v[i]);
      if constexpr (sizeof...(kUniform) == 0) {
        v[i] = bits_as<Floats>(Function{}(x));
      } else if constexpr (const V a = at.template read<V, uniform[0]>(at.op->a, i);
                           sizeof...(kUniform) == 1) {
        v[i] = bits_as<Floats>(Function{}(x, a));
      } else {
        const V b = at.template read<V, uniform[1]>(at.op->b, i);
        v[i] = bits_as<Floats>(Function{}(x, a, b));
      }
    }
  }
};

template <class V, class Function>
ChainOp unary(Function) {
  return make<Inline<V, Function>>();
}
template <class V, class Function>
ChainOp binary(bool uniform, Function) {
  return uniform ? make<Inline<V, Function, true>>() : make<Inline<V, Function, false>>();
}
template <class V, class Function>
ChainOp ternary(bool a, bool b, Function) {
  if (a && b) return make<Inline<V, Function, true, true>>();
  if (a) return make<Inline<V, Function, true, false>>();
  return b ? make<Inline<V, Function, false, true>>() : make<Inline<V, Function, false, false>>();
}

// Passes the block through memory to the op's LaneFunction. The arrays' scope ends before the jump
// to the next op, or it could not be a jump.
template <class V, bool... kUniform>
struct Call {
  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack> at, Floats (&v)[N]) {
    Floats values[N], others[N];
    MG_UNROLL
    for (int i = 0; i < N; ++i) {
      values[i] = v[i];
      ((others[i] = bits_as<Floats>(at.template read<V, kUniform>(at.op->a, i))), ...);
    }
    reinterpret_cast<LaneFunction>(at.op->function)(values, sizeof...(kUniform) ? others : nullptr,
                                                    N);
    MG_UNROLL
    for (int i = 0; i < N; ++i) v[i] = values[i];
  }
};

// Most blocks need no care for subnormals, infinities or NaN.
struct Exp {
  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack> at, Floats (&v)[N]) {
    Int32s largest = {};
    MG_UNROLL
    for (int i = 0; i < N; ++i) {
      const Int32s magnitude = bits_as<Int32s>(abs(v[i]));
      largest = magnitude > largest ? magnitude : largest;
    }
    if (__builtin_expect(any(largest > bits_as<int32_t>(kNormalExpLimit)), 0))
      return Call<Floats>::apply(at, v);
    normal_exp(v);
  }
};

using Tanh = Inline<Floats, decltype([](Floats x) { return tanh(x); })>;
using SigmoidDerivative = Inline<Floats, decltype([](Floats x) { return sigmoid_derivative(x); })>;

struct GeluTanh {
  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack> at, Floats (&v)[N]) {
    UInt32s largest = {};  // NaN of either sign is above every number
    MG_UNROLL
    for (int i = 0; i < N; ++i) {
      const UInt32s square = bits_as<UInt32s>(v[i] * v[i]);
      largest = square > largest ? square : largest;
    }
    if (__builtin_expect(any(largest > bits_as<uint32_t>(kModerateGeluSquare)), 0))
      return Call<Floats>::apply(at, v);
    moderate_gelu_tanh(v);
  }
};

// Elements of type T into lanes of a wider type.
template <class T, class Lane>
struct LoadNarrow {
  static constexpr int kCount = kLanesOf<Lane>;

  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack> at, Floats (&v)[N]) {
    const auto from = at.template vectors<T, Lane>(at.op->a);
    if (at.template is_partial<Lane>(at.op->a)) {
      Vec<Lane> lanes = {};
      for (int i = 0; i < at.count; ++i)
        lanes = lane_numbers<Lane>() == i ? splat<Lane>(from[0][i]) : lanes;
      v[0] = bits_as<Floats>(lanes);
      return;
    }
    MG_UNROLL
    for (int i = 0; i < N; ++i) {
      const auto narrow = load<Vec<T, kCount>>(from[i]);
      if constexpr (sizeof(Lane) == 4) {
        v[i] = bits_as<Floats>(extend<T>(narrow));
      } else {
        v[i] = bits_as<Floats>(__builtin_convertvector(narrow, Vec<Lane>));
      }
    }
  }
};

// Lanes to elements of type T, which may be narrower.
template <class T, class Lane = T>
struct Store {
  static constexpr int kCount = kLanesOf<Lane>;

  MG_INLINE static Vec<T, kCount> narrowed(Floats lanes) {
    if constexpr (sizeof(T) < 4 && sizeof(Lane) == 4) {
      return truncate<T>(bits_as<Int32s>(lanes));
    } else {
      return __builtin_convertvector(bits_as<Vec<Lane>>(lanes), Vec<T, kCount>);
    }
  }

  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack> at, Floats (&v)[N]) {
    const auto to = at.template vectors<T, Lane>(at.op->a);
    if (at.template is_partial<Lane>(at.op->a)) {
      if constexpr (sizeof(T) == sizeof(Lane)) return store_first(to[0], narrowed(v[0]), at.count);
      for (int i = 0; i < at.count; ++i) to[0][i] = narrowed(v[0])[i];
      return;
    }
    MG_UNROLL
    for (int i = 0; i < N; ++i) store(to[i], narrowed(v[i]));
  }
};

struct Nothing {
  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack>, Floats (&)[N]) {}
};

template <class T>
struct Prefetch {
  template <int N, bool kIsStack>
  MG_INLINE static void apply(Cursor<N, kIsStack> at, Floats (&)[N]) {
    const auto from = at.template vectors<T>(at.op->a);
    MG_UNROLL
    for (int i = 0; i < N; i += kIsStack ? 1 : 64 / kVectorBytes) __builtin_prefetch(from[i], 0, 2);
  }
};

template <class T>
ChainOp memory_op(LaneOp op, bool uniform) {
  switch (op) {
    case LaneOp::Load: return binary<Vec<T>>(uniform, [](Vec<T>, Vec<T> a) { return a; });
    case LaneOp::LoadInt8: return make<LoadNarrow<int8_t, int32_t>>();
    case LaneOp::LoadUInt8: return make<LoadNarrow<uint8_t, int32_t>>();
    case LaneOp::LoadInt16: return make<LoadNarrow<int16_t, int32_t>>();
    case LaneOp::LoadUInt16: return make<LoadNarrow<uint16_t, int32_t>>();
    case LaneOp::LoadInt32: return make<LoadNarrow<int32_t, int64_t>>();
    case LaneOp::LoadUInt32: return make<LoadNarrow<uint32_t, int64_t>>();
    case LaneOp::LoadFloat32: return make<LoadNarrow<float, double>>();
    case LaneOp::LoadInt32AsFloat: return make<LoadNarrow<int32_t, double>>();
    case LaneOp::Store: return make<Store<T>>();
    case LaneOp::Store8: return make<Store<uint8_t, int32_t>>();
    case LaneOp::Store16: return make<Store<uint16_t, int32_t>>();
    case LaneOp::Store32: return make<Store<int32_t, int64_t>>();
    case LaneOp::StoreFloat32: return make<Store<float, double>>();
    case LaneOp::StoreFloatAsInt32: return make<Store<int32_t, double>>();
    case LaneOp::Prefetch: return make<Prefetch<T>>();
    case LaneOp::StoreAndEnd: return make<Store<T>, true>();
    default: return make<Nothing, true>();
  }
}

template <class T>
ChainOp float_op(LaneOp op, bool uniform) {
  using F = Vec<T>;
  using I = Vec<SignedAs<T>>;
  switch (op) {
    case LaneOp::Square: return unary<F>([](F x) { return x * x; });
    case LaneOp::Sqrt: return unary<F>([](F x) { return sqrt(x); });
    case LaneOp::Relu: return unary<F>([](F x) { return at_least(x, F{}); });
    case LaneOp::IntToFloat: return unary<I>([](I x) { return __builtin_convertvector(x, F); });
    case LaneOp::FloatToInt: return unary<F>([](F x) { return __builtin_convertvector(x, I); });
    case LaneOp::Add: return binary<F>(uniform, [](F x, F a) { return x + a; });
    case LaneOp::Subtract: return binary<F>(uniform, [](F x, F a) { return x - a; });
    case LaneOp::SubtractFrom: return binary<F>(uniform, [](F x, F a) { return a - x; });
    case LaneOp::Multiply: return binary<F>(uniform, [](F x, F a) { return x * a; });
    case LaneOp::Divide: return binary<F>(uniform, [](F x, F a) { return x / a; });
    case LaneOp::DivideInto: return binary<F>(uniform, [](F x, F a) { return a / x; });
    case LaneOp::Maximum: return binary<F>(uniform, [](F x, F a) { return maximum(x, a); });
    case LaneOp::Minimum: return binary<F>(uniform, [](F x, F a) { return minimum(x, a); });
    case LaneOp::Equal: return binary<F>(uniform, [](F x, F a) { return x == a; });
    case LaneOp::Less: return binary<F>(uniform, [](F x, F a) { return x < a; });
    case LaneOp::Greater: return binary<F>(uniform, [](F x, F a) { return x > a; });
    case LaneOp::LessEqual: return binary<F>(uniform, [](F x, F a) { return x <= a; });
    default: return binary<F>(uniform, [](F x, F a) { return x >= a; });
  }
}

template <class T>
ChainOp integer_op(LaneOp op, bool uniform) {
  using I = Vec<SignedLane<T>>;
  using U = Vec<std::make_unsigned_t<SignedLane<T>>>;
  switch (op) {
    case LaneOp::IntAdd: return binary<U>(uniform, [](U x, U a) { return x + a; });
    case LaneOp::IntSubtract: return binary<U>(uniform, [](U x, U a) { return x - a; });
    case LaneOp::IntSubtractFrom: return binary<U>(uniform, [](U x, U a) { return a - x; });
    case LaneOp::IntMultiply: return binary<U>(uniform, [](U x, U a) { return x * a; });
    case LaneOp::IntMaximum: return binary<I>(uniform, [](I x, I a) { return x > a ? x : a; });
    case LaneOp::IntMinimum: return binary<I>(uniform, [](I x, I a) { return x < a ? x : a; });
    case LaneOp::IntEqual: return binary<I>(uniform, [](I x, I a) { return x == a; });
    case LaneOp::IntLess: return binary<I>(uniform, [](I x, I a) { return x < a; });
    case LaneOp::IntGreater: return binary<I>(uniform, [](I x, I a) { return x > a; });
    case LaneOp::And: return binary<U>(uniform, [](U x, U a) { return x & a; });
    case LaneOp::Or: return binary<U>(uniform, [](U x, U a) { return x | a; });
    default: return binary<U>(uniform, [](U x, U a) { return x ^ a; });
  }
}

template <class T>
ChainOp ternary_op(LaneOp op, bool u, bool v) {
  using F = Vec<T>;
  using I = Vec<SignedAs<T>>;
  switch (op) {
    case LaneOp::AddProduct: return ternary<F>(u, v, [](F x, F a, F b) { return x + a * b; });
    case LaneOp::LoadAdd: return ternary<F>(u, v, [](F, F a, F b) { return a + b; });
    case LaneOp::LoadMultiply: return ternary<F>(u, v, [](F, F a, F b) { return a * b; });
    case LaneOp::AddAdd: return ternary<F>(u, v, [](F x, F a, F b) { return x + a + b; });
    case LaneOp::AddMultiply: return ternary<F>(u, v, [](F x, F a, F b) { return (x + a) * b; });
    case LaneOp::MultiplyAdd: return ternary<F>(u, v, [](F x, F a, F b) { return x * a + b; });
    case LaneOp::MultiplyMultiply: return ternary<F>(u, v, [](F x, F a, F b) { return x * a * b; });
    default: return ternary<F>(u, v, [](F x, F a, F b) { return bits_as<I>(x) < 0 ? a : b; });
  }
}

template <class T>
ChainOp op_on(LaneOp op, bool a_is_uniform, bool b_is_uniform) {
  using V = Vec<T>;
  if (op <= LaneOp::End) return memory_op<T>(op, a_is_uniform);
  if (const auto function = reinterpret_cast<ChainOp::Code>(lane_function(op, sizeof(T)))) {
    if constexpr (sizeof(T) == 4) {
      if (op == LaneOp::Exp) return make<Exp>(function);
      if (op == LaneOp::GeluTanh) return make<GeluTanh>(function);
      if (op == LaneOp::Tanh) return make<Tanh>(function);
      if (op == LaneOp::SigmoidDerivative) return make<SigmoidDerivative>(function);
    }
    if (op < LaneOp::Add) return make<Call<Floats>>(function);
    return a_is_uniform ? make<Call<V, true>>(function) : make<Call<V, false>>(function);
  }
  if (op < LaneOp::IntAdd) return float_op<T>(op, a_is_uniform);
  if (op < LaneOp::Select) return integer_op<T>(op, a_is_uniform);
  return ternary_op<T>(op, a_is_uniform, b_is_uniform);
}

ChainOp op_on_bytes(LaneOp op, bool u, bool v) {
  if (op <= LaneOp::End) return memory_op<int8_t>(op, u);
  if (op < LaneOp::Select) return integer_op<int8_t>(op, u);
  return ternary<Int8s>(u, v, [](Int8s x, Int8s a, Int8s b) { return x < 0 ? a : b; });
}

}  // namespace

ChainShape chain_shape(int lane_bytes) {
  const int lanes = lane_bytes == 8 ? kLanesOf<double> : lane_bytes == 4 ? kLanes : kVectorBytes;
  return {lanes, kBlockVectors * lanes};
}

ChainOp chain_op(LaneOp op, int lane_bytes, bool a_is_uniform, bool b_is_uniform) {
  if (lane_bytes == 1) return op_on_bytes(op, a_is_uniform, b_is_uniform);
  return (lane_bytes == 8 ? op_on<double> : op_on<float>)(op, a_is_uniform, b_is_uniform);
}

// No chain overwrites its inputs, so doing some elements twice is harmless.
void run_chain(const Tile& tile) {
  Row rows[kMaxChainViews];
  for (int i = 0; i < tile.view_count; ++i) rows[i] = {tile.plane(i).data, tile.views[i].row_step};
  const auto advance = [&](int64_t count) MG_INLINE_LAMBDA {
    for (int i = 0; i < tile.view_count; ++i) rows[i].start += count * rows[i].step;
  };
  const auto [lanes, block] = chain_shape(tile.itemsize);
  const ChainOp* chain = tile.chain;
  const int64_t columns = tile.columns, blocked = columns & -block;
  const auto run = [&](ChainOp::Code code, int64_t column) MG_INLINE_LAMBDA {
    const Floats none = {};
    reinterpret_cast<OnBlock>(code)(chain, rows, column, none, none, none, none, none, none, none,
                                    none);
  };
  // What is left of the rows after their blocks is done in stacks, if there are enough rows.
  const bool stacks = tile.rows >= kBlockVectors && columns >= lanes && blocked < columns &&
                      (blocked == 0 || columns - blocked <= block - 2 * lanes);
  const auto run_stacks = [&]() MG_INLINE_LAMBDA {
    for (int64_t column = blocked; column < columns; column += lanes) {
      run(chain->on_stack, column + lanes < columns ? column : columns - lanes);
    }
  };
  if (stacks && blocked == 0) {
    for (int64_t left = tile.rows - kBlockVectors;; left -= kBlockVectors) {
      run_stacks();
      if (left <= 0) return;
      advance(left < kBlockVectors ? left : kBlockVectors);
    }
  }
  for (int64_t row = 0, stacked = 0;; advance(1)) {
    if (stacks && row == stacked && row + kBlockVectors <= tile.rows) {
      run_stacks();
      stacked += kBlockVectors;
    }
    for (int64_t column = 0; column < blocked; column += block) run(chain->on_block, column);
    if (row >= stacked && blocked > 0 && columns - blocked > lanes) {
      run(chain->on_block, columns - block);
    } else if (row >= stacked) {
      for (int64_t column = blocked; column < columns; column += lanes) {
        reinterpret_cast<OnVector>(chain->on_vector)(
            chain, rows, column, columns - column < lanes ? columns - column : lanes, Floats{});
      }
    }
    if (++row == tile.rows) return;
  }
}

}  // namespace mg::cpu::MG_ISA
