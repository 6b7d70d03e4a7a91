// Normalisation by statistics per channel.
#include <algorithm>
#include <cmath>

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

void group_norm_rule(Rule& r) {
  r.expect_inputs(3);
  r.output(r.common_dtype(kFloats));
  const Shape shape = shape_with_channels(r, 2);
  const int64_t groups = r.attrs.integer("groups");
  r.require(groups >= 1 && (!is_known(shape[1]) || shape[1] % groups == 0),
            "the channels must divide into the groups");
  r.set_shape(shape);
}

Exprs decompose_group_norm(Call& c) {
  if (c[0].size() == 0) return {};
  const Expr rows = reshape(c[0], {c[0].extent(0), c.attrs.integer("groups"), -1});
  const TensorType row{c.dtype(), {rows.extent(2)}};
  const Expr standard =
      apply("layer_norm", {rows, full(c.builder, row, 1), full(c.builder, row, 0)},
            {{"rank", int64_t{1}}, {"eps", c.attrs.real("eps")}});
  const int64_t rank = c[0].rank();
  return {reshape(standard, c.shape()) * per_channel(c[1], rank) + per_channel(c[2], rank)};
}

Ints axes_but_channels(Expr x) {
  Ints axes = all_axes(x.rank());
  axes.erase(axes.begin() + 1);
  return axes;
}

void channel_moments_rule(Rule& r) {
  r.expect_inputs(1);
  for (int i = 0; i < 2; ++i) r.output(compute_type(r.common_dtype(kFloats)));
  r.require(r.rank() >= 2, "the input needs a batch axis and a channel axis");
  for (size_t output : {0, 1}) r.set_shape({r.shape()[1]}, output);
}

// Equal values have no slope, rather than a NaN.
Exprs decompose_channel_moments(Call& c) {
  const Ints axes = axes_but_channels(c[0]);
  const Expr x = widened(c[0]);
  const Expr scale = c[0].dtype() == DType::Float16
                         ? scalar_like(x, 1)
                         : apply("stop_gradient", scale_for_squares(x, axes));
  const Expr variance = apply("var", Exprs{x * scale}, {{"axes", axes}, {"ddof", 0.0}});
  const Expr is_flat = equal(variance, 0);
  const Expr deviation = where(is_flat, 0, sqrt(where(is_flat, 1, variance)));
  return {reshape(reduce("mean", x * scale, axes) / scale, c.shape()),
          reshape(deviation / scale, c.shape())};
}

void batch_norm_training_rule(Rule& r) {
  r.expect_inputs(3);
  r.expect_dtype(0, kFloats);
  r.output(r.dtype());
  r.require(r.dtype(1) == compute_type(r.dtype()) && r.dtype(2) == r.dtype(1),
            "the weight and the bias must be of the type that the input is computed in");
  r.set_shape(shape_with_channels(r, 2));
}

// A batch and its statistics, in the compute type. A channel whose variance might overflow is
// shrunk by `scale`, though so little that eps is still nothing beside it. Without eps, one
// whose variance might vanish is magnified.
struct Batch {
  Batch(Expr given, const Attrs& attrs) : x(widened(given)) {
    Expr magnifier;
    if (attrs.real("eps") == 0 && given.dtype() != DType::Float16) {
      magnifier = apply("stop_gradient", scale_for_squares(x, axes_but_channels(x), true));
      given = x = x * magnifier;
    }
    const Exprs moments = x.builder().add("channel_moments", {given});
    mean = moments[0];
    Expr deviation = moments[1];
    if (given.dtype() != DType::Float16) {
      const Expr excess = maximum(apply("floor", apply("log2", deviation)) - 32, 0);
      scale = apply("stop_gradient", where(deviation < INFINITY, apply("exp2", -excess), 1));
      x = x * per_channel(scale, x.rank());
      mean = mean * scale;
      deviation = deviation * scale;
    }
    if (magnifier) scale = scale * reshape(magnifier, {magnifier.size()});
    variance = deviation * deviation;
  }

  Expr x, mean, variance, scale;
};

Exprs decompose_batch_norm_training(Call& c) {
  const Batch b(c[0], c.attrs);
  return {cast(apply("batch_norm", {b.x, b.mean, b.variance, c[1], c[2]}, c.attrs), c.dtype())};
}

Exprs batch_norm_training_gradient(Vjp& s) {
  const Batch b(s[0], s.attrs);
  Exprs grads =
      s.builder.add("batch_norm_grad", {b.x, b.mean, b.variance, s[1], widened(s.grad())}, s.attrs);
  if (b.scale) grads[0] = grads[0] * per_channel(b.scale, b.x.rank());
  return grads;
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

}  // namespace

Ops normalization_ops() {
  return {
      // batch_norm(x, mean, variance, weight, bias; eps): the last four run along axis 1.
      {"batch_norm(eps)", batch_norm_rule, 0, nullptr,
       [](Call& c) { return Exprs{normalized(c.inputs, c.attrs)}; }},
      // group_norm(x, weight, bias; groups, eps): by the statistics of each sample's groups of
      // channels. Only a pattern makes it.
      {"group_norm(groups, eps)", group_norm_rule, 0, nullptr, decompose_group_norm},
      // channel_moments(x): the mean and the standard deviation of each channel.
      {"channel_moments", channel_moments_rule, kKeepsPrecision, nullptr,
       decompose_channel_moments},
      // batch_norm_training(x, weight, bias; eps): by x's own statistics.
      {"batch_norm_training(eps)", batch_norm_training_rule, kKeepsPrecision, nullptr,
       decompose_batch_norm_training, batch_norm_training_gradient},
      // batch_norm_grad(x, mean, variance, weight, dy; eps): the gradients of x, the weight and the
      // bias, where the statistics are x's own.
      {"batch_norm_grad(eps)", batch_norm_grad_rule, 0, nullptr, decompose_batch_norm_grad},
  };
}

}  // namespace mg
