// Arithmetic, rounding, casts and the parts of complex numbers.
#include <cmath>

#include "metal/translator.h"

namespace mg::metal {
namespace {

// Integer division in integers (B39), by a divisor that cannot fault or overflow.
struct Division {
  Division(const Tensor& a, const Tensor& b)
      : divisor(where(is_signed(b.dtype) ? equal(b, 0) | equal(b, -1) : equal(b, 0), 1, b)),
        quotient(a / divisor),
        rest(a - quotient * divisor) {}

  // Whether truncation (B37) went above the floor.
  Tensor is_above_floor() const { return not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0)); }

  Tensor divisor, quotient, rest;
};

// Whether an input is a constant that is this zero, sign included.
bool is_zero(const Site& site, size_t input, double zero) {
  const ConstantPtr value = constant_of(site.source, site.node.inputs[input]);
  if (!value || !is_float(site.dtype()) || value->type().size() > 1) return false;
  const double number = element_value(value->bytes().get(), site.dtype());
  return number == 0 && std::signbit(number) == std::signbit(zero);
}

// x + 0. MPSGraph drops that addition, and would leave -0 as it is (B148).
Tensor plus_zero(const Tensor& x) { return where(equal(x, 0), 0, x); }

}  // namespace

Outputs translate_add(const Site& site) {
  if (is_zero(site, 0, 0.0)) return plus_zero(site[1]);
  return is_zero(site, 1, 0.0) ? plus_zero(site[0]) : site[0] + site[1];
}

Outputs translate_subtract(const Site& site) {
  return is_zero(site, 1, -0.0) ? plus_zero(site[0]) : site[0] - site[1];
}

Outputs translate_multiply(const Site& site) { return site[0] * site[1]; }

Outputs translate_divide(const Site& site) { return site[0] / site[1]; }

Outputs translate_maximum(const Site& site) { return maximum(site[0], site[1]); }

Outputs translate_minimum(const Site& site) { return minimum(site[0], site[1]); }

Outputs translate_negative(const Site& site) { return negative(site[0]); }

Outputs translate_abs(const Site& site) { return absolute(site[0]); }

Outputs translate_sign(const Site& site) {
  const Tensor& x = site[0];
  if (is_unsigned(x.dtype)) return not_equal(x, 0);
  if (is_signed(x.dtype)) return cast(0 < x, x.dtype) - cast(x < 0, x.dtype);  // B133
  const Tensor result = x.with([site.graph signWithTensor:x.raw name:nil]);
  return site.target.fast_math ? result : where(is_nan(x), x, result);  // B36
}

Outputs translate_floor_divide(const Site& site) {
  const Tensor &a = site[0], &b = site[1];
  const Division division(a, b);
  if (is_unsigned(a.dtype)) return where(equal(b, 0), 0, division.quotient);
  const Tensor floored = division.quotient - cast(division.is_above_floor(), a.dtype);
  return where(equal(b, 0), 0, where(equal(b, -1), 0 - a, floored));
}

// MPSGraph's floorModulo loses precision (B39).
Outputs translate_remainder(const Site& site) {
  const Division division(site[0], site[1]);
  if (is_unsigned(site.dtype())) return division.rest;
  return where(division.is_above_floor(), division.rest + division.divisor, division.rest);
}

// The sign of MPSGraph's modulo is not stated (B38), so it sees magnitudes only.
Outputs translate_fmod(const Site& site) {
  if (is_integer(site.dtype())) return Division(site[0], site[1]).rest;
  const Tensor a = absolute(site[0]), b = absolute(site[1]);
  const Tensor rest = site.output([site.graph moduloWithPrimaryTensor:a.raw
                                                      secondaryTensor:b.raw
                                                                 name:nil]);
  const Tensor magnitude = where(is_infinite(a) | equal(b, 0), NAN, where(a < b, a, rest));
  return where(sign_bit(site[0]), negative(magnitude), magnitude);
}

Outputs translate_power(const Site& site) {
  return site.output([site.graph powerWithPrimaryTensor:site[0].raw
                                        secondaryTensor:site[1].raw
                                                   name:nil]);
}

Outputs translate_square(const Site& site) {
  return site.output([site.graph squareWithTensor:site[0].raw name:nil]);
}

Outputs translate_reciprocal(const Site& site) {
  return site.output([site.graph reciprocalWithTensor:site[0].raw name:nil]);
}

Outputs translate_floor(const Site& site) { return round_down(site[0]); }

Outputs translate_ceil(const Site& site) {
  return site.output([site.graph ceilWithTensor:site[0].raw name:nil]);
}

Outputs translate_trunc(const Site& site) {
  return site.output([site.graph truncateWithTensor:site[0].raw name:nil]);
}

// `round` would take halves away from zero (B40).
Outputs translate_rint(const Site& site) {
  return site.output([site.graph rintWithTensor:site[0].raw name:nil]);
}

Outputs translate_cast(const Site& site) { return cast(site[0], site.dtype()); }

Outputs translate_bitcast(const Site& site) { return bitcast(site[0], site.dtype()); }

Outputs translate_real(const Site& site) { return real_part(site[0]); }

Outputs translate_imag(const Site& site) { return imaginary_part(site[0]); }

Outputs translate_conjugate(const Site& site) {
  return complex_from(real_part(site[0]), negative(imaginary_part(site[0])));  // B136
}

Outputs translate_complex(const Site& site) { return complex_from(site[0], site[1]); }

}  // namespace mg::metal
