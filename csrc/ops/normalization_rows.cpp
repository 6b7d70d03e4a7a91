// Normalisation of each row by its own statistics.
#include <algorithm>

#include "graph/gradient.h"
#include "graph/rule.h"
#include "ops/reduction.h"

namespace mg {
namespace {

// The type of a row of input 0, which the next `vectors` inputs must have.
TensorType checked_row(Rule& r, size_t vectors) {
  r.require(r.attrs.real("eps") >= 0, "eps must not be negative");
  r.attrs.flag("unscaled");
  const int64_t rank = r.attrs.integer("rank");
  r.require(rank >= 1 && rank <= std::ssize(r.shape()),
            "normalized_shape must name at least one of the input's axes, and no more than it has");
  const TensorType row{r.dtype(), Shape(r.shape().end() - rank, r.shape().end())};
  for (size_t i = 1; i <= vectors; ++i) {
    r.require(row.is_compatible(r.type(i)),
              "normalized_shape, the weight and the bias must match the last extents, ", row.shape);
  }
  return row;
}

template <size_t Vectors>
void row_norm_rule(Rule& r) {
  r.expect_inputs(1 + Vectors);
  r.output(r.common_dtype(kFloats));
  checked_row(r, Vectors);
  r.set_shape(r.shape());
}

void row_norm_grad_rule(Rule& r) {
  r.expect_inputs(3);
  for (int i = 0; i < 3; ++i) r.output(r.common_dtype(kFloats));
  r.attrs.flag("centred");
  const TensorType row = checked_row(r, 1);
  r.require(r.type(2).is_compatible(r.type(0)), "the gradient must have the input's shape");
  r.set_shape(r.shape());
  for (size_t output : {1, 2}) r.set_shape(row.shape, output);
}

// Each row, less its mean if it is centred, over the root of its mean square.
struct Standardised {
  Standardised(Expr x, const Attrs& attrs, bool is_centred) : axes(all_axes(x.rank())) {
    axes.erase(axes.begin(), axes.end() - attrs.integer("rank"));
    const double eps = attrs.real("eps");
    const bool is_from_float16 = x.is("cast") && x.input(0).dtype() == DType::Float16;
    if (!is_centred && (attrs.flag("unscaled") || is_from_float16)) {
      factor = apply("rsqrt", reduce("mean", x * x, axes) + eps);
      values = x * factor;
      return;
    }
    Expr squares;
    if (is_centred) {
      const Deviations deviations(x, axes, eps == 0);
      scale = deviations.scale, values = deviations.values, squares = deviations.sum_of_squares;
    } else {
      scale = scale_for_squares(x, axes, eps == 0);
      values = x * scale;
      squares = sum(values * values, axes);
    }
    const Expr least = maximum(scale * eps * scale, std::min(eps, smallest_normal(x.dtype())));
    factor = apply("rsqrt", squares / double(x.size() / squares.size()) + least);
    values = values * factor;
  }

  Expr reciprocal_deviation() const { return scale ? factor * scale : factor; }

  Ints axes;
  Expr values, scale, factor;
};

Exprs decompose_layer_norm(Call& c) {
  return {Standardised(c[0], c.attrs, true).values * c[1] + c[2]};
}

Exprs decompose_rms_norm(Call& c) {
  const Expr values = Standardised(c[0], c.attrs, false).values;
  double weight;
  return {is_uniform(c[1], weight) && weight == 1 ? values : values * c[1]};
}

Exprs decompose_row_norm_grad(Call& c) {
  if (c[0].size() == 0) return {};
  const Standardised rows(c[0], c.attrs, c.attrs.flag("centred"));
  const Expr grad = c[2] * c[1];
  const Expr rest = c.attrs.flag("centred") ? grad - reduce("mean", grad, rows.axes) : grad;
  const Expr along_values = rows.values * reduce("mean", grad * rows.values, rows.axes);
  return {(rest - along_values) * rows.reciprocal_deviation(),
          sum_to(c[2] * rows.values, c[1].shape()), sum_to(c[2], c[1].shape())};
}

Exprs row_norm_gradient(Vjp& narrow) {
  return in_compute_type(narrow, [](Vjp& s) {
    Exprs grads = s.builder.add("row_norm_grad", {s[0], s[1], s.grad()},
                                s.attrs.with({"centred", s.op.name == "layer_norm"}));
    grads.resize(s.inputs.size());
    return grads;
  });
}

}  // namespace

Ops normalization_rows_ops() {
  return {
      {"layer_norm(rank, eps)", row_norm_rule<2>, 0, nullptr, decompose_layer_norm,
       row_norm_gradient},
      // rms_norm(x, weight; rank, eps, unscaled): with `unscaled`, the squares may overflow.
      {"rms_norm(rank, eps, unscaled)", row_norm_rule<1>, 0, nullptr, decompose_rms_norm,
       row_norm_gradient},
      // row_norm_grad(x, weight, dy; the same, centred): the gradients of x, the weight and the
      // bias, for a layer norm if it is `centred`, and otherwise for an RMS norm.
      {"row_norm_grad(rank, eps, unscaled, centred)", row_norm_grad_rule, 0, nullptr,
       decompose_row_norm_grad},
  };
}

}  // namespace mg
