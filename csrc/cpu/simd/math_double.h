// The elementary functions whose methods are particular to float64. Each polynomial interpolates
// its function at Chebyshev's points of the stated range. Include math.h for the whole set.
#pragma once

#include "cpu/simd/arithmetic.h"

namespace mg::cpu::MG_ISA {

// Two chains, of the even and the odd terms, which the processor can overlap. Coefficients rise
// from the constant term, which is added last.
template <size_t N>
MG_INLINE Doubles series(Doubles x, const double (&coefficients)[N]) {
  const Doubles square = x * x;
  Doubles chains[2];
  chains[(N - 1) % 2] = splat(coefficients[N - 1]);
  chains[N % 2] = splat(coefficients[N - 2]);
  MG_UNROLL
  for (size_t i = N - 3; i > 0; --i) chains[i % 2] = fma(chains[i % 2], square, coefficients[i]);
  return fma(fma(chains[0], x, chains[1]), x, coefficients[0]);
}

// A number of twice the precision, as an unevaluated sum.
struct DoubleDouble {
  Doubles high, low;
};

// Exact if a is zero, or no smaller than b.
MG_INLINE DoubleDouble exact_sum(Doubles a, Doubles b) {
  const Doubles sum = a + b;
  return {sum, (a - sum) + b};
}

// Needs FMA.
MG_INLINE DoubleDouble product_of(DoubleDouble a, DoubleDouble b) {
  const Doubles high = a.high * b.high;
  return {high, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, -high)))};
}

// The first part times any exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;

MG_INLINE Doubles minus_ln2_times(Doubles x, Doubles n) {
  return fma(n, -kLn2Low, fma(n, -kLn2High, x));
}

// (exp(r) - 1 - r) / r^2 for |r| <= ln 2 / 2.
MG_INLINE Doubles exp_tail(Doubles r) {
  return series(
      r, {0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326084, 0.0013888888888883711,
          0.0001984126987500228, 2.480158732567746e-05, 2.755725517000089e-06,
          2.755727347871858e-07, 2.5105312729622103e-08, 2.09147553258932e-09});
}
MG_INLINE Doubles reduced_expm1(Doubles r) { return fma(r * r, exp_tail(r), r); }
MG_INLINE Doubles reduced_exp(Doubles r) { return reduced_expm1(r) + 1; }

constexpr double kScaleBias = kRounder<double> + 2046;
// Exponentials are zero below the first of these, and infinite above the second.
constexpr double kLeastExponent = -1400, kLargestExponent = 710;

// x * 2^n, where `biased` is kScaleBias + n and |n| <= 2044. Two steps reach subnormals and
// infinity.
MG_INLINE Doubles scale(Doubles x, Doubles biased) {
  const UInt64s first = bits_as<UInt64s>(biased) >> 1 << 52;
  const UInt64s second = (bits_as<UInt64s>(biased) << 52) - first;
  return x * bits_as<Doubles>(first) * bits_as<Doubles>(second);
}

MG_INLINE Doubles exp(Doubles x) {
  x = clamp(x, kLeastExponent, kLargestExponent);
  const Doubles biased = fma(x, kLog2E<double>, kScaleBias);
  return scale(reduced_exp(minus_ln2_times(x, biased - kScaleBias)), biased);
}

MG_INLINE Doubles exp2(Doubles x) {
  x = clamp(x, -2000, 1025);
  const Doubles biased = x + kScaleBias;
  return scale(reduced_exp((x - (biased - kScaleBias)) * kLn2<double>), biased);
}

// For |x| <= 708.
MG_INLINE Doubles bounded_expm1(Doubles x) {
  constexpr double kBias = kRounder<double> + 1023;
  const Doubles biased = fma(x, kLog2E<double>, kBias);
  const Doubles scale = bits_as<Doubles>(bits_as<UInt64s>(biased) << 52);
  return fma(reduced_expm1(minus_ln2_times(x, biased - kBias)), scale, scale - 1);
}

