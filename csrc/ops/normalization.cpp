// Normalisation by given statistics per channel, or by each row's own.
#include <algorithm>

#include "graph/gradient.h"
#include "ops/reduction.h"
#include "ops/window.h"

namespace mg {
namespace {

void check_eps(Rule& r) { r.require(r.attrs.real("eps") >= 0, "eps must not be negative"); }

void batch_norm_rule(Rule& r) {
  r.expect_inputs(5);
  r.output(r.common_dtype(kFloats));
  check_eps(r);
  Shape shape = r.shape();
  r.require(shape.size() >= 2, "the input needs a batch axis and a channel axis");
  for (size_t i = 1; i < r.input_count(); ++i) {
    shape[1] = r.same_extent(shape[1], r.shape_of_rank(i, 1)[0],
                             "the channels and the length of each statistic, weight and bias");
  }
  r.set_shape(shape);
}

Exprs decompose_batch_norm(Call& c) {
  const int64_t rank = c[0].rank();
  const Expr scale = c[3] / sqrt(c[2] + c.attrs.real("eps"));
  return {(c[0] - per_channel(c[1], rank)) * per_channel(scale, rank) + per_channel(c[4], rank)};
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
      {"batch_norm(eps)", batch_norm_rule, 0, nullptr, decompose_batch_norm},
      {"layer_norm(rank, eps)", layer_norm_rule, 0, nullptr, decompose_layer_norm,
       [](Vjp& s) { return in_compute_type(s, layer_norm_gradient); }},
  };
}

}  // namespace mg
