// Strided slices: as Python writes them, and in the normal form that backends get (B21).
#include <algorithm>

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

struct Selection {
  Ints starts, steps;
  Shape shape;
};

// What slice.indices gives. None arrives as an extreme integer, which clamps to the same bound.
Selection python_window(const Shape& shape, const Attrs& attrs) {
  Selection window{Ints(shape.size(), 0), Ints(shape.size(), 1), shape};
  const Ints& axes = attrs.ints("axes");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i], extent = shape[axis], step = attrs.ints("steps")[i];
    const int64_t given_start = attrs.ints("starts")[i], given_stop = attrs.ints("stops")[i];
    if (!is_known(extent) || step == kDeferred || given_start == kDeferred ||
        given_stop == kDeferred) {
      window.shape[axis] = kUnknown;
      continue;
    }
    auto clamped = [&](int64_t bound) {
      const int64_t lowest = step > 0 ? 0 : -1;
      return std::clamp(bound < 0 ? bound + extent : bound, lowest, extent + lowest);
    };
    const int64_t start = clamped(given_start), stop = clamped(given_stop);
    const int64_t span = step > 0 ? stop - start : start - stop;
    window.shape[axis] = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
    window.starts[axis] = span > 0 ? start : 0;
    window.steps[axis] = window.shape[axis] > 1 ? step : 1;
  }
  return window;
}

Selection checked_python_window(Rule& r) {
  const size_t count = r.attrs.ints("axes").size();
  for (std::string_view attr : {"starts", "stops", "steps"}) {
    r.require(r.attrs.ints(attr).size() == count, "'", attr, "' needs one entry per axis");
  }
  for (int64_t step : r.attrs.ints("steps")) r.require(step != 0, "a slice step cannot be zero");
  if (count > r.rank()) r.refuse(ErrorKind::Index, "there are more indices than axes");
  r.axes(r.rank());
  return python_window(r.shape(), r.attrs);
}

Expr slice_of(Expr x, const Selection& w) {
  return apply("slice", Exprs{x}, {{"starts", w.starts}, {"steps", w.steps}, {"shape", w.shape}});
}

void index_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  r.set_shape(checked_python_window(r).shape);
}

void index_update_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kAnyDType));
  r.set_shape(r.shape());
  const Shape window = checked_python_window(r).shape;
  const TensorType both{r.dtype(), r.broadcast(window, r.shape(1))};
  r.require(both.is_compatible({r.dtype(), window}), "the value does not broadcast to ", window);
}

Exprs as_slice_update(Call& c) {
  const Selection window = python_window(c[0].shape(), c.attrs);
  return {slice_update(c[0], broadcast_to(c[1], window.shape), window.starts, window.steps)};
}

void select_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  const int64_t index = r.attrs.integer("index");
  Shape shape = r.shape();
  const size_t axis = r.axis(shape.size());
  if (index != kDeferred && is_known(shape[axis]) &&
      (index < -shape[axis] || index >= shape[axis])) {
    r.refuse(ErrorKind::Index,
             text("index ", index, " is out of range for axis ", axis, " of extent ", shape[axis]));
  }
  shape.erase(shape.begin() + axis);
  r.set_shape(shape);
}

Exprs select_as_slice(Call& c) {
  const int64_t axis = c.attrs.integer("axis"), index = c.attrs.integer("index");
  return {reshape(slice(c[0], axis, index < 0 ? index + c[0].extent(axis) : index, 1), c.shape())};
}

void check_window(Rule& r, const Shape& window) {
  const Ints &starts = r.attrs.ints("starts"), &steps = r.attrs.ints("steps");
  r.require(starts.size() == r.rank() && steps.size() == r.rank() && window.size() == r.rank(),
            "the slice needs one entry per axis");
  for (size_t axis = 0; axis < r.rank(); ++axis) {
    const int64_t extent = r.shape()[axis], start = starts[axis], step = steps[axis];
    if (window[axis] <= 0 || !is_known(extent) || start == kDeferred || step == kDeferred) continue;
    const double last = double(start) + double(step) * double(window[axis] - 1);
    r.require(step != 0 && std::abs(step) <= kMaxElements && start >= 0 && start < extent &&
                  last >= 0 && last < double(extent),
              "the slice leaves axis ", axis);
  }
}

void slice_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  r.set_shape(r.extents("shape"));
  check_window(r, r.extents("shape"));
}

void slice_update_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kAnyDType));
  r.set_shape(r.shape());
  check_window(r, r.shape(1));
}

Selection window_of(const Attrs& attrs, const Shape& shape) {
  return {attrs.ints("starts"), attrs.ints("steps"), shape};
}

bool is_whole(const Selection& window, const Shape& shape) {
  return window.shape == shape &&
         std::all_of(window.starts.begin(), window.starts.end(), [](int64_t s) { return s == 0; });
}

Exprs simplify_slice(Call& c) {
  Selection window = window_of(c.attrs, c.shape());
  if (is_whole(window, c[0].shape())) return {c[0]};
  if (!c[0].is("slice")) return {};
  const Selection inner = window_of(c[0].node().attrs, c[0].shape());
  for (size_t axis = 0; axis < window.shape.size(); ++axis) {
    window.starts[axis] = inner.starts[axis] + window.starts[axis] * inner.steps[axis];
    window.steps[axis] = window.shape[axis] > 1 ? window.steps[axis] * inner.steps[axis] : 1;
  }
  return {slice_of(c[0].input(0), window)};
}

Exprs simplify_slice_update(Call& c) {
  if (c[1].size() == 0) return {c[0]};
  return is_whole(window_of(c.attrs, c[1].shape()), c.shape()) ? Exprs{c[1]} : Exprs{};
}

Exprs slice_gradient(Vjp& s) {
  return {
      slice_update(full_like(s[0], 0), s.grad(), s.attrs.ints("starts"), s.attrs.ints("steps"))};
}

Exprs slice_update_gradient(Vjp& s) {
  const Selection window = window_of(s.attrs, s[1].shape());
  return {slice_update(s.grad(), full_like(s[1], 0), window.starts, window.steps),
          slice_of(s.grad(), window)};
}

}  // namespace

Ops indexing_ops() {
  return {
      // index(x; axes, starts, stops, steps): x[start:stop:step] on each of those axes.
      {"index(axes, starts, stops, steps)", index_rule, 0,
       [](Call& c) { return Exprs{slice_of(c[0], python_window(c[0].shape(), c.attrs))}; }},
      // index_update(x, value; the same): x with the value broadcast into that slice.
      {"index_update(axes, starts, stops, steps)", index_update_rule, 0, as_slice_update},
      // select(x; axis, index): one position of an axis, which goes.
      {"select(axis, index)", select_rule, 0, select_as_slice},
      {"slice(starts, steps, shape)", slice_rule, 0, simplify_slice, nullptr, slice_gradient},
      {"slice_update(starts, steps)", slice_update_rule, 0, simplify_slice_update, nullptr,
       slice_update_gradient},
  };
}

}  // namespace mg
