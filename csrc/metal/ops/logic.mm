// Comparisons, tests of floats, and operations on bits.
#include "metal/translator.h"

namespace mg::metal {
namespace {

Tensor shift_left(const Tensor& x, Term count) {
  const Binary op = [](MPSGraph* g, MPSGraphTensor* a, MPSGraphTensor* b) {
    return [g bitwiseLeftShiftWithPrimaryTensor:a secondaryTensor:b name:nil];
  };
  return combine(op, x, count);
}

// MPSGraph does not say what a count outside the width does.
Tensor shift(Tensor (*move)(const Tensor&, Term), const Tensor& x, const Tensor& count) {
  const Tensor is_inside = (0 <= count) & (count < 8.0 * itemsize(x.dtype));
  return where(is_inside, move(x, where(is_inside, count, 0)), 0);
}

}  // namespace

Outputs translate_equal(const Site& site) { return equal(site[0], site[1]); }

Outputs translate_not_equal(const Site& site) { return not_equal(site[0], site[1]); }

Outputs translate_less(const Site& site) { return site[0] < site[1]; }

Outputs translate_less_equal(const Site& site) { return site[0] <= site[1]; }

Outputs translate_isnan(const Site& site) { return is_nan(site[0]); }

Outputs translate_isinf(const Site& site) { return is_infinite(site[0]); }

Outputs translate_isfinite(const Site& site) {
  return site.output([site.graph isFiniteWithTensor:site[0].raw name:nil]);
}

Outputs translate_signbit(const Site& site) { return sign_bit(site[0]); }

Outputs translate_where(const Site& site) { return where(site[0], site[1], site[2]); }

Outputs translate_bitwise_and(const Site& site) { return site[0] & site[1]; }

Outputs translate_bitwise_or(const Site& site) { return site[0] | site[1]; }

Outputs translate_bitwise_xor(const Site& site) { return site[0] ^ site[1]; }

Outputs translate_invert(const Site& site) { return ~site[0]; }

Outputs translate_left_shift(const Site& site) { return shift(shift_left, site[0], site[1]); }

Outputs translate_right_shift(const Site& site) {
  const Tensor& x = site[0];
  if (is_unsigned(x.dtype)) return shift(shift_right, x, site[1]);
  const Tensor sign_mask = 0 - cast(x < 0, x.dtype);
  return shift(shift_right, x ^ sign_mask, site[1]) ^ sign_mask;
}

Outputs translate_population_count(const Site& site) {
  return site.output([site.graph bitwisePopulationCountWithTensor:site[0].raw name:nil]);
}

}  // namespace mg::metal
