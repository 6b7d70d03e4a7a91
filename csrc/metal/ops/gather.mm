// Gathers and scatters.
#include "metal/ops/gather.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "metal/ops/sorting.h"
#include "metal/translator.h"

namespace mg::metal {
namespace {

// This many updates may always meet at one element.
constexpr int64_t kShortScatter = 1024;

// Stored integers are rounded as gathered ones are (B121). Of colliding updates, two words stored
// apart might come from different ones, so there only the updates' positions are stored.
Tensor store(const Tensor& x, const Tensor& indices, const Tensor& updates) {
  if (is_float(x.dtype)) return native_scatter(x, indices, updates, MPSGraphScatterModeSet);
  if (x.dtype == DType::Int32) {
    const Tensor stored =
        store(bitcast(x, DType::Float32), indices, bitcast(updates, DType::Float32));
    return bitcast(stored, x.dtype);
  }
  const Tensor positions = coordinates(x.graph, updates.shape, 1);
  const Tensor winners = store(broadcast(number(positions, -1), x.shape), indices, positions);
  return where(winners < 0, x, gather_along(updates, maximum(winners, 0), 1));
}

// What leaves any element as it is.
double neutral_element(MPSGraphScatterMode mode, DType dtype) {
  if (mode == MPSGraphScatterModeAdd) return -0.0;
  if (mode == MPSGraphScatterModeMul) return 1;
  if (mode == MPSGraphScatterModeMax) return is_float(dtype) ? -double(INFINITY) : INT32_MIN;
  return is_float(dtype) ? double(INFINITY) : INT32_MAX;
}

// The updates, combined in `count` slots of their own.
Tensor partial_results(const Tensor& slots, int64_t count, const Tensor& updates,
                       MPSGraphScatterMode mode) {
  const Tensor neutral = number(updates, neutral_element(mode, updates.dtype));
  return native_scatter(broadcast(neutral, {updates.shape[0], count, updates.shape[2]}), slots,
                        updates, mode);
}

// Each run of 2^run_bits updates gets a table of its own, and the tables are then the updates.
Tensor scatter_by_tables(const Tensor& x, const Tensor& indices, const Tensor& updates,
                         MPSGraphScatterMode mode, int run_bits) {
  const int64_t count = updates.shape[1], extent = x.shape[1];
  const int64_t tables = ((count - 1) >> run_bits) + 1;
  const Tensor table = shift_right(coordinates(x.graph, {1, count, 1}, 1), run_bits);
  const Tensor owners = reshape(coordinates(x.graph, {tables, extent}, 1), {1, tables * extent, 1});
  return scatter_middle(
      x, owners, partial_results(table * extent + indices, tables * extent, updates, mode), mode);
}

// For an axis too long to have many tables. In sorted order neither the index nor the number of
// the run ever falls, so their sum is a slot that no other pair has.
Tensor scatter_by_runs(const Tensor& x, const Tensor& indices, const Tensor& updates,
                       MPSGraphScatterMode mode) {
  const int64_t count = updates.shape[1], extent = x.shape[1];
  const int run_bits = std::bit_width(static_cast<uint64_t>(count)) / 2;
  const int64_t slot_count = extent + ((count - 1) >> run_bits);
  const Tensor runs = shift_right(coordinates(x.graph, indices.shape, 1), run_bits);
  const Tensor slots = indices + store(indices, order_of_indices(indices), runs);
  const Shape all_slots = {indices.shape[0], slot_count, indices.shape[2]};
  const Tensor anywhere = minimum(coordinates(x.graph, all_slots, 1), extent - 1);
  return native_scatter(x, store(anywhere, slots, indices),
                        partial_results(slots, slot_count, updates, mode), mode);
}

// As int32 of three axes. Those of a long scatter are not repeated, since they may be sorted.
Tensor scatter_indices(const Site& site, int64_t axis) {
  const Tensor indices = cast(around(site[1], axis), DType::Int32);
  if (indices.shape[1] <= kShortScatter || !site.producer(1).is("broadcast_to")) return indices;
  Shape given = site.source.type(site.producer(1).inputs[0]).shape;
  given.insert(given.begin(), site[1].rank() - given.size(), 1);
  const bool has_outer = element_count(Shape(given.begin(), given.begin() + axis)) > 1;
  const bool has_inner = element_count(Shape(given.begin() + axis + 1, given.end())) > 1;
  const Tensor rows = has_outer ? indices : slice(indices, 0, 0, 1);
  return has_inner ? rows : slice(rows, 2, 0, 1);
}

using Merge = Tensor (*)(Term, Term);

// For types whose collisions MPSGraph cannot combine (B18): sorts the updates by index, merges
// each run by doubling, and stores the last of each run.
Tensor scatter_sorted(const Tensor& x, const Tensor& indices, const Tensor& updates, Merge merge) {
  const int64_t count = indices.shape[1];
  const Tensor distinct_order = order_of_indices(indices);
  const Tensor order = broadcast(distinct_order, updates.shape);
  const Tensor keys = broadcast(gather_along(indices, distinct_order, 1), updates.shape);
  const Tensor place = coordinates(x.graph, keys.shape, 1);
  Tensor totals = gather_along(updates, order, 1);
  for (int64_t distance = 1; distance < count; distance *= 2) {
    const Tensor earlier = maximum(place - distance, 0);
    const Tensor is_same_run = (distance <= place) & equal(gather_along(keys, earlier, 1), keys);
    totals = where(is_same_run, merge(totals, gather_along(totals, earlier, 1)), totals);
  }
  const Tensor next_keys = gather_along(keys, minimum(place + 1, count - 1), 1);
  const Tensor is_last = equal(place, count - 1) | not_equal(next_keys, keys);
  return store(x, where(is_last, keys, x.shape[1]), merge(gather_along(x, keys, 1), totals));
}

Tensor scatter_extreme(const Site& site, const Tensor& x, const Tensor& indices,
                       const Tensor& updates, bool is_maximum) {
  const bool is_native =
      is_float(x.dtype) || (x.dtype == DType::Int32 && site.target.macos >= MacOS::From15);
  if (!is_native) return scatter_sorted(x, indices, updates, is_maximum ? maximum : minimum);
  const Tensor result = scatter_middle(
      x, indices, updates, is_maximum ? MPSGraphScatterModeMax : MPSGraphScatterModeMin);
  if (!is_float(x.dtype) || site.target.fast_math) return result;
  const Tensor top_grades = scatter_middle(grades(x, is_maximum), indices,
                                           grades(updates, is_maximum), MPSGraphScatterModeMax);
  return regraded(result, top_grades, is_maximum);
}

}  // namespace

Tensor native_scatter(const Tensor& x, const Tensor& indices, const Tensor& updates,
                      MPSGraphScatterMode mode) {
  return x.with([x.graph scatterAlongAxis:1
                           withDataTensor:x.raw  // the form with data (B53)
                            updatesTensor:updates.raw
                            indicesTensor:broadcast(indices, updates.shape).raw
                                     mode:mode
                                     name:nil]);
}

// Updates that meet at one element queue for it, and too many fail the run (B127). A float sum also
// drifts as it grows. So a long scatter first combines its updates a few at a time.
Tensor scatter_middle(const Tensor& x, const Tensor& indices, const Tensor& updates,
                      MPSGraphScatterMode mode) {
  if (mode == MPSGraphScatterModeSet) return store(x, indices, updates);
  constexpr int64_t kLongestExactScatter = 65536, kLongestTable = 1024;
  const int64_t extent = x.shape[1];
  // A run has at least 4 updates for each element of its table.
  const int run_bits = 2 + std::bit_width(std::clamp<uint64_t>(extent, 64, kLongestTable) - 1);
  const bool drifts = mode == MPSGraphScatterModeAdd && is_float(x.dtype);
  const bool is_short = updates.shape[1] <= (drifts ? 4 << run_bits : kLongestExactScatter);
  if (is_short) return native_scatter(x, indices, updates, mode);
  return extent <= kLongestTable ? scatter_by_tables(x, indices, updates, mode, run_bits)
                                 : scatter_by_runs(x, indices, updates, mode);
}

Outputs translate_take(const Site& site) {
  const Tensor indices = cast(reshape(site[1], {site[1].size()}), DType::Int32);
  return gather_exactly(around(site[0], site.attrs.integer("axis")), [&](const Tensor& x) {
    MPSGraphTensor* raw = [site.graph gatherWithUpdatesTensor:x.raw
                                                indicesTensor:indices.raw
                                                         axis:1
                                              batchDimensions:0
                                                         name:nil];
    return x.with(raw, {x.shape[0], indices.size(), x.shape[2]});
  });
}

Outputs translate_take_along_axis(const Site& site) {
  const int64_t axis = site.attrs.integer("axis");
  return gather_along(around(site[0], axis), around(site[1], axis), 1);
}

Outputs translate_scatter_along_axis(const Site& site) {
  const int64_t axis = site.attrs.integer("axis");
  const std::string& how = site.attrs.text("combine");
  const Tensor indices = scatter_indices(site, axis);
  if (how == "maximum" || how == "minimum") {
    return from_ordered(scatter_extreme(site, ordered(around(site[0], axis)), indices,
                                        ordered(around(site[2], axis)), how == "maximum"),
                        site.dtype());
  }
  const Tensor x = widened(around(site[0], axis)), updates = widened(around(site[2], axis));
  if (how == "set") return scatter_middle(x, indices, updates, MPSGraphScatterModeSet);
  if (x.dtype == DType::Int64) {  // Metal has no such atomic ops on 64 bits
    return scatter_sorted(x, indices, updates, how == "add" ? Merge{operator+} : Merge{operator*});
  }
  return scatter_middle(x, indices, updates,
                        how == "add" ? MPSGraphScatterModeAdd : MPSGraphScatterModeMul);
}

}  // namespace mg::metal
