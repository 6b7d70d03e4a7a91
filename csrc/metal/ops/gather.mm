// Gathers and scatters.
#include "metal/ops/gather.h"

#include "metal/ops/sorting.h"
#include "metal/translator.h"

namespace mg::metal {
namespace {

using Merge = Tensor (*)(Term, Term);

// For types whose collisions MPSGraph cannot combine (B18): sorts the updates by index, merges
// each run by doubling, and stores the last of each run.
Tensor scatter_sorted(const Tensor& x, const Tensor& indices, const Tensor& updates, Merge merge) {
  const int64_t count = indices.shape[1];
  const Tensor order = stable_order(indices);
  const Tensor keys = gather_along(indices, order, 1);
  const Tensor place = coordinates(x.graph, keys.shape, 1);
  Tensor totals = gather_along(updates, order, 1);
  for (int64_t distance = 1; distance < count; distance *= 2) {
    const Tensor earlier = maximum(place - distance, 0);
    const Tensor is_same_run = (distance <= place) & equal(gather_along(keys, earlier, 1), keys);
    totals = where(is_same_run, merge(totals, gather_along(totals, earlier, 1)), totals);
  }
  const Tensor next_keys = gather_along(keys, minimum(place + 1, count - 1), 1);
  const Tensor is_last = equal(place, count - 1) | not_equal(next_keys, keys);
  return scatter_middle(x, where(is_last, keys, x.shape[1]),
                        merge(gather_along(x, keys, 1), totals), MPSGraphScatterModeSet);
}

Tensor scatter_extreme(const Site& site, const Tensor& x, const Tensor& indices,
                       const Tensor& updates, bool is_maximum) {
  const bool is_native =
      is_float(x.dtype) || (x.dtype == DType::Int32 && site.macos >= MacOS::From15);
  if (!is_native) return scatter_sorted(x, indices, updates, is_maximum ? maximum : minimum);
  const Tensor result = scatter_middle(
      x, indices, updates, is_maximum ? MPSGraphScatterModeMax : MPSGraphScatterModeMin);
  if (!is_float(x.dtype)) return result;
  const Tensor top_grades = scatter_middle(grades(x, is_maximum), indices,
                                           grades(updates, is_maximum), MPSGraphScatterModeMax);
  return regraded(result, top_grades, is_maximum);
}

}  // namespace

Tensor scatter_middle(const Tensor& x, const Tensor& indices, const Tensor& updates,
                      MPSGraphScatterMode mode) {
  const auto scatter = [&](const Tensor& data, const Tensor& values) {
    return data.with([x.graph scatterAlongAxis:1
                                withDataTensor:data.raw  // the form with data (B53)
                                 updatesTensor:values.raw
                                 indicesTensor:indices.raw
                                          mode:mode
                                          name:nil]);
  };
  if (mode != MPSGraphScatterModeSet || !is_integer(x.dtype)) return scatter(x, updates);
  // Stored integers have been rounded to float32 (pytorch/pytorch#123024), so only the updates'
  // positions are stored.
  const Tensor positions = coordinates(x.graph, updates.shape, 1);
  const Tensor winners = scatter(broadcast(number(positions, -1), x.shape), positions);
  return where(winners < 0, x, gather_along(updates, maximum(winners, 0), 1));
}

Outputs translate_take(const Site& site) {
  const Tensor x = around(site[0], site.attrs.integer("axis"));
  const Tensor indices = cast(reshape(site[1], {site[1].size()}), DType::Int32);
  MPSGraphTensor* raw = [site.graph gatherWithUpdatesTensor:x.raw
                                              indicesTensor:indices.raw
                                                       axis:1
                                            batchDimensions:0
                                                       name:nil];
  return x.with(raw, {x.shape[0], indices.size(), x.shape[2]});
}

Outputs translate_take_along_axis(const Site& site) {
  const int64_t axis = site.attrs.integer("axis");
  return gather_along(around(site[0], axis), around(site[1], axis), 1);
}

Outputs translate_scatter_along_axis(const Site& site) {
  const int64_t axis = site.attrs.integer("axis");
  const std::string& how = site.attrs.text("combine");
  const Tensor indices = cast(around(site[1], axis), DType::Int32);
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
