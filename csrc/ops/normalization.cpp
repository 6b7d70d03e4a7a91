// Normalisation by given statistics per channel, or by each row's own.
#include <algorithm>

#include "graph/gradient.h"
#include "ops/reduction.h"
#include "ops/window.h"

namespace mg {
namespace {

void check_eps(Rule& r) { r.require(r.attrs.real("eps") >= 0, "eps must not be negative"); }

// The shape of input 0, whose channels the next `vectors` inputs run along.
Shape shape_with_channels(Rule& r, size_t vectors) {
  check_eps(r);
  Shape shape = r.shape();
  r.require(shape.size() >= 2, "the input needs a batch axis and a channel axis");
  for (size_t i = 1; i <= vectors; ++i) {
    shape[1] = r.same_extent(shape[1], r.shape_of_rank(i, 1)[0],
                             "the channels and the length of each statistic, weight and bias");
  }
  return shape;
}

void batch_norm_rule(Rule& r) {
  r.expect_inputs(5);
  r.output(r.common_dtype(kFloats));
  r.set_shape(shape_with_channels(r, 4));
}

Expr normalized(const Exprs& in, const Attrs& attrs) {
  const int64_t rank = in[0].rank();
  const Expr scale = in[3] / sqrt(in[2] + attrs.real("eps"));
  return (in[0] - per_channel(in[1], rank)) * per_channel(scale, rank) + per_channel(in[4], rank);
}

Ints axes_but_channels(Expr x) {
  Ints axes = all_axes(x.rank());
  axes.erase(axes.begin() + 1);
  return axes;
}

bool is_statistic_of(Expr x, Expr statistic, std::string_view op) {
  if (statistic.is("reshape")) statistic = statistic.input(0);
  if (!statistic.is(op) || !statistic.input(0).same_as(x)) return false;
  const Attrs& attrs = statistic.node().attrs;
  return attrs.ints("axes") == axes_but_channels(x) && (op != "var" || attrs.real("ddof") == 0);
}

// In training the statistics are x's own, and one op gives x's gradient by all three paths.
Exprs batch_norm_gradient(Vjp& s) {
  if (is_statistic_of(s[0], s[1], "mean") && is_statistic_of(s[0], s[2], "var")) {
    const Exprs grads =
        s.builder.add("batch_norm_grad", {s[0], s[1], s[2], s[3], s.grad()}, s.attrs);
    return {grads[0], {}, {}, grads[1], grads[2]};
  }
  return in_compute_type(s, [](Vjp& wide) {
    return differentiate(wide, [&](const Exprs& in) { return Exprs{normalized(in, wide.attrs)}; });
  });
}

void batch_norm_grad_rule(Rule& r) {
  r.expect_inputs(5);
  for (int i = 0; i < 3; ++i) r.output(r.common_dtype(kFloats));
  const Shape shape = shape_with_channels(r, 3);
  r.require(r.type(4).is_compatible({r.dtype(), shape}), "the gradient must have shape ", shape);
  r.set_shape(shape);
  for (size_t output : {1, 2}) r.set_shape({shape[1]}, output);
}

Exprs decompose_batch_norm_grad(Call& c) {
  if (c[0].size() == 0) return {};
  const int64_t rank = c[0].rank(), channels = c[0].extent(1);
  const Ints axes = axes_but_channels(c[0]);
  const double count = double(c[0].size() / channels);
  const Expr scale = per_channel(1 / sqrt(c[2] + c.attrs.real("eps")), rank);
  const Expr standard = (c[0] - per_channel(c[1], rank)) * scale;
  const Expr of_weight = sum(c[4] * standard, axes), of_bias = sum(c[4], axes);
  const Expr centred = c[4] - of_bias / count - standard * (of_weight / count);
  return {centred * (scale * per_channel(c[3], rank)), reshape(of_weight, {channels}),
          reshape(of_bias, {channels})};
}

void layer_norm_rule(Rule& r) {
  r.expect_inputs(3);
  r.output(r.common_dtype(kFloats));
  check_eps(r);
  const int64_t rank = r.attrs.integer("rank");
  r.require(rank >= 1 && rank <= std::ssize(r.shape()),
            "normalized_shape must name at least one of the input's axes, and no more than it has");
  const TensorType row{r.dtype(), Shape(r.shape().end() - rank, r.shape().end())};
  r.require(row.is_compatible(r.type(1)) && row.is_compatible(r.type(2)),
            "normalized_shape, the weight and the bias must match the last extents, ", row.shape);
  r.set_shape(r.shape());
}

// Each row less its mean, over its deviation.
struct Standardised {
  Standardised(Expr x, const Attrs& attrs) : axes(all_axes(x.rank())) {
    axes.erase(axes.begin(), axes.end() - attrs.integer("rank"));
    const double eps = attrs.real("eps");
    const Deviations deviations(x, axes, eps == 0);
    scale = deviations.scale;
    const Expr variance = deviations.sum_of_squares / double(x.size() / scale.size());
    const Expr least = maximum(scale * eps * scale, std::min(eps, smallest_normal(x.dtype())));
    factor = apply("rsqrt", variance + least);
    values = deviations.values * factor;
  }

  Ints axes;
  Expr values, scale, factor;  // the product of the last two is one over the deviation
};

Exprs decompose_layer_norm(Call& c) { return {Standardised(c[0], c.attrs).values * c[1] + c[2]}; }

Exprs layer_norm_gradient(Vjp& s) {
  const Standardised rows(s[0], s.attrs);
  const Expr grad = s.grad() * s[1];
  const Expr along_ones = reduce("mean", grad, rows.axes);
  const Expr along_values = rows.values * reduce("mean", grad * rows.values, rows.axes);
  return {(grad - along_ones - along_values) * (rows.factor * rows.scale), s.grad() * rows.values,
          s.grad()};
}

}  // namespace

Ops normalization_ops() {
  return {
      // batch_norm(x, mean, variance, weight, bias; eps): the last four run along axis 1.
      {"batch_norm(eps)", batch_norm_rule, 0, nullptr,
       [](Call& c) { return Exprs{normalized(c.inputs, c.attrs)}; }, batch_norm_gradient},
      // batch_norm_grad(x, mean, variance, weight, dy; eps): the gradients of x, the weight and the
      // bias, where the statistics are x's own.
      {"batch_norm_grad(eps)", batch_norm_grad_rule, 0, nullptr, decompose_batch_norm_grad},
      {"layer_norm(rank, eps)", layer_norm_rule, 0, nullptr, decompose_layer_norm,
       [](Vjp& s) { return in_compute_type(s, layer_norm_gradient); }},
  };
}

}  // namespace mg
