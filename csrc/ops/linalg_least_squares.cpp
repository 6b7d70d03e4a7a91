// QR factors, pseudo-inverses and least squares. docs/primitives.md has their forms.
#include "ops/linalg.h"

namespace mg {
namespace linalg {
namespace {

void householder_qr_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(matrix_dtype(r));
  r.output(r.dtype());
  const Matrices a = matrices(r);
  r.set_shape(r.shape());
  r.set_shape(a.shape({a.shorter()}), 1);
}

void householder_product_rule(Rule& r) {
  r.expect_inputs(2);
  const int64_t columns = r.attrs.integer("columns");
  r.output(matrix_dtype(r, 2));
  const Matrices a = matrices(r);
  r.require(r.type(1).is_compatible({r.dtype(), a.shape({a.shorter()})}),
            "needs one factor for each reflector");
  r.require(!is_known(a.shorter()) || columns == a.rows || columns == a.shorter(),
            "gives a column for each reflector, or for each row");
  r.set_shape(a.shape({a.rows, r.extent("columns")}));
}

void qr_rule(Rule& r) {
  r.expect_inputs(1);
  const bool is_complete = r.attrs.flag("complete");
  r.output(matrix_dtype(r));
  r.output(r.dtype());
  const Matrices a = matrices(r);
  const int64_t inner = is_complete ? a.rows : a.shorter();
  r.set_shape(a.shape({a.rows, inner}));
  r.set_shape(a.shape({inner, a.columns}), 1);
}

Exprs decompose_qr(Call& c) {
  if (c[0].size() == 0)
    return {identity(c.builder, c.outputs[0]), full(c.builder, c.outputs[1], 0)};
  const Exprs reflectors = c.builder.add("householder_qr", c.inputs);
  const Expr q = apply("householder_product", reflectors, {{"columns", c.shape().back()}});
  const Expr top = slice(reflectors[0], -2, 0, q.extent(-1));
  return {q, where(diagonal_offsets(top) >= 0, top, 0)};
}

// x r^-H, for upper triangular r.
Expr over_adjoint(Expr x, Expr r) { return adjoint(triangular_solve(r, adjoint(x), false)); }

Exprs qr_gradient(Vjp& s) {
  const auto [batch, m, n] = matrices(s[0]);
  const int64_t k = std::min(m, n);
  const Expr q = slice(s.outputs[0], -1, 0, k), r = slice(s.outputs[1], -2, 0, k);
  const Expr by_q = of_unique_vectors(s.grads[0], -1, k), by_r = slice(s.grads[1], -2, 0, k);
  const Expr inner = matmul(by_r, adjoint(r)) - matmul(adjoint(q), by_q);
  const Expr offsets = diagonal_offsets(inner);
  const Expr weights = cast(offsets < 0, q.dtype()) + cast(equal(offsets, 0), q.dtype()) * 0.5;
  const Expr lower = (adjoint(inner) - inner) * weights;
  if (m >= n) return {over_adjoint(matmul(q, inner + lower) + by_q, r)};
  const Expr square = over_adjoint(matmul(q, lower), slice(r, -1, 0, m));
  const Expr rest = full(s.builder, {q.dtype(), matrices(q).shape({m, n - m})}, 0);
  return {concatenate({square, rest}, -1) + matmul(q, by_r)};
}

void pinv_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(matrix_dtype(r));
  r.output(DType::Int32);
  r.expect_dtype(1, kSingle | kDouble);
  Matrices a = matrices(r);
  a.batch = r.broadcast(a.batch, r.shape(1));
  r.set_shape(a.shape({a.columns, a.rows}));
  r.set_shape(a.batch, 1);
}

// NumPy's default cutoffs are below float32's rounding errors, as it works in float64.
Expr in_double(Expr x) {
  return cast(x, is_complex(x.dtype()) ? DType::Complex128 : DType::Float64);
}

// The pseudo-inverse is v uh.
struct Truncated {
  Expr v, uh, rank, info;
};

Truncated truncated_svd(Expr a, Expr cutoff) {
  const auto [s, u, vh, info] = reduced_svd(in_double(a));
  const Expr is_kept = s > expand_dims(in_double(cutoff), -1) * slice(s, -1, 0, 1);
  const Expr v = adjoint(vh) * as_row(where(is_kept, 1 / s, 0), u.dtype());
  return {v, adjoint(u), sum(cast(is_kept, DType::Int32), {-1}), info};
}

Exprs decompose_pinv(Call& c) {
  if (c[0].size() == 0) return {};
  const auto [v, uh, rank, info] = truncated_svd(c[0], c[1]);
  return {cast(matmul(v, uh), c.dtype()), broadcast_to(info, c.outputs[1].shape)};
}

// By a, given that by its pseudo-inverse p. It holds while the rank stays the same.
Expr through_pinv(Expr a, Expr p, Expr by_p) {
  if (a.size() == 0) return adjoint(by_p);
  // The products of p with itself may be beyond the type where the result is not.
  const Expr largest = apply("stop_gradient", reduce("max", abs(p), {-2, -1}));
  const Expr unit = cast(where(equal(largest, 0), 1, largest), p.dtype());
  a = a * unit;
  p = p / unit;
  by_p = by_p * unit;
  const Expr ph = adjoint(p);
  const Expr left = matmul(adjoint(by_p), p, ph), right = matmul(ph, p, adjoint(by_p));
  return (left - matmul(a, p, left) + right - matmul(right, p, a) - matmul(ph, by_p, ph)) * unit;
}

void lstsq_rule(Rule& r) {
  r.expect_inputs(3);
  r.output(matrix_dtype(r, 2));
  r.output(DType::Int32);
  r.output(DType::Int32);
  r.expect_dtype(2, kSingle | kDouble);
  r.shape_of_rank(2, 0);
  const Matrices a = matrices(r), b = matrices(r, 1);
  if (is_known(a.rows) && is_known(b.rows) && a.rows != b.rows) {
    r.refuse(ErrorKind::LinAlg, "the two sides must have equally many rows");
  }
  const Matrices x = {r.broadcast(a.batch, b.batch), a.columns, b.columns};
  r.set_shape(x.shape({x.rows, x.columns}));
  for (const size_t output : {1, 2}) r.set_shape(x.batch, output);
}

// LAPACK takes a cutoff outside (0, 1) to mean its own precision.
Expr least_squares_cutoff(Expr given) {
  return where((given > 0) & (given < 1), given, epsilon_of(DType::Float64) / 2);
}

Exprs decompose_lstsq(Call& c) {
  if (c[0].size() == 0) return {};
  const auto [v, uh, rank, info] = truncated_svd(c[0], least_squares_cutoff(c[2]));
  const Shape& batch = c.outputs[1].shape;
  return {cast(matmul(v, uh, in_double(c[1])), c.dtype()),
          broadcast_to(reshape(rank, info.shape()), batch), broadcast_to(info, batch)};
}

Exprs simplify_lstsq(Call& c) {
  const Matrices a = matrices(c[0]), b = matrices(c[1]), x = {c.outputs[1].shape, 0, 0};
  if (a.batch == b.batch && b.columns > 0) return {};
  // The rank is wanted even if there is nothing to solve for.
  const Expr sides = b.columns > 0 ? broadcast_to(c[1], x.shape({b.rows, b.columns}))
                                   : full(c.builder, {c.dtype(), x.shape({b.rows, 1})}, 0);
  Exprs results =
      c.builder.add(c.op, {broadcast_to(c[0], x.shape({a.rows, a.columns})), sides, c[2]});
  results[0] = slice(results[0], -1, 0, b.columns);
  return results;
}

Exprs lstsq_gradient(Vjp& s) {
  const Expr p = apply("pinv", s[0], least_squares_cutoff(s[2]));
  return {s.needs[0] ? through_pinv(s[0], p, matmul(s.grad(), adjoint(s[1]))) : Expr{},
          matmul(adjoint(p), s.grad())};
}

}  // namespace
}  // namespace linalg

Ops linalg_least_squares_ops() {
  using namespace linalg;
  return {
      {"householder_qr", householder_qr_rule, kHostFallback},
      {"householder_product(columns)", householder_product_rule, kHostFallback,
       [](Call& c) { return c[0].size() ? Exprs{} : Exprs{identity(c.builder, c.outputs[0])}; }},
      // qr(a; complete): q and r.
      {"qr(complete)", qr_rule, kHostFallback, nullptr, decompose_qr, qr_gradient},
      // pinv(a, cutoff): the pseudo-inverse, and the SVD's info.
      {"pinv", pinv_rule, kHostFallback, nullptr, decompose_pinv,
       [](Vjp& s) { return Exprs{through_pinv(s[0], s.output(), s.grad())}; }},
      {"lstsq", lstsq_rule, kHostFallback, simplify_lstsq, decompose_lstsq, lstsq_gradient},
  };
}

}  // namespace mg
