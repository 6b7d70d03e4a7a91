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

double degrees_of_freedom(Expr x, const Attrs& attrs) {
  return std::max(reduced_count(x, attrs.ints("axes")) - attrs.real("ddof"), 0.0);
}

Exprs decompose_variance(Call& c) {
  const Deviations d(c[0], c.attrs.ints("axes"));
  return {d.sum_of_squares / degrees_of_freedom(c[0], c.attrs) / d.scale / d.scale};
}

Exprs variance_gradient(Vjp& s) {
  const Deviations d(widened(s[0]), s.attrs.ints("axes"));
  const Expr grad = widened(s.grad()) * (2 / degrees_of_freedom(s[0], s.attrs));
  return {d.values * cast(grad, d.values.dtype()) * cast(1 / d.scale, d.values.dtype())};
}

// The variance may be beyond the type where its root is not.
Exprs decompose_std(Call& c) {
  const Deviations d(c[0], c.attrs.ints("axes"), true);
  return {sqrt(d.sum_of_squares / degrees_of_freedom(c[0], c.attrs)) / d.scale};
}

// Equal values have no slope, rather than a NaN.
Exprs std_gradient(Vjp& s) {
  const Deviations d(widened(s[0]), s.attrs.ints("axes"), true);
  const Expr is_flat = equal(d.sum_of_squares, 0);
  const Expr factor = where(is_flat, 0, 1 / sqrt(where(is_flat, 1, d.sum_of_squares)));
  const Expr grad = widened(s.grad()) / std::sqrt(degrees_of_freedom(s[0], s.attrs));
  return {d.values * cast(factor, d.values.dtype()) * cast(grad, d.values.dtype())};
}

Exprs decompose_logsumexp(Call& c) {
  if (c[0].size() == 0) return {full(c.builder, c.outputs[0], -INFINITY)};
  const Ints& axes = c.attrs.ints("axes");
  const Expr largest = apply("stop_gradient", reduce("max", c[0], axes));
  const Expr peak = where(abs(largest) < INFINITY, largest, 0);
  // The largest element's 1 is kept out of the sum, where it would swamp a small rest.
  const Expr peaks = cast(equal(c[0], peak), c.dtype());
  const Expr rest = sum(exp(c[0] - peak) - peaks, axes) + (sum(peaks, axes) - 1);
  return {apply("log1p", rest) + peak};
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

Expr scale_for_squares(Expr x, const Ints& axes, bool magnifies_small) {
  const Expr one = scalar(x.builder(), 1, real_type(x.dtype()));
  // The squares of any float16 fit the type that it was widened to.
  if (x.size() == 0 || (x.is("cast") && x.input(0).dtype() == DType::Float16)) return one;
  // A tensor has under 2^31 elements, and a deviation is at most twice the peak.
  const int range = info_of(x.dtype()).max_exponent, safe = (range - 36) / 2;
  const Expr peak = reduce("max", abs(x), axes);
  const Expr scale = where(peak > std::ldexp(1, safe), std::ldexp(1, safe - range), one);
  if (!magnifies_small) return scale;
  // Above this, even a deviation in the last digit has a normal square.
  const double small = std::ldexp(1, 11 - range / 2) / epsilon_of(x.dtype());
  return where(peak < small, std::ldexp(1, range - safe - 8), scale);
}

Deviations::Deviations(Expr x, const Ints& axes, bool magnifies_small)
    : scale(scale_for_squares(x, axes, magnifies_small)) {
  const double count = std::max(reduced_count(x, axes), 1.0);
  // The terms are shrunk by a power of 2, so that their sum cannot overflow.
  const double share = std::ldexp(1, -std::ilogb(count) - 1);
  const Expr mean = sum(x * share, axes) / (count * share), factor = cast(scale, x.dtype());
  const Expr rough = x * factor - mean * factor, total = sum(rough, axes), error = total / count;
  const Expr squares = sum(cast(rough * conj(rough), scale.dtype()), axes);
  const Expr excess = cast(error * conj(total), scale.dtype());
  values = rough - error;
  sum_of_squares = where(excess > squares * (1 - 4 * epsilon_of(x.dtype())), 0, squares - excess);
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
      {"std(axes, drop, ddof)", variance_rule, 0, keeping_axes, decompose_std, std_gradient},
      {"logsumexp(axes, drop, may_be_empty)", reduction_rule<kFloats>, 0, keeping_axes,
       decompose_logsumexp},
      {"argmax(axis, drop)", position_rule, 0, keeping_axes},
      {"argmin(axis, drop)", position_rule, 0, keeping_axes},
  };
}

}  // namespace mg
