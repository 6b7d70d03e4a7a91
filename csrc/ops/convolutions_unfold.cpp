// Sliding windows, and the ops that lay them out as columns and add them back.
#include "ops/window.h"

#include <algorithm>

#include "ops/gather.h"

namespace mg {
namespace {

// A longer kernel is gathered, so that the graph does not grow with it.
constexpr int64_t kMostSlices = 16;

// (kernel, positions): where each tap lies in the padded axis.
Expr tap_indices(Builder& builder, const Window& w, int64_t i, int64_t positions) {
  return iota(builder, {w.kernel[i], 1}, 0) * double(w.dilation[i]) +
         iota(builder, {1, positions}, 1) * double(w.stride[i]);
}

void check_entries(Rule& r, std::string_view what, const Ints& values, size_t count, int least) {
  r.require(values.size() == count, what, " needs ", count, " entries, but is ", values);
  for (int64_t value : values) {
    r.require(value == kDeferred || (value >= least && value <= kMaxElements), what,
              " must be between ", least, " and ", kMaxElements, ", but is ", values);
  }
}

Shape columns_shape(Rule& r, const Window& window, const Shape& image) {
  Shape rows = window.kernel;
  for (int64_t& extent : rows) extent = std::max(extent, kUnknown);
  rows.push_back(image[1]);
  return {image[0], element_count(rows), element_count(spatial(slid_shape(r, window, image)))};
}

void unfold_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.common_dtype(kNumbers));
  const Window window = checked_window(r, r.attrs.ints("kernel"));
  r.set_shape(columns_shape(r, window, r.shape_of_rank(0, window.axes() + 2)));
}

Exprs decompose_unfold(Call& c) {
  const Window window(c.attrs);
  Expr x = c[0];
  for (int64_t i = 0; i < window.axes(); ++i) {
    Exprs parts = taps(x, window, i);
    for (Expr& part : parts) {
      part = part.rank() > x.rank() ? move_axis(part, 0, 2 + i) : expand_dims(part, 2 + i);
    }
    x = concatenate(parts, 2 + i);
  }
  return {reshape(x, c.shape())};
}

void fold_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.common_dtype(kNumbers));
  const Window window = checked_window(r, r.attrs.ints("kernel"));
  check_entries(r, "the output size", r.attrs.ints("size"), window.axes(), 0);
  const Shape given = r.shape_of_rank(0, 3), size = r.extents("size");
  const Shape one_channel = columns_shape(r, window, joined({1, 1}, size));
  r.same_extent(given[2], one_channel[2], "the numbers of columns and of window positions");
  const bool knows_channels = is_known(given[1]) && is_known(one_channel[1]);
  r.require(!knows_channels || given[1] % one_channel[1] == 0,
            "the rows must be a multiple of the kernel's ", one_channel[1], " elements");
  r.set_shape(joined({given[0], knows_channels ? given[1] / one_channel[1] : kUnknown}, size));
}

Exprs decompose_fold(Call& c) {
  const Window window(c.attrs);
  const Shape size = spatial(c.shape());
  Shape shape = joined({c.shape()[0], c.shape()[1]}, window.kernel);
  for (int64_t i = 0; i < window.axes(); ++i) shape.push_back(window.positions(i, size[i]));
  Expr x = reshape(c[0], shape);
  for (int64_t i = 0; i < window.axes(); ++i) x = spread_taps(x, 2, window, i, size[i]);
  return {x};
}

Exprs unfold_gradient(Vjp& s) {
  return {apply("fold", s.grads, s.attrs.with({"size", spatial(s[0].shape())}))};
}

Exprs fold_gradient(Vjp& s) {
  const Window window(s.attrs);
  return {apply("unfold", s.grads, window.attrs().with({"kernel", window.kernel}))};
}

}  // namespace

Window::Window(const Attrs& attrs, Ints extents)
    : kernel(std::move(extents)),
      stride(attrs.ints("stride")),
      dilation(attrs.has("dilation") ? attrs.ints("dilation") : Ints(stride.size(), 1)),
      before(attrs.ints("before")),
      after(attrs.ints("after")) {}

bool Window::is_known(int64_t i) const {
  return std::min({kernel[i], stride[i], dilation[i], before[i], after[i]}) >= 0;
}

int64_t Window::positions(int64_t i, int64_t extent, bool ceil) const {
  const int64_t room = extent + before[i] + after[i] - span(i) + (ceil ? stride[i] - 1 : 0);
  if (room < 0) return 0;
  const int64_t last = room / stride[i];
  return ceil && last * stride[i] >= extent + before[i] ? last : last + 1;
}

Window Window::lifted() const {
  Window w = *this;
  for (Ints* ones : {&w.kernel, &w.stride, &w.dilation}) ones->insert(ones->begin(), 1);
  for (Ints* zeros : {&w.before, &w.after}) zeros->insert(zeros->begin(), 0);
  return w;
}

Attrs Window::attrs() const {
  return {{"stride", stride}, {"dilation", dilation}, {"before", before}, {"after", after}};
}

