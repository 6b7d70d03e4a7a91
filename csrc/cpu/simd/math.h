// Elementary functions of Floats and Doubles, within a few ulp over all inputs. Those here are the
// same for both, and are made of those in the two files below.
#pragma once

#include "cpu/simd/math_double.h"
#include "cpu/simd/math_float.h"

namespace mg::cpu::MG_ISA {

// Up to this magnitude, bounded_expm1 works.
template <class T>
constexpr T kExpm1Limit = sizeof(T) == 4 ? 88 : 708;

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V expm1(V x) {
  const V result = with_sign_of(x, abs(bounded_expm1(clamp(x, -40, kExpm1Limit<T>))));
  const auto large = x > kExpm1Limit<T>;
  return any(large) ? (large ? exp(x) : result) : result;
}

MG_INLINE Floats exp_of_negative(Floats x) { return bounded_exp(at_least(x, splat(-176.f))); }
MG_INLINE Doubles exp_of_negative(Doubles x) { return exp(x); }

template <RealVector V>
MG_INLINE V sigmoid(V x) {
  const V small = exp_of_negative(-abs(x));
  return (x < 0 ? small : as_vector<V>(1)) / (small + 1);
}

template <RealVector V>
MG_INLINE V sigmoid_derivative(V x) {
  const V small = exp_of_negative(-abs(x)), total = small + 1;
  return small / (total * total);
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V cosh(V x) {
  const V a = abs(x);
  if (any(a > kExpm1Limit<T>)) return each_lane(MG_LIBM(cosh), x);
  const V grown = exp(a);
  return fma(grown, 0.5, T(0.5) / grown);
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V sinh(V x) {
  const V a = abs(x);
  if (any(a > kExpm1Limit<T>)) return each_lane(MG_LIBM(sinh), x);
  const V grown = bounded_expm1(a);
  return with_sign_of(x, (grown + grown / (grown + 1)) * T(0.5));
}

// Users floor this to count digits, so powers of ten must give whole numbers.
template <RealVector V, class T = ElementOf<V>>
MG_INLINE V log10(V x) {
  const V result = rounded_log10(x);
  const auto near_whole = abs(result - rint(result)) < T(sizeof(T) == 4 ? 1e-5 : 1e-12);
  return any(near_whole) ? (near_whole ? each_lane(MG_LIBM(log10), x) : result) : result;
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V log1p(V x) {
  const V sum = x + 1, lost = (x - (sum - 1)) / sum;
  return x == 0 ? x : log(sum) + (((sum > 0) & (sum < kInfinity<T>)) ? lost : V{});
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V arcsinh(V x) {
  const V a = abs(x);
  const auto large = a > 2 * kLeastWhole<T>;
  const V result = log1p(large ? a : a + a * a / (1 + sqrt(fma(a, a, 1))));
  return with_sign_of(x, large ? result + kLn2<T> : result);
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V arccosh(V x) {
  const auto large = x > 2 * kLeastWhole<T>;
  const V root = sqrt(x - 1), result = log1p(large ? x : fma(root, sqrt(x + 1), x - 1));
  return large ? result + kLn2<T> : result;
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V arctanh(V x) {
  const V a = abs(x);
  return with_sign_of(x, log1p((a + a) / (1 - a)) * T(0.5));
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V power(V x, V y) {
  const V a = abs(x), half = y * T(0.5);
  V result = positive_power(a, y);
  const auto ordinary = (a > 0) & (a < kInfinity<T>)&(abs(y) < kInfinity<T>);
  if (!any(~ordinary | (x < 0))) return result;
  const V extreme = (a > 1) == (y > 0) ? splat(kInfinity<T>) : V{};
  result = ordinary ? result : extreme;
  const auto whole = rint(y) == y, odd = whole & (rint(half) != half);
  result = odd ? with_sign_of(x, result) : result;
  const auto invalid = (ordinary & (x < 0) & ~whole) | (x != x) | (y != y);
  const auto one = (y == 0) | (x == 1) | ((a == 1) & (abs(y) == kInfinity<T>));
  return one ? splat(T{1}) : invalid ? splat(kNan<T>) : result;
}

template <RealVector V, class T = ElementOf<V>>
MG_INLINE V arctan2(V y, V x) {
  const V ay = abs(y), ax = abs(x);
  const auto steep = ay > ax;
  const V t = (steep ? ax : ay) / (steep ? ay : ax);
  V angle = bounded_arctan(ax == ay ? (ax == 0 ? V{} : splat(T{1})) : t);
  angle = steep ? kPi<T> / 2 - angle : angle;
  return with_sign_of(y, sign_bit(x) != 0 ? kPi<T> - angle : angle);
}
template <RealVector V>
MG_INLINE V arctan(V x) {
  return arctan2(x, as_vector<V>(1));
}

// arcsin(a) up to 1/2, and arccos(a) / 2 from there.
template <RealVector V, class T = ElementOf<V>>
MG_INLINE V folded_arcsin(V a) {
  const V z = a > T(0.5) ? fma(a, -0.5, 0.5) : a * a;
  return bounded_arcsin(a > T(0.5) ? sqrt(z) : a, z);
}
template <RealVector V, class T = ElementOf<V>>
MG_INLINE V arcsin(V x) {
  const V a = abs(x), angle = folded_arcsin(a);
  return with_sign_of(x, a > T(0.5) ? fma(angle, -2, kPi<T> / 2) : angle);
}
template <RealVector V, class T = ElementOf<V>>
MG_INLINE V arccos(V x) {
  const V a = abs(x), angle = with_sign_of(x, folded_arcsin(a));
  return a > T(0.5) ? fma(angle, 2, x < 0 ? splat(kPi<T>) : V{}) : kPi<T> / 2 - angle;
}

MG_INLINE Floats gelu_tanh(Floats x) {
  Floats moderate[] = {x};
  moderate_gelu_tanh(moderate);
  const Int32s is_moderate = x * x <= kModerateGeluSquare;
  if (!any(~is_moderate)) return moderate[0];
  return is_moderate ? moderate[0] : x * sigmoid(x * fma(x * x, 0.071354814f, 1.5957692f));
}

MG_INLINE Doubles gelu_tanh(Doubles x) {
  x = at_least(x, splat(-40.0));
  return x * sigmoid(x * fma(x * x, 0.07135481627260025, 1.5957691216057308));
}

}  // namespace mg::cpu::MG_ISA