MG_INLINE Doubles tanh(Doubles x) {
  const Doubles a = at_most(abs(x), splat(20.0)), grown = bounded_expm1(a + a);
  return with_sign_of(x, grown / (grown + 2));
}

// A positive finite number as mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)).
struct DoubleSplit {
  Doubles mantissa, exponent;
};
MG_INLINE DoubleSplit split_normal(Doubles x) {
  constexpr uint64_t kLeast = 0x3fe6a09e667f3bcd, kOne = uint64_t{1023} << 52;
  const UInt64s shifted = bits_as<UInt64s>(x) + (kOne - kLeast);
  return {bits_as<Doubles>((shifted & ((uint64_t{1} << 52) - 1)) + kLeast),
          bits_as<Doubles>(shifted >> 52 | bits_as<uint64_t>(0x1p52)) - (0x1p52 + 1023)};
}
MG_INLINE DoubleSplit split(Doubles x) {
  const auto subnormal = x < 0x1p-1022;
  const DoubleSplit parts = split_normal(subnormal ? x * 0x1p52 : x);
  return {parts.mantissa, subnormal ? parts.exponent - 52 : parts.exponent};
}

// The logarithm in which 2 and e have the given logarithms. With s = (m - 1) / (m + 1), log m is
// 2 s + s^3 P(s^2), and 2 s is (m - 1) (1 - s).
MG_INLINE Doubles logarithm(Doubles x, double of_two, double of_e) {
  const bool is_rare = any(~((x >= 0x1p-1022) & (x < kInfinity<double>)));
  const DoubleSplit parts = is_rare ? split(x) : split_normal(x);
  const Doubles f = parts.mantissa - 1, s = f / (f + 2), z = s * s;
  const Doubles natural =
      fma(s,
          fma(z,
              series(z, {0.666666666666667, 0.3999999999989889, 0.28571428626253836,
                         0.22222211089379496, 0.1818289243253687, 0.15331611722055008,
                         0.14617807153417325}),
              -f),
          f);
  const Doubles result = fma(parts.exponent, of_two, natural * of_e);
  if (!is_rare) return result;
  const Doubles outside = x == 0 ? splat(-kInfinity<double>) : x > 0 ? x : splat(kNan<double>);
  return ((x > 0) & (x < kInfinity<double>)) ? result : outside;
}
MG_INLINE Doubles log(Doubles x) { return logarithm(x, kLn2<double>, 1); }
MG_INLINE Doubles log2(Doubles x) { return logarithm(x, 1, kLog2E<double>); }
MG_INLINE Doubles rounded_log10(Doubles x) {
  return logarithm(x, 0.3010299956639812, 0.4342944819032518);
}

// To about 64 bits, for positive finite x. Needs FMA.
MG_INLINE DoubleDouble precise_log(Doubles x) {
  const auto [m, exponent] = split(x);
  const DoubleDouble below = exact_sum(splat(1.0), m);
  const Doubles inverse = 1 / below.high, rough = (m - 1) * inverse;
  const DoubleDouble s = {rough, fma(-rough, below.low, fma(-rough, below.high, m - 1)) * inverse};
  const DoubleDouble z = product_of(s, s);
  DoubleDouble factor = exact_sum(
      splat(2.0 / 3),
      z.high * series(z.high, {0.4, 0.2857142857142937, 0.22222222221652765, 0.18181818336099848,
                               0.1538459488700718, 0.1333480879881234, 0.11706126464563392,
                               0.1172432706084679}));
  factor.low += fma(z.low, 0.4, 0x1.5555555555555p-55);
  const DoubleDouble rest = product_of(product_of(z, s), factor);
  const DoubleDouble first = exact_sum(exponent * kLn2High, s.high + s.high);
  const DoubleDouble second = exact_sum(first.high, rest.high);
  return {second.high, (fma(s.low, 2, rest.low) + fma(exponent, kLn2Low, first.low)) + second.low};
}

