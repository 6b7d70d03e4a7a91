// The elementary functions whose methods are particular to float32. The polynomials are minimax
// fits of the relative error over the stated ranges. Include math.h for the whole set.
#pragma once

#include "cpu/simd/arithmetic.h"

namespace mg::cpu::MG_ISA {

MG_INLINE Floats to_floats(Int32s x) { return __builtin_convertvector(x, Floats); }

// x - n ln 2. The first product is exact.
MG_INLINE Floats minus_ln2_times(Floats x, Floats n) {
  return fma(n, -1.4286068e-6f, fma(n, -0x1.62e4p-1f, x));
}

// exp(x * rate) * scale for |x * rate| <= ln 2 / 2. The two factors are powers of two.
MG_INLINE Floats reduced_exp(Floats x, float rate = 1, float scale = 1) {
  const float r2 = rate * rate;
  return polynomial(x, scale, 0.9999997f * scale * rate, 0.49999145f * scale * r2,
                    0.16667648f * scale * r2 * rate, 0.04189853f * scale * r2 * r2,
                    0.008289837f * scale * r2 * r2 * rate);
}

// x * 2^n, where `rounded` is kRounder<float> + n and the result is a normal number.
MG_INLINE Floats add_exponent(Floats x, Floats rounded) {
  return bits_as<Floats>(bits_as<UInt32s>(x) + (bits_as<UInt32s>(rounded) << 23));
}

// x * 2^n, where `biased` is kRounder<float> + 254 + n and |n| <= 254. Two steps reach subnormals
// and infinity.
MG_INLINE Floats scale(Floats x, Floats biased) {
  const UInt32s first = bits_as<UInt32s>(biased) >> 1 << 23;
  const UInt32s second = (bits_as<UInt32s>(biased) << 23) - first;
  return x * bits_as<Floats>(first) * bits_as<Floats>(second);
}

// Up to this magnitude, exp gives normal numbers.
constexpr float kNormalExpLimit = 87;

// For |x| <= kNormalExpLimit, and not NaN. Each stage goes over all the vectors, since the
// processor cannot see past one long dependent chain to the next.
template <int N>
MG_INLINE void normal_exp(Floats (&x)[N]) {
  Floats rounded[N];
  MG_UNROLL
  for (int i = 0; i < N; ++i) rounded[i] = fma(x[i], kLog2E<float>, kRounder<float>);
  MG_UNROLL
  for (int i = 0; i < N; ++i) x[i] = minus_ln2_times(x[i], rounded[i] - kRounder<float>);
  MG_UNROLL
  for (int i = 0; i < N; ++i) x[i] = add_exponent(reduced_exp(x[i]), rounded[i]);
}

MG_INLINE Floats normal_exp(Floats x) {
  Floats one[] = {x};
  normal_exp(one);
  return one[0];
}

// For |x| <= 176.
MG_INLINE Floats bounded_exp(Floats x) {
  const Floats biased = fma(x, kLog2E<float>, kRounder<float> + 254);
  return scale(reduced_exp(minus_ln2_times(x, biased - (kRounder<float> + 254))), biased);
}

// 2^64 exp(-rate x^2) for rate x^2 <= 110, without the error of rounding the square. `rate` is a
// power of two.
MG_INLINE Floats raised_gaussian(Floats x, float rate) {
  const Floats rounded = fma(x * x, -rate * kLog2E<float>, kRounder<float>),
               n = rounded - kRounder<float>;
  Floats rest = n * (0x1.62e4p-1f / rate);
  if constexpr (kHasFma) {
    rest = fma(x, x, rest);
  } else {
    const Floats high = bits_as<Floats>(bits_as<UInt32s>(x) & 0xfffff000);
    rest = (high * high + rest) + (x - high) * (x + high);
  }
  return add_exponent(reduced_exp(fma(n, 1.4286068e-6f / rate, rest), -rate, 0x1p64f), rounded);
}

MG_INLINE Floats exp(Floats x) { return bounded_exp(clamp(x, -176, 89)); }

MG_INLINE Floats exp2(Floats x) {
  x = clamp(x, -254, 129);
  const Floats biased = x + (kRounder<float> + 254);
  return scale(reduced_exp((x - (biased - (kRounder<float> + 254))) * kLn2<float>), biased);
}

// For |x| <= 88.
MG_INLINE Floats bounded_expm1(Floats x) {
  const Floats biased = fma(x, kLog2E<float>, kRounder<float> + 127);
  const Floats r = minus_ln2_times(x, biased - (kRounder<float> + 127));
  const Floats tail =
      polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366272f, 0.0013870696f);
  const Floats scale = bits_as<Floats>(bits_as<UInt32s>(biased) << 23);
  return fma(fma(r * r, tail, r), scale, scale - 1.f);
}

