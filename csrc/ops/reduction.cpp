// Reductions. Without `axes` they reduce every axis; with `drop` the reduced axes are removed.
#include <algorithm>
#include <cmath>

#include "graph/expr.h"
#include "graph/rule.h"
#include "ops/reduction.h"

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
  r.output(real_type(r.common_dtype(kInexact)));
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

double reduced_count(Expr x, const Ints& axes) {
  double count = 1;
  for (int64_t axis : axes) count *= static_cast<double>(x.extent(axis));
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
  const Ints& axes = c.attrs.ints("axes");
  if (!is_complex(c.dtype())) return {sum(c[0], axes) / reduced_count(c[0], axes)};
  return {apply("complex", reduce("mean", apply("real", c[0]), axes),
                reduce("mean", apply("imag", c[0]), axes))};
}

Exprs mean_gradient(Vjp& s) {
  const double count = reduced_count(s[0], s.attrs.ints("axes"));
  return {broadcast_to(widened(s.grad()) / count, s[0].shape())};
}

Deviations deviations_of(Expr x, const Attrs& attrs) {
  return {x - rough_mean(x, attrs.ints("axes")), attrs.ints("axes")};
}

double degrees_of_freedom(Expr x, const Attrs& attrs) {
  return std::max(reduced_count(x, attrs.ints("axes")) - attrs.real("ddof"), 0.0);
}

Exprs decompose_variance(Call& c) {
  return {deviations_of(c[0], c.attrs).sum_of_squares / degrees_of_freedom(c[0], c.attrs)};
}

Exprs variance_gradient(Vjp& s) {
  const Expr scale = widened(s.grad()) * (2 / degrees_of_freedom(s[0], s.attrs));
  const Expr deviations = deviations_of(widened(s[0]), s.attrs).values;
  return {deviations * cast(scale, deviations.dtype())};
}

// Along axis 1, the product of the elements before each.
Expr product_before(Expr rows) {
  const Expr earlier =
      concatenate({full_like(slice(rows, 1, 0, 1), 1), slice(rows, 1, 0, rows.extent(1) - 1)}, 1);
  return apply("scan", Exprs{earlier}, {{"axis", 1}, {"combine", "multiply"}});
}

// Each element's gradient is the product of the others. The whole product may be 0 or infinite
// where that is not, so nothing is divided out of it.
Exprs product_gradient(Vjp& s) {
  const Ints& axes = s.attrs.ints("axes");
  Ints order = all_axes(s[0].rank()), back = order;
  std::erase_if(order, [&](int64_t axis) { return std::count(axes.begin(), axes.end(), axis); });
  order.insert(order.end(), axes.begin(), axes.end());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = i;
  const Expr moved = transpose(widened(s[0]), order), rows = reshape(moved, {s.grad().size(), -1});
  const auto reversed = [](Expr x) { return slice(x, 1, x.extent(1) - 1, x.extent(1), -1); };
  const Expr before = product_before(rows), after = reversed(product_before(reversed(rows)));
  const Expr others = transpose(reshape(before * after, moved.shape()), back);
  return {widened(s.grad()) * conj(others)};
}

// Ties share the gradient evenly.
Exprs reduced_extremum_gradient(Vjp& s) {
  const Expr grad = widened(s.grad()), hits = cast(equal(s[0], s.output()), grad.dtype());
  return {grad / sum(hits, s.attrs.ints("axes")) * hits};
}

}  // namespace

Deviations::Deviations(Expr rough, const Ints& axes) {
  const DType real = real_type(rough.dtype());
  const Expr total = sum(rough, axes), error = total / std::max(reduced_count(rough, axes), 1.0);
  const Expr squares = sum(cast(rough * conj(rough), real), axes);
  const Expr excess = cast(error * conj(total), real);
  const Expr is_noise = excess >= squares * (1 - 4 * epsilon_of(real));
  values = rough - error;
  sum_of_squares = where(equal(squares, INFINITY), INFINITY, where(is_noise, 0, squares - excess));
}

Expr rough_mean(Expr x, const Ints& axes) {
  const double count = reduced_count(x, axes);
  if (count == 0) return sum(x, axes);
  const double share = std::ldexp(1, -std::ilogb(count) - 1);
  return sum(x * share, axes) / (count * share);
}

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
       mean_gradient},
      {"var(axes, drop, ddof)", variance_rule, 0, keeping_axes, decompose_variance,
       variance_gradient},
      {"argmax(axis, drop)", position_rule, 0, keeping_axes},
      {"argmin(axis, drop)", position_rule, 0, keeping_axes},
  };
}

}  // namespace mg