Window checked_window(Rule& r, Ints kernel) {
  const Window window(r.attrs, std::move(kernel));
  const size_t count = window.kernel.size();
  r.require(count >= 1 && count <= 3, "needs 1 to 3 spatial axes");
  check_entries(r, "the kernel size", window.kernel, count, 1);
  check_entries(r, "the stride", window.stride, count, 1);
  check_entries(r, "the dilation", window.dilation, count, 1);
  check_entries(r, "the padding", window.before, count, 0);
  check_entries(r, "the padding", window.after, count, 0);
  return window;
}

Shape slid_shape(Rule& r, const Window& window, Shape shape, bool ceil) {
  for (int64_t i = 0; i < window.axes(); ++i) {
    const int64_t extent = std::min(shape[2 + i], kMaxElements);
    shape[2 + i] = kUnknown;
    if (!is_known(extent) || !window.is_known(i)) continue;
    shape[2 + i] = window.positions(i, extent, ceil);
    r.require(shape[2 + i] > 0, "the kernel spans ", window.span(i), " elements of spatial axis ",
              i, ", which has only ", extent + window.before[i] + window.after[i], " with padding");
  }
  return shape;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Expr per_channel(Expr values, int64_t rank) {
  return reshape(values, joined({values.size()}, Shape(rank - 2, 1)));
}

Expr pad_axis(Expr x, int64_t axis, int64_t before, int64_t after, double fill) {
  Ints befores(x.rank(), 0), afters(x.rank(), 0);
  befores[axis] = before;
  afters[axis] = after;
  return pad(x, befores, afters, fill);
}

Exprs taps(Expr x, const Window& w, int64_t i, double fill) {
  const int64_t axis = x.rank() - w.axes() + i, count = w.positions(i, x.extent(axis));
  x = pad_axis(x, axis, w.before[i], w.after[i], fill);
  if (w.kernel[i] > kMostSlices) {
    return {move_axis(take(x, tap_indices(x.builder(), w, i, count), axis), axis, 0)};
  }
  Exprs parts;
  for (int64_t tap = 0; tap < w.kernel[i]; ++tap) {
    parts.push_back(slice(x, axis, tap * w.dilation[i], count, w.stride[i]));
  }
  return parts;
}

Expr reduce_taps(std::string_view op, const Exprs& parts, int64_t rank) {
  Expr result = parts[0];
  if (result.rank() > rank) {
    return reshape(reduce(op, result, {0}),
                   Shape(result.shape().end() - rank, result.shape().end()));
  }
  const std::string_view pairwise = op == "sum" ? "add" : op == "max" ? "maximum" : "minimum";
  for (size_t i = 1; i < parts.size(); ++i) result = apply(pairwise, result, parts[i]);
  return result;
}

Expr spread_taps(Expr x, int64_t tap_axis, const Window& w, int64_t i, int64_t extent) {
  Shape one_tap = x.shape();
  one_tap.erase(one_tap.begin() + tap_axis);
  const int64_t axis = x.rank() - 1 - w.axes() + i, count = one_tap[axis];
  TensorType padded{x.dtype(), one_tap};
  padded.shape[axis] = w.before[i] + extent + w.after[i];
  Expr total = full(x.builder(), padded, 0);
  if (w.kernel[i] > kMostSlices) {
    Shape each = one_tap, flat = one_tap, line(one_tap.size(), 1);
    each.insert(each.begin() + axis, w.kernel[i]);
    flat[axis] = line[axis] = w.kernel[i] * count;
    const Expr indices = broadcast_to(reshape(tap_indices(x.builder(), w, i, count), line), flat);
    const Expr updates = reshape(broadcast_to(move_axis(x, tap_axis, axis), each), flat);
    return slice(scatter(total, indices, updates, axis, "add"), axis, w.before[i], extent);
  }
  Ints starts(one_tap.size(), 0), steps(one_tap.size(), 1);
  steps[axis] = w.stride[i];
  for (int64_t tap = 0; tap < w.kernel[i]; ++tap) {
    starts[axis] = tap * w.dilation[i];
    Expr part = reshape(slice(x, tap_axis, tap % x.extent(tap_axis), 1), one_tap);
    const bool meets_earlier_taps = starts[axis] >= w.stride[i];
    if (meets_earlier_taps) part = part + slice(total, axis, starts[axis], count, steps[axis]);
    total = slice_update(total, part, starts, steps);
  }
  return slice(total, axis, w.before[i], extent);
}

Ops convolutions_unfold_ops() {
  return {
      // unfold(x; kernel, stride, dilation, before, after): (N, C * kernel elements, positions).
      {"unfold(kernel, stride, dilation, before, after)", unfold_rule, kKeepsPrecision, nullptr,
       decompose_unfold, unfold_gradient},
      // fold(columns; the same, size): its adjoint, of shape (N, C, size...).
      {"fold(kernel, stride, dilation, before, after, size)", fold_rule, 0, nullptr, decompose_fold,
       fold_gradient},
  };
}

}  // namespace mg
