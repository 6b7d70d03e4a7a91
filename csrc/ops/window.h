// What the ops over a sliding window share. Their tensors are (N, C, spatial...).
#pragma once

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {

// One entry per spatial axis. `before` and `after` are padding.
struct Window {
  // From the attributes of the same names; the kernel's extents may come from weights instead.
  explicit Window(const Attrs& attrs) : Window(attrs, attrs.ints("kernel")) {}
  Window(const Attrs& attrs, Ints kernel);

  int64_t axes() const { return static_cast<int64_t>(stride.size()); }
  int64_t span(int64_t i) const { return (kernel[i] - 1) * dilation[i] + 1; }
  bool is_known(int64_t i) const;
  // How many places it takes along `extent` elements. `ceil` counts one that hangs over the end.
  int64_t positions(int64_t i, int64_t extent, bool ceil = false) const;
  // With a first axis that does nothing: backends have no 1-D ops.
  Window lifted() const;
  // The stride, dilation and padding.
  Attrs attrs() const;

  Ints kernel, stride, dilation, before, after;
};

// Checks the attributes for 1 to 3 spatial axes.
Window checked_window(Rule& r, Ints kernel);
// The shape after sliding over `shape`, which must hold the window at least once.
Shape slid_shape(Rule& r, const Window& window, Shape shape, bool ceil = false);

inline Shape spatial(const Shape& shape) { return Shape(shape.begin() + 2, shape.end()); }
Shape joined(Shape first, const Shape& second);
// A vector, shaped to broadcast along axis 1 of a tensor of this rank.
Expr per_channel(Expr values, int64_t rank);
Expr pad_axis(Expr x, int64_t axis, int64_t before, int64_t after, double fill = 0);

// What each element of the kernel meets as the window slides along spatial axis `i`: one tensor
// each or, for a long kernel, a single tensor with a new first axis.
Exprs taps(Expr x, const Window& window, int64_t i, double fill = 0);
// Joins taps of tensors of rank `rank`. `op` is sum, max or min.
Expr reduce_taps(std::string_view op, const Exprs& parts, int64_t rank);
// The adjoint of `taps`: adds those along `tap_axis` (of extent 1 if all are equal) into `extent`.
Expr spread_taps(Expr x, int64_t tap_axis, const Window& window, int64_t i, int64_t extent);

}  // namespace mg
