// Stable sorts, and the largest few.
#include "metal/ops/sorting.h"

#include "metal/translator.h"

namespace mg::metal {
namespace {

constexpr double kTwoTo32 = 4294967296.0;

// Integers in the order of these floats, with both zeros equal and NaN last.
Tensor float_keys(const Tensor& x) {
  constexpr double kInfinityBits = 0x7f800000;
  const Tensor bits = bitcast(x, DType::Int32);
  const Tensor magnitude = bits & INT32_MAX;
  return where(kInfinityBits < magnitude, INT32_MAX, where(bits < 0, 0 - magnitude, magnitude));
}

// Int32 in the same order as x, whose elements have at most 32 bits.
Tensor keys_of(const Tensor& x) {
  if (is_float(x.dtype)) return float_keys(widened(x));
  return x.dtype == DType::UInt32 ? cast(widened(x) + INT32_MIN, DType::Int32) : widened(x);
}

// MPSGraph promises no order for ties (B54), so each 32-bit key carries its index below it.
Tensor order_of_keys(const Tensor& keys) {
  const Tensor place = cast(coordinates(keys.graph, keys.shape, 1), DType::Int64);
  const Tensor unique = cast(keys, DType::Int64) * kTwoTo32 + place;
  const Tensor sorted = unique.with([keys.graph sortWithTensor:unique.raw axis:1 name:nil]);
  return cast(sorted & INT32_MAX, DType::Int32);
}

}  // namespace

Tensor stable_order(const Tensor& x) {
  if (itemsize(x.dtype) < 8) return order_of_keys(keys_of(x));

  // By the low half, then by the high half.
  const Tensor wide = ordered(x);
  const Tensor low = wide & (kTwoTo32 - 1);
  const Tensor first = order_of_keys(low + INT32_MIN);
  return gather_along(first, order_of_keys(gather_along(high_word(wide), first, 1)), 1);
}

Outputs translate_sort(const Site& site) {
  const Tensor x = around(site[0], site.attrs.integer("axis"));
  const Tensor order = stable_order(x);
  return {gather_along(x, order, 1), order};
}

// MPSGraph breaks ties as it likes (B54), so its first pass only finds the least key that is
// wanted. The second takes what lies above that, and then the earliest of its ties.
Outputs translate_top_k(const Site& site) {
  const int64_t k = site.attrs.integer("k");
  const Tensor x = around(site[0], site.attrs.integer("axis"));
  const auto largest = [&](const Tensor& scores, size_t output) {
    MPSGraphTensor* raw = [site.graph topKWithSourceTensor:scores.raw axis:1 k:k name:nil][output];
    return scores.with(raw, {x.shape[0], k, x.shape[2]});
  };
  const Tensor keys = keys_of(x), place = coordinates(site.graph, x.shape, 1);
  const Tensor least = slice(largest(keys, 0), 1, k - 1, 1);
  const Tensor chosen = largest(
      where(least < keys, x.shape[1] - place, where(equal(keys, least), 0 - place, -x.shape[1])),
      1);
  const Tensor order = gather_along(chosen, order_of_keys(~gather_along(keys, chosen, 1)), 1);
  return {gather_along(x, order, 1), order};
}

}  // namespace mg::metal
