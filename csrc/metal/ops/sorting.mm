// Stable sorts, and the largest few. MPSGraph sorts only float32, along the last axis (B131).
#include "metal/ops/sorting.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "metal/translator.h"

namespace mg::metal {
namespace {

// As int32, the bits of the positive normal floats, which have the same order.
constexpr int64_t kSmallestNormalBits = 0x00800000, kInfinityBits = 0x7f800000;
constexpr int64_t kKeyCount = kInfinityBits - kSmallestNormalBits;

// (outer, axis, inner) as (outer * inner, axis), and back.
Tensor as_lines(const Tensor& x) {
  const Shape lines = {x.shape[0] * x.shape[2], x.shape[1]};
  return reshape(x.shape[2] == 1 ? x : transpose(x, {0, 2, 1}), lines);
}

Tensor from_lines(const Tensor& lines, const Shape& like) {
  if (like[2] == 1) return reshape(lines, {like[0], lines.shape[1], 1});
  return transpose(reshape(lines, {like[0], like[2], lines.shape[1]}), {0, 2, 1});
}

// Of int32 lines below kKeyCount, and not negative. MPSGraph promises no order for ties (B54).
Tensor order_of_keys(const Tensor& keys) {
  const Tensor floats = bitcast(keys + kSmallestNormalBits, DType::Float32);
  return keys.with([keys.graph argSortWithTensor:floats.raw axis:1 name:nil]);
}

// A radix sort by bits `first` to `last` - 1 of int32 lines, which refines `order` if there is one.
// Each key carries its position below as many bits as fit, so that there are no ties.
Tensor order_by_bits(const Tensor& words, int first, int last, Tensor order = {}) {
  const int64_t length = words.shape[1];
  const int step = std::bit_width(static_cast<uint64_t>(kKeyCount / length)) - 1;
  if (step < 1) fail(ErrorKind::Value, "on Metal, an axis of ", length, " is too long to sort");
  const Tensor place = coordinates(words.graph, {1, length}, 1);
  for (int bit = first; bit < last; bit += step) {
    const Tensor digits = shift_right(words, bit) & ((1 << std::min(step, last - bit)) - 1);
    const Tensor keys = (order.raw ? gather_along(digits, order, 1) : digits) * length + place;
    order = order.raw ? gather_along(order, order_of_keys(keys), 1) : order_of_keys(keys);
  }
  return order;
}

// Int32 in the order of x, whose elements have at most 32 bits. Both zeros are equal, NaN is last.
Tensor keys_of(const Tensor& x) {
  if (x.dtype == DType::UInt32) return cast(x, DType::Int32) ^ INT32_MIN;
  if (!is_float(x.dtype)) return widened(x);
  const Tensor bits = bitcast(widened(x), DType::Int32);
  const Tensor magnitude = bits & INT32_MAX;
  return where(kInfinityBits < magnitude, INT32_MAX, where(bits < 0, 0 - magnitude, magnitude));
}

Tensor order_of_lines(const Tensor& x) {
  const int bits = 8 * itemsize(x.dtype);
  if (bits == 64) {
    const Tensor wide = ordered(x);
    return order_by_bits(high_word(wide) ^ INT32_MIN, 0, 32,
                         order_by_bits(cast(wide, DType::Int32), 0, 32));
  }
  if (bits < 32 && is_integer(x.dtype)) {
    return order_by_bits(widened(x) + (is_signed(x.dtype) ? 1 << (bits - 1) : 0), 0, bits);
  }
  constexpr int kBitsThatHalvesLack = 13;
  return order_by_bits(keys_of(x) ^ INT32_MIN, bits < 32 ? kBitsThatHalvesLack : 0, 32);
}

// One pass, for lines that float32 holds. Where MPSGraph puts NaN is not known, so each is sorted
// as an infinity, and as many of the last elements become NaN again.
Tensor sorted_values(const Site& site, const Tensor& lines) {
  const auto sort = [&](const Tensor& x) {
    return x.with([site.graph sortWithTensor:x.raw axis:1 name:nil]);
  };
  const Tensor x = cast(lines, DType::Float32);
  if (!is_float(lines.dtype)) return sort(x);
  const Tensor is_missing = is_nan(x);
  MPSGraphTensor* sum = [site.graph reductionSumWithTensor:widened(is_missing).raw axis:1 name:nil];
  const Tensor numbers = x.shape[1] - x.with(sum, {x.shape[0], 1}, DType::Int32);
  return where(coordinates(site.graph, {1, x.shape[1]}, 1) < numbers,
               sort(where(is_missing, INFINITY, x)), NAN);
}

}  // namespace

Tensor stable_order(const Tensor& x) { return from_lines(order_of_lines(as_lines(x)), x.shape); }

Tensor order_of_indices(const Tensor& indices) {
  return from_lines(order_of_keys(as_lines(indices)), indices.shape);
}

Outputs translate_sort(const Site& site) {
  const Tensor x = around(site[0], site.attrs.integer("axis"));
  if (!site.is_used(1) && (is_float(x.dtype) || itemsize(x.dtype) < 4)) {
    return from_lines(sorted_values(site, as_lines(x)), x.shape);
  }
  const Tensor order = stable_order(x);
  return {gather_along(x, order, 1), order};
}

// MPSGraph breaks ties as it likes (B54), so its first pass only finds the least element that is
// wanted. The second takes what lies above that, and then the earliest of its ties.
Outputs translate_top_k(const Site& site) {
  const int64_t k = site.attrs.integer("k");
  const Tensor x = around(site[0], site.attrs.integer("axis")), lines = as_lines(x);
  const auto largest = [&](const Tensor& scores) {
    MPSGraphTensor* raw = [site.graph topKWithSourceTensor:scores.raw axis:1 k:k name:nil][1];
    return scores.with(raw, {lines.shape[0], k}, DType::Int32);
  };
  const Tensor values = cast(lines, DType::Float32), is_missing = is_nan(values);
  const Tensor keys = where(is_missing, INFINITY, values);
  const Tensor least = gather_along(keys, slice(largest(keys), 1, k - 1, 1), 1);
  const Tensor is_above = (least < keys) | is_missing;
  const int64_t length = lines.shape[1];
  const Tensor place = cast(coordinates(site.graph, {1, length}, 1), DType::Float32);
  const Tensor chosen =
      largest(where(is_above, length - place, where(equal(keys, least), 0 - place, -length)));
  const Tensor ranks = order_of_lines(~keys_of(gather_along(lines, chosen, 1)));
  const Tensor order = from_lines(gather_along(chosen, ranks, 1), x.shape);
  return {gather_along(x, order, 1), order};
}

}  // namespace mg::metal
