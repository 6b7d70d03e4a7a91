// Running sums, products, minima and maxima.
#include "graph/expr.h"
#include "graph/gradient.h"
#include "graph/rule.h"

namespace mg {
namespace {

// Joins an earlier and a later run of elements. Each element is a tuple of tensors.
using Join = std::function<Exprs(const Exprs& earlier, const Exprs& later)>;

Exprs every_other(const Exprs& xs, int64_t axis, int64_t start, int64_t count, int64_t step = 2) {
  Exprs parts;
  for (const Expr& x : xs) parts.push_back(slice(x, axis, start, count, step));
  return parts;
}

Expr with_every_other(Expr x, Expr update, int64_t axis, int64_t start) {
  Ints starts(x.rank(), 0), steps(x.rank(), 1);
  starts[axis] = start;
  steps[axis] = update.extent(axis) > 1 ? 2 : 1;
  return slice_update(x, update, starts, steps);
}

// Scans the joined pairs, then fills in between them: linear work in logarithmic depth.
Exprs scan_by_pairs(Exprs xs, int64_t axis, const Join& join) {
  const int64_t pairs = xs[0].extent(axis) / 2, between = (xs[0].extent(axis) - 1) / 2;
  if (pairs == 0) return xs;
  const Exprs odd = scan_by_pairs(
      join(every_other(xs, axis, 0, pairs), every_other(xs, axis, 1, pairs)), axis, join);
  const Exprs even = join(every_other(odd, axis, 0, between, 1), every_other(xs, axis, 2, between));
  for (size_t i = 0; i < xs.size(); ++i) {
    xs[i] = with_every_other(with_every_other(xs[i], odd[i], axis, 1), even[i], axis, 2);
  }
  return xs;
}

Expr scan(Expr x, int64_t axis, std::string_view combine) {
  return apply("scan", Exprs{x}, {{"axis", axis}, {"combine", combine}});
}

Expr flip(Expr x, int64_t axis) { return apply("flip", Exprs{x}, {{"axes", Ints{axis}}}); }

// Each element moves one place on, and a 1 comes in.
Expr shifted(Expr x, int64_t axis) {
  return concatenate({full_like(slice(x, axis, 0, 1), 1), slice(x, axis, 0, x.extent(axis) - 1)},
                     axis);
}

void scan_rule(Rule& r) {
  r.expect_inputs(1);
  const std::string combine = r.choice("combine", {"add", "multiply", "minimum", "maximum"});
  r.output(r.common_dtype(combine == "add" || combine == "multiply" ? kNumbers : kReals));
  r.axis(r.rank());
  r.set_shape(r.shape());
}

Exprs decompose_scan(Call& c) {
  return scan_by_pairs(c.inputs, c.attrs.integer("axis"), [&](const Exprs& a, const Exprs& b) {
    return Exprs{apply(c.attrs.text("combine"), a[0], b[0])};
  });
}

Exprs simplify_scan(Call& c) {
  const int64_t axis = c.attrs.integer("axis");
  if (c[0].extent(axis) == 1) return {c[0]};
  if (!is_complex(c.dtype())) return {};
  if (c.attrs.text("combine") != "add") return decompose_scan(c);
  return {apply("complex", scan(apply("real", c[0]), axis, "add"),
                scan(apply("imag", c[0]), axis, "add"))};
}

// Solves s[i] = grad[i] + x[i + 1] * s[i + 1] backwards, which never divides by a zero in x.
Expr running_product_gradient(Expr x, Expr products, Expr grad, int64_t axis) {
  const Exprs terms = {shifted(flip(conj(x), axis), axis), flip(grad, axis)};
  const Exprs sums = scan_by_pairs(terms, axis, [](const Exprs& a, const Exprs& b) {
    return Exprs{a[0] * b[0], a[1] * b[0] + b[1]};
  });
  return flip(sums[1], axis) * conj(shifted(products, axis));
}

Exprs scan_gradient(Vjp& s) {
  const int64_t axis = s.attrs.integer("axis");
  const std::string& combine = s.attrs.text("combine");
  if (combine == "add") return {flip(scan(flip(s.grad(), axis), axis, "add"), axis)};
  if (combine == "multiply") {
    return in_compute_type(s, [&](Vjp& wide) {
      return Exprs{running_product_gradient(wide[0], wide.output(), wide.grad(), axis)};
    });
  }
  // The latest of tied elements takes the gradient.
  const Expr leads = equal(s[0], s.output()) | apply("isnan", s[0]);
  const Expr leader = scan(where(leads, iota(s.builder, s[0].shape(), axis), 0), axis, "maximum");
  return {apply("scatter_along_axis", {full_like(s[0], 0), leader, s.grad()},
                {{"axis", axis}, {"combine", "add"}})};
}

}  // namespace

Ops scans_ops() {
  return {{"scan(axis, combine)", scan_rule, 0, simplify_scan, decompose_scan, scan_gradient}};
}

}  // namespace mg