// For positive finite x. Only the last addition rounds much, so a power that a double can hold is
// exact.
MG_INLINE Doubles positive_power(Doubles x, Doubles y) {
  if constexpr (!kHasFma) return each_lane(MG_LIBM(pow), x, y);
  const DoubleDouble logarithm = precise_log(x);
  const DoubleDouble product = product_of(exact_sum(logarithm.high, logarithm.low), {y, Doubles{}});
  const Doubles high = clamp(product.high, kLeastExponent, kLargestExponent);
  const Doubles biased = fma(high, kLog2E<double>, kScaleBias), n = biased - kScaleBias;
  const DoubleDouble r = exact_sum(
      fma(n, -kLn2High, high), fma(n, -kLn2Low, high == product.high ? product.low : Doubles{}));
  const DoubleDouble start = exact_sum(splat(1.0), r.high);
  const Doubles rest = fma(r.high * r.high, exp_tail(r.high), fma(r.low, start.high, start.low));
  return scale(start.high + rest, biased);
}

// The sine and cosine of what is left of x after a whole number of quarter turns, whose low bits
// are those of `turns`. Needs FMA, and |x| <= kLargestAngle.
constexpr double kLargestAngle = 0x1p40;
struct ReducedAngle {
  Doubles sin, cos;
  UInt64s turns;

  MG_INLINE explicit ReducedAngle(Doubles x) {
    const Doubles rounded = fma(x, 2 / kPi<double>, kRounder<double>),
                  n = rounded - kRounder<double>;
    const Doubles r = fma(n, 0x1.f1976b7ed8fbcp-110,
                          fma(n, -0x1.1a62633145c07p-54, fma(n, -0x1.921fb54442d18p+0, x)));
    const Doubles z = r * r;
    sin = fma(r * z,
              polynomial(z, -0.16666666666666666, 0.008333333333330925, -0.00019841269836722418,
                         2.755731608381636e-06, -2.5051127944014188e-08, 1.5917848524808262e-10),
              r);
    cos = polynomial(z, 1.0, -0.5, 0.041666666666666664, -0.0013888888888887382,
                     2.480158729874307e-05, -2.7557317260008837e-07, 2.0876143827993133e-09,
                     -1.1382456778061306e-11);
    turns = bits_as<UInt64s>(rounded);
  }

  // Of the angle plus that many quarter turns.
  MG_INLINE Doubles sine(uint64_t more) const {
    const UInt64s all = turns + more;
    return flip_sign((all & 1) != 0 ? cos : sin, all >> 1 << 63);
  }
  MG_INLINE Doubles tangent() const {
    const auto odd = (turns & 1) != 0;
    return (odd ? -cos : sin) / (odd ? sin : cos);
  }
};

MG_INLINE Doubles sin(Doubles x) {
  return periodic(
      x, kLargestAngle, [](Doubles v) { return with_sign_of(v, ReducedAngle(abs(v)).sine(0)); },
      MG_LIBM(sin));
}
MG_INLINE Doubles cos(Doubles x) {
  return periodic(
      x, kLargestAngle, [](Doubles v) { return ReducedAngle(v).sine(1); }, MG_LIBM(cos));
}
MG_INLINE Doubles tan(Doubles x) {
  return periodic(
      x, kLargestAngle, [](Doubles v) { return with_sign_of(v, ReducedAngle(abs(v)).tangent()); },
      MG_LIBM(tan));
}

// For 0 <= t <= 1.
MG_INLINE Doubles bounded_arctan(Doubles t) {
  const Doubles z = t * t;
  const Doubles angle = fma(
      t * z, series(z, {-0.3333333333333333,    0.19999999999999554,   -0.14285714285648404,
                        0.11111111107234799,    -0.09090908969557403,  0.07692305354678655,
                        -0.06666636435777692,   0.05882074956371294,   -0.05261265735709454,
                        0.04752086773576656,    -0.04308119655330471,  0.03872640214042632,
                        -0.033750132001619734,  0.027567942297344678,  -0.020238706986393514,
                        0.012756172907694298,   -0.006575683344151699, 0.002622977891906089,
                        -0.0007518472526973822, 0.0001368724853148122, -1.1832505417555692e-05}),
      t);
  return t == 1 ? splat(kPi<double> / 4) : angle;
}

