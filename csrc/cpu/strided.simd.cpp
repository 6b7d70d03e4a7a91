#include "cpu/strided.h"

#include "cpu/simd/arithmetic.h"

namespace mg::cpu::MG_ISA {
namespace {

MG_INLINE ComplexPair operator+(ComplexPair a, ComplexPair b) {
  return {a.real + b.real, a.imag + b.imag};
}
MG_INLINE ComplexPair operator-(ComplexPair a, ComplexPair b) {
  return {a.real - b.real, a.imag - b.imag};
}
MG_INLINE ComplexPair operator*(ComplexPair a, ComplexPair b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}
MG_INLINE float root(float x) { return __builtin_sqrtf(x); }
MG_INLINE double root(double x) { return __builtin_sqrt(x); }
template <RealVector V>
MG_INLINE V root(V v) {
  return sqrt(v);
}

// V is a vector, or one element.
template <StridedOp kOp, class V>
MG_INLINE V computed([[maybe_unused]] V a, [[maybe_unused]] V b) {
  if constexpr (kOp == StridedOp::Add) return a + b;
  if constexpr (kOp == StridedOp::Subtract) return a - b;
  if constexpr (kOp == StridedOp::Multiply) return a * b;
  if constexpr (kOp == StridedOp::Divide) return a / b;
  if constexpr (kOp == StridedOp::Minimum) return a != a ? a : a < b ? a : b;
  if constexpr (kOp == StridedOp::Maximum) return a != a ? a : a > b ? a : b;
  if constexpr (kOp == StridedOp::Copy) return a;
  if constexpr (kOp == StridedOp::Negative) return -a;
  if constexpr (kOp == StridedOp::Abs) return a <= V{} ? V{} - a : a;
  if constexpr (kOp == StridedOp::Sqrt) return root(a);
}

template <class T, bool kIsBroadcast>
struct Row {
  const T* data;
  Vec<T> repeated = kIsBroadcast ? splat(*data) : Vec<T>{};

  MG_INLINE Vec<T> at(int64_t i) const { return kIsBroadcast ? repeated : load<Vec<T>>(data + i); }
  MG_INLINE Vec<T> first(int64_t i, int count) const {
    return kIsBroadcast ? repeated : load_first(data + i, count);
  }
};

template <StridedOp kOp, class T, bool kRepeatsA, bool kRepeatsB>
MG_INLINE void in_vectors(Strided to, Strided a, Strided b, int64_t rows, int64_t columns) {
  const int rest = columns % kLanesOf<T>;
  for (int64_t row = 0; row < rows; ++row) {
    T* const result = reinterpret_cast<T*>(to.data + row * to.row_step);
    const Row<T, kRepeatsA> x{reinterpret_cast<const T*>(a.data + row * a.row_step)};
    const Row<T, kRepeatsB> y{reinterpret_cast<const T*>(b.data + row * b.row_step)};
    int64_t i = 0;
    for (; i < columns - rest; i += kLanesOf<T>) store(result + i, computed<kOp>(x.at(i), y.at(i)));
    if (rest) store_first(result + i, computed<kOp>(x.first(i, rest), y.first(i, rest)), rest);
  }
}

template <StridedOp kOp, class T>
void apply(const Strided* arrays, int64_t rows, int64_t columns) {
  const Strided to = arrays[0], a = arrays[1], b = kOp < StridedOp::Copy ? arrays[2] : a;
  if constexpr (std::is_arithmetic_v<T>) {
    constexpr int64_t kStep = sizeof(T);
    if (to.column_step == kStep && columns >= kLanesOf<T>) {
      if (a.column_step == kStep && b.column_step == kStep) {
        return in_vectors<kOp, T, false, false>(to, a, b, rows, columns);
      }
      if (kOp < StridedOp::Copy && a.column_step == kStep && b.column_step == 0) {
        return in_vectors<kOp, T, false, true>(to, a, b, rows, columns);
      }
      if (kOp < StridedOp::Copy ? a.column_step == 0 && b.column_step == kStep
                                : kOp == StridedOp::Copy && a.column_step == 0) {
        return in_vectors<kOp, T, true, kOp == StridedOp::Copy>(to, a, b, rows, columns);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      store(to.data + row * to.row_step + i * to.column_step,
            computed<kOp>(load<T>(a.data + row * a.row_step + i * a.column_step),
                          load<T>(b.data + row * b.row_step + i * b.column_step)));
    }
  }
}

// Four running sums of the products of `count` pairs.
template <class V, class Term>
MG_INLINE V sum_of(int64_t count, Term term) {
  V sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    MG_UNROLL
    for (int k = 0; k < 4; ++k) sums[k] = sums[k] + term(i + k);
  }
  for (; i < count; ++i) sums[0] = sums[0] + term(i);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class T>
T total(const std::byte* a, int64_t a_step, const std::byte* b, int64_t b_step, int64_t count) {
  // Long sums are halved, so that they do not drift.
  if (const int64_t half = count / 128 * 64; count > 512) {
    return total<T>(a, a_step, b, b_step, half) +
           total<T>(a + half * a_step, a_step, b + half * b_step, b_step, count - half);
  }
  if constexpr (std::is_arithmetic_v<T>) {
    if (a_step == sizeof(T) && b_step == sizeof(T) && count >= kLanesOf<T>) {
      const Row<T, false> x{reinterpret_cast<const T*>(a)}, y{reinterpret_cast<const T*>(b)};
      const int rest = count % kLanesOf<T>;
      const Vec<T> sums = sum_of<Vec<T>>(count / kLanesOf<T>, [&](int64_t i) MG_INLINE_LAMBDA {
        return x.at(i * kLanesOf<T>) * y.at(i * kLanesOf<T>);
      });
      return sum_lanes(sums + x.first(count - rest, rest) * y.first(count - rest, rest));
    }
  }
  return sum_of<T>(count, [&](int64_t i) MG_INLINE_LAMBDA {
    return load<T>(a + i * a_step) * load<T>(b + i * b_step);
  });
}

template <class T>
void dot(const std::byte* a, int64_t a_step, const std::byte* b, int64_t b_step, int64_t count,
         std::byte* result) {
  store(result, total<T>(a, a_step, b, b_step, count));
}

template <class T, StridedOp... kOps>
void offer(StridedRoutines& routines) {
  ((routines.ops[static_cast<int>(kOps)] = apply<kOps, T>), ...);
}

}  // namespace

template <class T>
StridedRoutines strided_routines() {
  using enum StridedOp;
  StridedRoutines routines{};
  if constexpr (std::is_integral_v<T>) {
    offer<UnsignedAs<T>, Add, Subtract, Multiply, Copy>(routines);  // which wrap
  } else {
    offer<T, Add, Subtract, Multiply, Copy>(routines);
    routines.dot = dot<T>;
  }
  if constexpr (std::is_arithmetic_v<T>) offer<T, Minimum, Maximum>(routines);
  if constexpr (std::is_floating_point_v<T>) offer<T, Divide, Negative, Abs, Sqrt>(routines);
  return routines;
}

template StridedRoutines strided_routines<int32_t>();
template StridedRoutines strided_routines<int64_t>();
template StridedRoutines strided_routines<float>();
template StridedRoutines strided_routines<double>();
template StridedRoutines strided_routines<ComplexPair>();

}  // namespace mg::cpu::MG_ISA