// The quotient passes 1 before x reaches 10.
MG_INLINE Floats tanh(Floats x) {
  x = clamp(x, -10, 10);
  const Floats z = x * x;
  const Floats above =
      polynomial(z, 1.f, 0.13382688f, 0.0034974578f, 2.0635825e-05f, 1.3384295e-08f);
  const Floats below = polynomial(z, 1.f, 0.46716008f, 0.025884362f, 3.2885178e-04f, 7.790251e-07f);
  return clamp(x * above / below, -1, 1);
}

// A positive finite number as mantissa * 2^exponent, with the mantissa in [2/3, 4/3).
struct Split {
  Floats mantissa;
  Int32s exponent;
};
MG_INLINE Split split_normal(Floats x) {
  const UInt32s shifted = bits_as<UInt32s>(x) - 0x3f2aaaab;
  return {bits_as<Floats>((shifted & 0x7fffff) + 0x3f2aaaab), bits_as<Int32s>(shifted) >> 23};
}
MG_INLINE Split split(Floats x) {
  const Int32s subnormal = x < 0x1p-126f;
  const Split parts = split_normal(subnormal ? x * 0x1p23f : x);
  return {parts.mantissa, parts.exponent - (subnormal & 23)};
}

// For |r| <= 1/3.
MG_INLINE Floats bounded_log1p(Floats r) {
  return fma(r * r,
             polynomial(r, -0.49999937f, 0.333332f, -0.2500775f, 0.20011072f, -0.1641703f,
                        0.1399717f, -0.15383598f, 0.14020379f),
             r);
}

// The logarithm in which 2 and e have the given logarithms.
MG_INLINE Floats logarithm(Floats x, float of_two, float of_e) {
  const auto of = [=](Split parts) {
    return fma(to_floats(parts.exponent), of_two, bounded_log1p(parts.mantissa - 1.f) * of_e);
  };
  if (!any(bits_as<UInt32s>(x) - 0x00800000 >= 0x7f000000)) return of(split_normal(x));
  const Floats outside = x == 0.f  ? splat(-kInfinity<float>)
                         : x > 0.f ? x
                                   : splat(__builtin_nanf(""));
  return ((x > 0.f) & (x < kInfinity<float>)) ? of(split(x)) : outside;
}
MG_INLINE Floats log(Floats x) { return logarithm(x, kLn2<float>, 1); }
MG_INLINE Floats log2(Floats x) { return logarithm(x, 1, kLog2E<float>); }
MG_INLINE Floats rounded_log10(Floats x) { return logarithm(x, 0.30103f, 0.4342945f); }

// For positive finite x. It works in doubles, so that a power which a float can hold is exact.
MG_INLINE Floats positive_power(Floats x, Floats y) {
  using Wide = Vec<double, kLanes>;
  const Split parts = split(x);
  const Wide m = __builtin_convertvector(parts.mantissa, Wide);
  const Wide s = (m - 1.0) / (m + 1.0), z = s * s, z2 = z * z;
  const Wide series =
      (1.0 + z * (1.0 / 3)) +
      z2 * ((1.0 / 5 + z * (1.0 / 7)) + z2 * ((1.0 / 9 + z * (1.0 / 11)) + z2 * (1.0 / 13)));
  const Wide product =
      (s * 2.8853900817779268 * series + __builtin_convertvector(parts.exponent, Wide)) *
      __builtin_convertvector(y, Wide);
  const Floats rough = __builtin_convertvector(product, Floats);
  const Floats biased = clamp(rough, -254, 254) + (kRounder<float> + 254);
  const Wide r = (product - __builtin_convertvector(biased - (kRounder<float> + 254), Wide)) *
                 0.6931471805599453;
  const Wide r2 = r * r;
  const Wide tail =
      (1.0 / 24 + r * (1.0 / 120)) + r2 * ((1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320));
  const Wide grown = (1.0 + r) + r2 * ((0.5 + r * (1.0 / 6)) + r2 * tail);
  return scale(abs(rough) < 254.f ? __builtin_convertvector(grown, Floats) : splat(1.f), biased);
}

// sin(x - turns * pi), negated if `rounded` is odd. Needs FMA, and |x| < 2^20.
MG_INLINE Floats reduced_sin(Floats x, Floats turns, Floats rounded) {
  const Floats r =
      fma(turns, 0x1.ee59dap-49f, fma(turns, 0x1.777a5cp-24f, fma(turns, -0x1.921fb6p+1f, x)));
  const Floats z = r * r;
  const Floats tail = polynomial(z, -0.16666658f, 0.00833303f, -1.9806848e-04f, 2.5994946e-06f);
  return flip_sign(fma(r * z, tail, r), bits_as<UInt32s>(rounded) << 31);
}