// For 0 <= t <= 1/2, whose square is z.
MG_INLINE Doubles bounded_arcsin(Doubles t, Doubles z) {
  return fma(t * z,
             series(z, {0.16666666666666669, 0.07499999999998433, 0.04464285714635543,
                        0.030381944138531247, 0.02237217294214989, 0.017352392720869973,
                        0.013971212973552933, 0.011479177415184906, 0.01032281435018578,
                        0.005457506718640358, 0.01740087944269402, -0.014851887071247204,
                        0.028757851367421566}),
             t);
}

// factor * exp(-rate x^2) for rate x^2 <= 1400, without the error of rounding the square. `rate` is
// a power of two.
MG_INLINE Doubles times_gaussian(Doubles factor, Doubles x, double rate) {
  const Doubles high = bits_as<Doubles>(bits_as<UInt64s>(x) >> 27 << 27);
  const Doubles biased = fma(x * x, -rate * kLog2E<double>, kScaleBias), n = biased - kScaleBias;
  const Doubles low = fma((x - high) * (x + high), -rate, n * -kLn2Low);
  const Doubles r = fma(n, -kLn2High, high * high * -rate) + low;
  return scale(fma(reduced_expm1(r), factor, factor), biased);
}

// exp(a^2) erfc(a) for 0 <= a <= 29.
MG_INLINE Doubles scaled_erfc(Doubles a) {
  const Doubles v = a / (a + 4);
  return fma(v,
             series(fma(v, 2, -1),
                    {0.465990237251105,      -0.7452324709322303,    0.7759917751374703,
                     -0.6397976666280576,    0.4377195345554242,     -0.2502538645596585,
                     0.11759313293553415,    -0.04325810184588836,   0.010862633730423808,
                     -0.0007986939018907565, -0.0007168527082427004, 0.000318339985023278,
                     -1.709632298707145e-05, -3.170427631349203e-05, 9.258783093086487e-06,
                     2.1650574088090112e-06, -1.57362787373488e-06,  -8.231780096339685e-08,
                     2.2568101010951332e-07, -2.885034661052046e-09, -2.7996705369570488e-08,
                     2.036245799423304e-11,  1.915617861951748e-09}),
             1) /
         fma(a, 2, 1);
}

MG_INLINE Doubles erfc(Doubles x) {
  const Doubles a = at_most(abs(x), splat(28.0)), tail = times_gaussian(scaled_erfc(a), a, 1);
  return x < 0 ? 2 - tail : tail;
}

MG_INLINE Doubles erf(Doubles x) {
  const Doubles a = at_most(abs(x), splat(6.0));
  const Doubles near =
      fma(a,
          series(a * a, {0.12837916709551256, -0.37612638903183543, 0.11283791670945006,
                         -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692,
                         0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
                         -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10}),
          a);
  if (!any(a >= 1)) return with_sign_of(x, near);
  return with_sign_of(x, a >= 1 ? 1 - times_gaussian(scaled_erfc(a), a, 1) : near);
}

// Goes through the normal distribution's tail, since 1 + erf(x) cancels for negative x.
MG_INLINE Doubles gelu(Doubles x) {
  const Doubles a = at_most(abs(x), splat(40.0));
  return at_least(x, splat(-0.0)) -
         times_gaussian(scaled_erfc(a * 0.7071067811865476) * (a * 0.5), a, 0.5);
}

MG_INLINE Doubles gelu_derivative(Doubles x) {
  const Doubles a = at_most(abs(x), splat(40.0));
  const Doubles excess =
      times_gaussian(a * 0.3989422804014327 - scaled_erfc(a * 0.7071067811865476) * 0.5, a, 0.5);
  return x < 0 ? -excess : 1 + excess;
}

}  // namespace mg::cpu::MG_ISA
