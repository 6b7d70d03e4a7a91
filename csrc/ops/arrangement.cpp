// Padding, tiling, flipping and the band of a matrix.
#include <algorithm>
#include <cmath>

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

void pad_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  const std::string mode = r.choice("mode", {"constant", "edge", "reflect", "symmetric", "wrap"});
  r.attrs.real("value");
  const Shape before = r.extents("before"), after = r.extents("after");
  r.require(before.size() == after.size(), "'before' and 'after' must be equally long");
  Shape shape = r.shape_of_rank(0, before.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t added = add_extents(before[axis], after[axis]);
    r.require(mode == "constant" || shape[axis] != 0 || added <= 0, "axis ", axis,
              " is empty, so only mode 'constant' can pad it");
    shape[axis] = add_extents(shape[axis], added);
  }
  r.set_shape(shape);
}

Exprs unless_unchanged(Call& c) { return c[0].shape() == c.shape() ? c.inputs : Exprs{}; }

// `count` elements of the padded axis, from position `start` of the unpadded one.
Expr margin(Expr x, int64_t axis, int64_t start, int64_t count, std::string_view mode) {
  const int64_t n = x.extent(axis);
  const bool is_before = start < 0;
  if (mode == "edge" || n == 1 || count == 0) {
    Shape shape = x.shape();
    shape[axis] = count;
    return broadcast_to(slice(x, axis, is_before ? 0 : n - 1, 1), shape);
  }
  const int64_t skipped = mode == "reflect";
  if (count <= n - skipped) {
    if (mode == "wrap") return slice(x, axis, is_before ? n - count : 0, count);
    return slice(x, axis, is_before ? count - 1 + skipped : n - 1 - skipped, count, -1);
  }
  const double period = double(mode == "wrap" ? n : 2 * (n - skipped));
  const Expr at = binary("remainder", iota(x.builder(), {count}, 0) + double(start), period);
  return take(x, where(at < double(n), at, period - double(1 - skipped) - at), axis);
}

Exprs decompose_pad(Call& c) {
  const Ints &before = c.attrs.ints("before"), &after = c.attrs.ints("after");
  const std::string& mode = c.attrs.text("mode");
  if (mode == "constant") return {pad(c[0], before, after, c.attrs.real("value"))};
  Expr x = c[0];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x = concatenate({margin(x, axis, -before[axis], before[axis], mode), x,
                     margin(x, axis, x.extent(axis), after[axis], mode)},
                    axis);
  }
  return {x};
}

void tile_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  const Shape repeats = r.extents("repeats");
  Shape shape = r.shape_of_rank(0, repeats.size());
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = multiply_extents(shape[i], repeats[i]);
  r.set_shape(shape);
}

Exprs decompose_tile(Call& c) {
  Expr x = c[0];
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t outer = element_count({c[0].shape().begin(), c[0].shape().begin() + axis});
    x = reshape(x, {outer, 1, -1});
    x = broadcast_to(x, {outer, c.attrs.ints("repeats")[axis], x.extent(2)});
  }
  return {reshape(x, c.shape())};
}

void flip_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  if (!r.attrs.has("axes")) r.attrs.set({"axes", all_axes(r.rank())});
  r.axes(r.rank());
  r.set_shape(r.shape());
}

Exprs simplify_flip(Call& c) {
  const Ints& axes = c.attrs.ints("axes");
  const bool moves =
      std::any_of(axes.begin(), axes.end(), [&](auto a) { return c[0].extent(a) > 1; });
  return moves ? Exprs{} : c.inputs;
}

Exprs decompose_flip(Call& c) {
  Expr x = c[0];
  for (int64_t axis : c.attrs.ints("axes")) {
    x = slice(x, axis, x.extent(axis) - 1, x.extent(axis), -1);
  }
  return {x};
}

void band_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  r.attrs.integer("lower");
  r.attrs.integer("upper");
  r.require(r.rank() >= 2, "needs at least 2 axes");
  r.set_shape(r.shape());
}

Exprs decompose_band(Call& c) {
  const int64_t rows = c[0].extent(-2), columns = c[0].extent(-1);
  const Expr diagonal = iota(c.builder, {1, columns}, 1) - iota(c.builder, {rows, 1}, 0);
  const int64_t lower = c.attrs.integer("lower"), upper = c.attrs.integer("upper");
  Expr x = c[0];
  if (lower >= 0 && lower < rows) x = where(diagonal >= double(-lower), x, 0);
  if (upper >= 0 && upper < columns) x = where(diagonal <= double(upper), x, 0);
  return {x};
}

void mask_padding_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.dtype());
  r.require(r.type(1).is_compatible({DType::Int32}), "the length must be an int32 scalar");
  r.attrs.real("value");
  r.axis(r.rank());
  r.set_shape(r.shape());
}

Expr padding_value(DType dtype, Builder& builder, double value) {
  if (is_inexact(dtype) || !std::isinf(value)) return scalar(builder, value, dtype);
  if (!is_signed(dtype)) return integer_scalar(builder, value > 0 ? -1 : 0, dtype);
  const int64_t largest = INT64_MAX >> (64 - 8 * itemsize(dtype));
  return integer_scalar(builder, value > 0 ? largest : ~largest, dtype);
}

Exprs decompose_mask_padding(Call& c) {
  const int64_t axis = c.attrs.integer("axis");
  Shape line(c[0].rank(), 1);
  line[axis] = c[0].extent(axis);
  return {where(iota(c.builder, line, axis) < c[1], c[0],
                padding_value(c.dtype(), c.builder, c.attrs.real("value")))};
}

}  // namespace

Ops arrangement_ops() {
  return {
      // pad(x; before, after, mode, value): NumPy's constant, edge, reflect, symmetric or wrap.
      {"pad(before, after, mode, value)", pad_rule, kKeepsPrecision, unless_unchanged,
       decompose_pad},
      // tile(x; repeats): one count per axis.
      {"tile(repeats)", tile_rule, kKeepsPrecision, unless_unchanged, decompose_tile},
      // flip(x; axes): every axis if `axes` is absent.
      {"flip(axes)", flip_rule, kKeepsPrecision, simplify_flip, decompose_flip,
       [](Vjp& s) { return s.builder.add(s.op, s.grads, s.attrs); }},
      // band_part(x; lower, upper): keeps so many diagonals on each side, or all if negative.
      {"band_part(lower, upper)", band_rule, kKeepsPrecision, nullptr, decompose_band},
      // mask_padding(x, length; axis, value): x, with the value from `length` on along the axis.
      // For integers, an infinity stands for the type's limit.
      {"mask_padding(axis, value)", mask_padding_rule, kKeepsPrecision, nullptr,
       decompose_mask_padding,
       [](Vjp& s) { return s.builder.add(s.op, {s.grad(), s[1]}, s.attrs.with({"value", 0.0})); }},
  };
}

}  // namespace mg
