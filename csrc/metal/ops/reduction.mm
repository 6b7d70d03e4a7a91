// Sums, means, extremes and their positions.
#include <algorithm>

#include "metal/translator.h"

namespace mg::metal {
namespace {

using Raw = MPSGraphTensor*;
using Axes = NSArray<NSNumber*>*;
using Reducer = Raw (*)(MPSGraph*, Raw, Axes);

constexpr size_t kLargestSafeRank = 4;  // B8

Tensor reduce_as_is(const Tensor& x, const Ints& axes, Reducer reducer) {
  Shape shape = x.shape;
  for (int64_t axis : axes) shape[axis] = 1;  // the axes stay (B50)
  return x.with(reducer(x.graph, x.raw, numbers(axes)), shape);
}

// Merges neighbouring axes, and moves them if they are still too many. The result's elements are
// in order, whatever its shape.
Tensor reduce(const Tensor& x, const Ints& axes, Reducer reducer) {
  Shape merged;
  Ints kept, reduced;
  bool was_reduced = false;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1) continue;
    const bool is_reduced = std::find(axes.begin(), axes.end(), axis) != axes.end();
    if (merged.empty() || is_reduced != was_reduced) {
      (is_reduced ? reduced : kept).push_back(merged.size());
      merged.push_back(1);
    }
    merged.back() *= x.shape[axis];
    was_reduced = is_reduced;
  }
  if (reduced.empty()) return reduce_as_is(reshape(x, {x.size(), 1}), {1}, reducer);
  if (merged.size() <= kLargestSafeRank) return reduce_as_is(reshape(x, merged), reduced, reducer);

  int64_t rows = 1;
  for (int64_t axis : kept) rows *= merged[axis];
  kept.insert(kept.end(), reduced.begin(), reduced.end());
  const Tensor moved = transpose(reshape(x, merged), kept);
  return reduce_as_is(reshape(moved, {rows, x.size() / rows}), {1}, reducer);
}

// The plain forms skip NaN (B34), and the others are fatal for integers (B16).
Reducer extreme_reducer(DType dtype, bool is_maximum) {
  // clang-format off
  const Reducer any = [](MPSGraph* g, Raw x, Axes a) {
    return [g reductionOrWithTensor:x axes:a name:nil]; };
  const Reducer all = [](MPSGraph* g, Raw x, Axes a) {
    return [g reductionAndWithTensor:x axes:a name:nil]; };
  const Reducer largest = [](MPSGraph* g, Raw x, Axes a) {
    return [g reductionMaximumWithTensor:x axes:a name:nil]; };
  const Reducer smallest = [](MPSGraph* g, Raw x, Axes a) {
    return [g reductionMinimumWithTensor:x axes:a name:nil]; };
  const Reducer largest_or_nan = [](MPSGraph* g, Raw x, Axes a) {
    return [g reductionMaximumPropagateNaNWithTensor:x axes:a name:nil]; };
  const Reducer smallest_or_nan = [](MPSGraph* g, Raw x, Axes a) {
    return [g reductionMinimumPropagateNaNWithTensor:x axes:a name:nil]; };
  // clang-format on
  if (dtype == DType::Bool) return is_maximum ? any : all;
  if (is_float(dtype)) return is_maximum ? largest_or_nan : smallest_or_nan;
  return is_maximum ? largest : smallest;
}

Tensor extreme(const Tensor& x, const Ints& axes, bool is_maximum) {
  return from_ordered(reduce(ordered(x), axes, extreme_reducer(x.dtype, is_maximum)), x.dtype);
}

// Of the middle axis of three. It skips NaN, and gives -1 if it finds nothing (B35).
Tensor native_position(const Tensor& x, bool is_maximum) {
  Raw raw = is_maximum ? [x.graph reductionArgMaximumWithTensor:x.raw axis:1 name:nil]
                       : [x.graph reductionArgMinimumWithTensor:x.raw axis:1 name:nil];
  return maximum(x.with(raw, {x.shape[0], 1, x.shape[2]}, DType::Int32), 0);
}

Tensor position_of_extreme(const Site& site, bool is_maximum) {
  const Tensor x = ordered(around(site[0], site.attrs.integer("axis")));
  const Tensor position = native_position(x, is_maximum);
  if (!is_float(x.dtype) || site.target.fast_math) return position;
  const Tensor nans = cast(is_nan(x), DType::Int32);
  const Tensor has_nan = 0 < reduce_as_is(nans, {1}, extreme_reducer(DType::Int32, true));
  return where(has_nan, native_position(nans, true), position);
}

}  // namespace

Outputs translate_sum(const Site& site) {
  return reduce(widened(site[0]), site.attrs.ints("axes"), [](MPSGraph* g, Raw x, Axes axes) {
    return [g reductionSumWithTensor:x axes:axes name:nil];
  });
}

Outputs translate_prod(const Site& site) {
  return reduce(widened(site[0]), site.attrs.ints("axes"), [](MPSGraph* g, Raw x, Axes axes) {
    return [g reductionProductWithTensor:x axes:axes name:nil];
  });
}

Outputs translate_mean(const Site& site) {
  return reduce(widened(site[0]), site.attrs.ints("axes"), [](MPSGraph* g, Raw x, Axes axes) {
    return [g meanOfTensor:x axes:axes name:nil];
  });
}

Outputs translate_var(const Site& site) {
  const Tensor result =
      reduce(widened(site[0]), site.attrs.ints("axes"), [](MPSGraph* g, Raw x, Axes axes) {
        // The second mean takes out the rounding of the first.
        Raw rough = [g meanOfTensor:x axes:axes name:nil];
        Raw centred = [g subtractionWithPrimaryTensor:x secondaryTensor:rough name:nil];
        Raw rest = [g meanOfTensor:centred axes:axes name:nil];
        return [g varianceOfTensor:centred meanTensor:rest axes:axes name:nil];
      });
  const double count = site[0].size() / result.size();  // which MPSGraph divides by (B50)
  return result * (count / std::max(count - site.attrs.real("ddof"), 0.0));
}

Outputs translate_max(const Site& site) { return extreme(site[0], site.attrs.ints("axes"), true); }

Outputs translate_min(const Site& site) { return extreme(site[0], site.attrs.ints("axes"), false); }

Outputs translate_argmax(const Site& site) { return position_of_extreme(site, true); }

Outputs translate_argmin(const Site& site) { return position_of_extreme(site, false); }

}  // namespace mg::metal
