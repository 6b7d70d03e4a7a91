// Reductions. Without `axes` they reduce every axis; with `drop` the reduced axes are removed.
#include <algorithm>

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

void set_reduced_shape(Rule& r, const Ints& axes, bool needs_elements) {
  Shape shape;
  for (int64_t axis = 0; axis < static_cast<int64_t>(r.rank()); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) {
      shape.push_back(r.shape()[axis]);
      continue;
    }
    r.require(!needs_elements || r.shape()[axis] != 0, "axis ", axis,
              " is empty, and this reduction has no identity");
    if (!r.attrs.flag("drop")) shape.push_back(1);
  }
  r.set_shape(std::move(shape));
}

void reduce_shape(Rule& r, bool needs_elements) {
  r.expect_inputs(1);
  if (!r.attrs.has("axes")) {
    if (r.attrs.flag("drop")) r.set_shape({});
    r.attrs.set({"axes", all_axes(r.rank())});
  }
  Ints axes = r.axes(r.rank());
  std::sort(axes.begin(), axes.end());
  r.attrs.set({"axes", axes});
  set_reduced_shape(r, axes, needs_elements);
}

template <unsigned Allowed, bool NeedsElements = false>
void reduction_rule(Rule& r) {
  r.output(r.common_dtype(Allowed));
  // With `may_be_empty`, no elements give 0.
  reduce_shape(r, NeedsElements && !r.attrs.flag("may_be_empty"));
}

void variance_rule(Rule& r) {
  r.output(is_complex(r.common_dtype(kInexact)) ? DType::Float32 : r.dtype());
  r.attrs.real("ddof");
  reduce_shape(r, false);
}

void position_rule(Rule& r) {
  r.expect_inputs(1);
  r.expect_dtype(0, kOrdered);
  r.output(DType::Int64);
  set_reduced_shape(r, {static_cast<int64_t>(r.axis(r.rank()))}, true);
}

Exprs keeping_axes(Call& c) {
  if (!c.attrs.flag("drop")) return {};
  return {reshape(c.builder.add(c.op, c.inputs, c.attrs.with({"drop", 0}))[0], c.shape())};
}

// `Identity` is the result for no elements.
template <int Identity = 0>
Exprs simplify_reduction(Call& c) {
  if (c[0].size() == 0 && c.op.name != "mean") return {full(c.builder, c.outputs[0], Identity)};
  if (c[0].size() == c.outputs[0].size()) return {reshape(c[0], c.shape())};
  return keeping_axes(c);
}

double reduced_count(Expr x, const Attrs& attrs) {
  double count = 1;
  for (int64_t axis : attrs.ints("axes")) count *= static_cast<double>(x.extent(axis));
  return count;
}

Exprs decompose_sum(Call& c) {
  if (!is_complex(c.dtype())) return {};
  const Ints& axes = c.attrs.ints("axes");
  return {apply("complex", sum(apply("real", c[0]), axes), sum(apply("imag", c[0]), axes))};
}

// Multiplies halves together until one element is left.
Exprs decompose_product(Call& c) {
  Expr x = c[0];
  for (int64_t axis : c.attrs.ints("axes")) {
    for (int64_t n; (n = x.extent(axis)) > 1;) {
      const Expr pairs = slice(x, axis, 0, n / 2) * slice(x, axis, n / 2, n / 2);
      x = concatenate({pairs, slice(x, axis, n - 1, n % 2)}, axis);
    }
  }
  return {x};
}

Exprs decompose_mean(Call& c) {
  return {sum(c[0], c.attrs.ints("axes")) / reduced_count(c[0], c.attrs)};
}

Exprs decompose_variance(Call& c) {
  const Ints& axes = c.attrs.ints("axes");
  const Expr centred = c[0] - reduce("mean", c[0], axes);
  const Expr squares = cast(centred * conj(centred), c.dtype());
  return {sum(squares, axes) / std::max(reduced_count(c[0], c.attrs) - c.attrs.real("ddof"), 0.0)};
}

// Each element's gradient is the product of the others, found without dividing by a zero.
Exprs product_gradient(Vjp& s) {
  const Ints& axes = s.attrs.ints("axes");
  const Expr x = s[0], is_zero = equal(x, 0), nonzero = where(is_zero, 1, x);
  const Expr flags = cast(is_zero, DType::Int32), other_zeros = sum(flags, axes) - flags;
  // The sum of the other zeros is zero too, but keeps their second derivative.
  const Expr zeros = where(is_zero, x, 0), other_zero = sum(zeros, axes) - zeros;
  const Expr factor = where(equal(other_zeros, 0), 1, where(equal(other_zeros, 1), other_zero, 0));
  return {s.grad() * conj(reduce("prod", nonzero, axes) / nonzero * factor)};
}

// Ties share the gradient evenly.
Exprs reduced_extremum_gradient(Vjp& s) {
  const Expr hits = cast(equal(s[0], s.output()), s[0].dtype());
  return {s.grad() / sum(hits, s.attrs.ints("axes")) * hits};
}

}  // namespace

Ops reduction_ops() {
  return {
      {"sum(axes, drop, may_be_empty)", reduction_rule<kNumbers>, 0, simplify_reduction<0>,
       decompose_sum, [](Vjp& s) { return Exprs{broadcast_to(s.grad(), s[0].shape())}; }},
      {"prod(axes, drop, may_be_empty)", reduction_rule<kNumbers>, 0, simplify_reduction<1>,
       decompose_product, product_gradient},
      {"max(axes, drop, may_be_empty)", reduction_rule<kOrdered, true>, 0, simplify_reduction,
       nullptr, reduced_extremum_gradient},
      {"min(axes, drop, may_be_empty)", reduction_rule<kOrdered, true>, 0, simplify_reduction,
       nullptr, reduced_extremum_gradient},
      {"any(axes, drop, may_be_empty)", reduction_rule<kBool>, 0, simplify_reduction<0>,
       [](Call& c) { return Exprs{reduce("max", c[0], c.attrs.ints("axes"))}; }},
      {"all(axes, drop, may_be_empty)", reduction_rule<kBool>, 0, simplify_reduction<1>,
       [](Call& c) { return Exprs{reduce("min", c[0], c.attrs.ints("axes"))}; }},
      {"mean(axes, drop)", reduction_rule<kInexact>, 0, simplify_reduction, decompose_mean,
       [](Vjp& s) {
         const Expr wide = is_half(s[0].dtype()) ? cast(s.grad(), DType::Float32) : s.grad();
         return Exprs{broadcast_to(wide / reduced_count(s[0], s.attrs), s[0].shape())};
       }},
      {"var(axes, drop, ddof)", variance_rule, 0, keeping_axes, decompose_variance},
      {"argmax(axis, drop)", position_rule, 0, keeping_axes},
      {"argmin(axis, drop)", position_rule, 0, keeping_axes},
  };
}

}  // namespace mg
