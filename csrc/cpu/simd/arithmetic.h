// Signs, rounding and polynomials, for Floats and Doubles alike.
#pragma once

#include <limits>

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
template <class T>
constexpr T kLn2 = T(0.6931471805599453);
template <class T>
constexpr T kLog2E = T(1.4426950408889634);
template <class T>
constexpr T kPi = T(3.141592653589793);
// Every number from here on is whole.
template <class T>
constexpr T kLeastWhole = 1 / std::numeric_limits<T>::epsilon();
// Adding this leaves a number's nearest integer in the low bits of the sum.
template <class T>
constexpr T kRounder = T(1.5) * kLeastWhole<T>;

template <class V>
using BitsOf = Vec<UnsignedAs<ElementOf<V>>>;

// A vector as it is, or a number in every lane.
template <class V, class Operand>
MG_INLINE V as_vector(Operand operand) {
  if constexpr (std::is_arithmetic_v<Operand>) {
    return splat(ElementOf<V>(operand));
  } else {
    return operand;
  }
}

template <RealVector V, class B, class C>
MG_INLINE V fma(V a, B b, C c) {
  return fma(a, as_vector<V>(b), as_vector<V>(c));
}

template <RealVector V>
MG_INLINE V clamp(V x, ElementOf<V> low, ElementOf<V> high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

// Coefficients rise from the constant term.
template <RealVector V, class... Rest>
MG_INLINE V polynomial(V x, ElementOf<V> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return fma(polynomial(x, rest...), x, first);
  }
}

// For what is rare: the C library, lane by lane.
template <class Function, class V, class... Others>
MG_INLINE V each_lane(Function function, V vector, Others... others) {
  for (int i = 0; i < kLanesOf<ElementOf<V>>; ++i) vector[i] = function(vector[i], others[i]...);
  return vector;
}

// The C library's function of that name, for floats and doubles.
#define MG_LIBM(name)                                  \
  []<class... X>(X... x) {                             \
    if constexpr ((std::is_same_v<X, float> && ...)) { \
      return __builtin_##name##f(x...);                \
    } else {                                           \
      return __builtin_##name(x...);                   \
    }                                                  \
  }

template <RealVector V>
MG_INLINE BitsOf<V> sign_bit(V x) {
  return bits_as<BitsOf<V>>(x) & bits_as<BitsOf<V>>(-V{});
}
template <RealVector V>
MG_INLINE V flip_sign(V x, BitsOf<V> sign) {
  return bits_as<V>(bits_as<BitsOf<V>>(x) ^ sign);
}
template <RealVector V>
MG_INLINE V abs(V x) {
  return bits_as<V>(bits_as<BitsOf<V>>(x) & ~bits_as<BitsOf<V>>(-V{}));
}
template <RealVector V>
MG_INLINE V with_sign_of(V x, V magnitude) {
  return flip_sign(magnitude, sign_bit(x));
}

MG_INLINE Floats sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__SSE2__)
  return _mm_sqrt_ps(x);
#elif defined(__aarch64__)
  return vsqrtq_f32(x);
#else
  return each_lane(MG_LIBM(sqrt), x);
#endif
}
MG_INLINE Doubles sqrt(Doubles x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_pd(0xff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_pd(x);
#elif defined(__SSE2__)
  return _mm_sqrt_pd(x);
#elif defined(__aarch64__)
  return vsqrtq_f64(x);
#else
  return each_lane(MG_LIBM(sqrt), x);
#endif
}

template <RealVector V>
MG_INLINE V rint(V x) {
  constexpr auto kWhole = kLeastWhole<ElementOf<V>>;
  const V a = abs(x);
  return a < kWhole ? with_sign_of(x, (a + kWhole) - kWhole) : x;
}
template <RealVector V>
MG_INLINE V floor(V x) {
  const V nearest = rint(x);
  return nearest > x ? nearest - 1 : nearest;
}
template <RealVector V>
MG_INLINE V ceil(V x) {
  return -floor(-x);
}
template <RealVector V>
MG_INLINE V trunc(V x) {
  return with_sign_of(x, floor(abs(x)));
}

// A periodic function: `fast`, which needs FMA, below the limit, and `slow` in other lanes.
template <RealVector V, class Fast, class Slow>
MG_INLINE V periodic(V x, ElementOf<V> limit, Fast fast, Slow slow) {
  if constexpr (!kHasFma) return each_lane(slow, x);
  const V result = fast(x);
  const auto large = abs(x) >= limit;
  return any(large) ? (large ? each_lane(slow, x) : result) : result;
}

}  // namespace mg::cpu::MG_ISA
