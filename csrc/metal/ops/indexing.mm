// Strided slices, read and written.
#include <cstdlib>

#include "metal/ops/gather.h"
#include "metal/translator.h"

namespace mg::metal {
namespace {

// A slice with its negative steps turned round, so that no mask is needed (B21, B30, B63).
struct ForwardSlice {
  ForwardSlice(const Attrs& attrs, const Shape& counts)
      : starts(attrs.ints("starts")), steps(attrs.ints("steps")) {
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      if (counts[axis] == 1) steps[axis] = 1;
      const int64_t span = (counts[axis] - 1) * std::abs(steps[axis]);
      if (steps[axis] < 0) {
        starts[axis] -= span;
        steps[axis] = -steps[axis];
        reversed.push_back(axis);
      }
      ends.push_back(starts[axis] + span + 1);
    }
  }

  Ints starts, steps, ends, reversed;
};

Tensor strided(const Tensor& x, const Ints& starts, const Ints& ends, const Ints& steps,
               const Shape& counts) {
  if (counts == x.shape) return x;
  return x.with([x.graph sliceTensor:x.raw
                              starts:numbers(starts)
                                ends:numbers(ends)
                             strides:numbers(steps)
                                name:nil],
                counts);
}

// Replaces a slice one axis at a time. The depth is at most the rank.
Tensor splice(const Tensor& x, const Tensor& update, const ForwardSlice& range, int64_t axis) {
  if (x.shape == update.shape) return update;
  const int64_t start = range.starts[axis], end = range.ends[axis], step = range.steps[axis];
  Ints starts(x.rank(), 0), ends = x.shape, steps(x.rank(), 1), counts = x.shape;
  starts[axis] = start, ends[axis] = end, steps[axis] = step, counts[axis] = update.shape[axis];
  const Tensor middle = splice(strided(x, starts, ends, steps, counts), update, range, axis + 1);
  if (step > 1) {
    const Tensor rows = around(widened(middle), axis);
    const Tensor indices = coordinates(x.graph, rows.shape, 1) * step + start;
    const Tensor all =
        scatter_middle(around(widened(x), axis), indices, rows, MPSGraphScatterModeSet);
    return cast(reshape(all, x.shape), x.dtype);
  }
  Tensors parts;  // none may be empty (B5)
  if (start > 0) parts.push_back(slice(x, axis, 0, start));
  parts.push_back(middle);
  if (end < x.shape[axis]) parts.push_back(slice(x, axis, end, x.shape[axis] - end));
  return concatenate(parts, axis);
}

}  // namespace

Outputs translate_slice(const Site& site) {
  const ForwardSlice range(site.attrs, site.shape());
  return reverse(strided(site[0], range.starts, range.ends, range.steps, site.shape()),
                 range.reversed);
}

Outputs translate_slice_update(const Site& site) {
  const Tensor& x = site[0];
  const ForwardSlice range(site.attrs, site[1].shape);
  const Tensor update = reverse(site[1], range.reversed);
  // When the update covers x, x must still be used: an unused feed is not safe (B71).
  constexpr bool kAlways = true;
  if (x.shape == update.shape)
    return where(literal(site.graph, {DType::Bool}, &kAlways), update, x);
  if (site.target.macos >= MacOS::From15) {
    if (@available(macOS 15.0, *)) {
      return x.with([site.graph sliceUpdateDataTensor:x.raw
                                         updateTensor:update.raw
                                               starts:numbers(range.starts)
                                                 ends:numbers(range.ends)
                                              strides:numbers(range.steps)
                                                 name:nil]);
    }
  }
  return splice(x, update, range, 0);
}

}  // namespace mg::metal