MG_INLINE Floats bounded_sin(Floats x) {
  const Floats a = abs(x), rounded = fma(a, 0.31830987f, kRounder<float>);
  return with_sign_of(x, reduced_sin(a, rounded - kRounder<float>, rounded));
}
MG_INLINE Floats bounded_cos(Floats x) {
  const Floats rounded = fma(x, 0.31830987f, 0.5f) + kRounder<float>;
  return reduced_sin(x, (rounded - kRounder<float>)-0.5f, rounded);
}
MG_INLINE Floats sin(Floats x) {
  return periodic(x, 0x1p17f, [](Floats v) { return clamp(bounded_sin(v), -1, 1); }, MG_LIBM(sin));
}
MG_INLINE Floats cos(Floats x) {
  return periodic(x, 0x1p17f, [](Floats v) { return clamp(bounded_cos(v), -1, 1); }, MG_LIBM(cos));
}
MG_INLINE Floats tan(Floats x) {
  return periodic(
      x, 0x1p17f, [](Floats v) { return bounded_sin(v) / bounded_cos(v); }, MG_LIBM(tan));
}

// For 0 <= t <= 1.
MG_INLINE Floats bounded_arctan(Floats t) {
  const Floats z = t * t;
  return fma(t * z,
             polynomial(z, -0.33333153f, 0.19993769f, -0.14211024f, 0.10665892f, -0.07551989f,
                        0.04320933f, -0.01636643f, 0.0029203282f),
             t);
}

// For 0 <= t <= 1/2, whose square is z.
MG_INLINE Floats bounded_arcsin(Floats t, Floats z) {
  return fma(t * z,
             polynomial(z, 0.16666752f, 0.074953094f, 0.04546915f, 0.024184778f, 0.042158306f), t);
}

MG_INLINE Floats erf(Floats x) {
  const Floats a = at_most(abs(x), splat(4.f));
  const Floats near = fma(a,
                          polynomial(a * a, 0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f,
                                     0.005187162f, -7.997853e-04f, 7.806903e-05f),
                          a);
  const Floats far =
      1.f - normal_exp(polynomial(a - 1.f, -1.8496056f, -2.6389627f, -0.84317356f, -0.041252404f,
                                  0.009427999f, -0.0014574437f, 8.263524e-05f));
  return with_sign_of(x, a >= 1.f ? far : near);
}

MG_INLINE Floats erfc(Floats x) {
  const Floats a = at_most(abs(x), splat(10.3f)), q = 2.f / (a + 2.f);
  const Floats scaled =
      polynomial(a * q * 0.5f, 1.f, -1.2567477f, 0.4861614f, 0.21553041f, -0.12216768f,
                 -0.014667832f, -0.16142188f, 0.19734004f, -0.061952934f);
  const Floats tail = raised_gaussian(a, 1) * (scaled * (q * 0x1p-64f));
  return x < 0.f ? 2.f - tail : tail;
}

// The normal distribution's tail beyond a, times -(a + 3) / raised_gaussian(a, 0.5). u is
// a / (a + 3).
MG_INLINE Floats scaled_normal_tail(Floats u) {
  constexpr float k = -0x1p-64f;
  return polynomial(u, 1.5000001f * k, -2.0904963f * k, 1.069392f * k, 0.20418595f * k,
                    -0.24951096f * k, -0.13116528f * k, 0.019770382f * k, 0.13958302f * k,
                    -0.06287111f * k);
}

// Goes through the normal distribution's tail, since 1 + erf(x) cancels for negative x.
MG_INLINE Floats gelu(Floats x) {
  const Floats a = at_most(abs(x), splat(14.5f)), u = a / (a + 3.f);
  return fma(raised_gaussian(a, 0.5f) * scaled_normal_tail(u), u, at_least(x, splat(-0.f)));
}

MG_INLINE Floats gelu_derivative(Floats x) {
  const Floats a = at_most(abs(x), splat(14.75f)), q = 1.f / (a + 3.f);
  const Floats excess =
      raised_gaussian(a, 0.5f) * fma(scaled_normal_tail(a * q), q, a * (0.39894228f * 0x1p-64f));
  return x < 0.f ? -excess : 1.f + excess;
}

// Up to this square of its argument, the exponential inside gelu_tanh is a normal number.
constexpr float kModerateGeluSquare = 98;

// In stages, as normal_exp is.
template <int N>
MG_INLINE void moderate_gelu_tanh(Floats (&x)[N]) {
  Floats power[N], rounded[N];
  MG_UNROLL
  for (int i = 0; i < N; ++i) power[i] = x[i] * fma(x[i] * x[i], -0.10294324f, -2.3022082f);
  MG_UNROLL
  for (int i = 0; i < N; ++i) {
    rounded[i] = power[i] + kRounder<float>;
    power[i] -= rounded[i] - kRounder<float>;
  }
  MG_UNROLL
  for (int i = 0; i < N; ++i)
    power[i] = add_exponent(reduced_exp(power[i], kLn2<float>), rounded[i]);
  MG_UNROLL
  for (int i = 0; i < N; ++i) x[i] /= power[i] + 1.f;
}

}  // namespace mg::cpu::MG_ISA
