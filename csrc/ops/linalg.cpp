// Linear systems, inverses, determinants and Cholesky factors. docs/primitives.md has their forms.
#include "ops/linalg.h"

#include <algorithm>

#include "graph/region.h"

namespace mg {
namespace linalg {

Shape Matrices::shape(const Shape& last) const {
  Shape whole = batch;
  whole.insert(whole.end(), last.begin(), last.end());
  return whole;
}

DType matrix_dtype(const Rule& r, size_t count) {
  return r.common_dtype(kSingle | kDouble | kComplex, 0, count - 1);
}

static Matrices matrices_of(const Shape& shape) {
  return {{shape.begin(), shape.end() - 2}, shape[shape.size() - 2], shape.back()};
}

Matrices matrices(const Rule& r, size_t input) {
  if (r.rank(input) < 2) r.refuse(ErrorKind::LinAlg, "needs matrices, which have at least 2 axes");
  return matrices_of(r.shape(input));
}

Matrices square_matrices(const Rule& r) {
  Matrices a = r.rank() < 2 ? Matrices{} : matrices(r);
  if (r.rank() < 2 || (is_known(a.shorter()) && a.rows != a.columns)) {
    r.refuse(ErrorKind::LinAlg, "needs square matrices in the last two axes");
  }
  a.rows = a.columns = std::max(a.rows, a.columns);
  return a;
}

Matrices matrices(Expr x) { return matrices_of(x.shape()); }

Expr diagonal_offsets(Expr x) {
  return iota(x.builder(), {1, x.extent(-1)}, 1) - iota(x.builder(), {x.extent(-2), 1}, 0);
}

Expr identity(Builder& builder, const TensorType& type) {
  return broadcast_to(cast(is_diagonal(full(builder, type, 0)), type.dtype), type.shape);
}

Expr diagonal(Expr x) {
  const int64_t n = x.extent(-1);
  return slice(reshape(x, matrices(x).shape({n * n})), -1, 0, n, n + 1);
}

Expr matmul(Expr a, Expr b, Expr c) {
  const double i = a.extent(-2), j = a.extent(-1), k = c.extent(-2), l = c.extent(-1);
  return i * k * (j + l) <= j * l * (i + k) ? matmul(matmul(a, b), c) : matmul(a, matmul(b, c));
}

Svd reduced_svd(Expr a) {
  const Exprs parts = a.builder().add("svd", {a}, {{"vectors", "reduced"}});
  return {parts[0], parts[1], parts[2], parts[3]};
}

bool is_unused(Expr grad) {
  if (grad.is("broadcast_to")) grad = grad.input(0);
  if (!grad.is("constant") || grad.size() != 1) return false;
  const Bytes bytes = grad.constant()->bytes();
  return std::all_of(bytes.get(), bytes.get() + itemsize(grad.dtype()),
                     [](std::byte byte) { return byte == std::byte{0}; });
}

Expr of_unique_vectors(Expr grad, int64_t axis, int64_t count) {
  const int64_t others = grad.extent(axis) - count;
  if (others == 0) return grad;
  return checked(slice(grad, axis, 0, count), abs(slice(grad, axis, count, others)) > 0,
                 ErrorKind::LinAlg,
                 "the vectors that only complete a basis are not unique, and have no gradient; "
                 "use the reduced factors");
}

namespace {

// Sets the shape of x in a x = b, and returns its batch axes.
Shape set_solution_shape(Rule& r) {
  const Matrices a = square_matrices(r), b = matrices(r, 1);
  const Matrices x = {r.broadcast(a.batch, b.batch),
                      r.same_extent(a.rows, b.rows, "the rows of the two sides"), b.columns};
  r.set_shape(x.shape({x.rows, x.columns}));
  return x.batch;
}

void solve_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(matrix_dtype(r, 2));
  r.output(DType::Int32);
  r.set_shape(set_solution_shape(r), 1);
}

void triangular_solve_rule(Rule& r) {
  r.expect_inputs(2);
  r.attrs.flag("lower");
  r.attrs.flag("unit_diagonal");
  r.output(matrix_dtype(r, 2));
  set_solution_shape(r);
}

// Gives both sides the same batch axes. One matrix is factorised once, for all right-hand sides.
Exprs equal_batches(Call& c) {
  const Matrices a = matrices(c[0]), b = matrices(c[1]);
  if (a.batch == b.batch || c.outputs[0].size() == 0) return {};
  const int64_t n = a.rows;
  const Expr sides = broadcast_to(c[1], c.shape());
  if (element_count(a.batch) > 1) {
    return c.builder.add(c.op, {broadcast_to(c[0], matrices(sides).shape({n, n})), sides}, c.attrs);
  }
  const Expr columns = move_axis(sides, -2, 0);
  Exprs results = c.builder.add(c.op, {reshape(c[0], {n, n}), reshape(columns, {n, -1})}, c.attrs);
  results[0] = move_axis(reshape(results[0], columns.shape()), 0, -2);
  if (results.size() > 1) results[1] = broadcast_to(results[1], c.outputs[1].shape);
  return results;
}

Exprs solve_gradient(Vjp& s) {
  const Expr by_b = solve(adjoint(s[0]), s.grad());
  return {s.needs[0] ? -matmul(by_b, adjoint(s.output())) : Expr{}, by_b};
}

Exprs triangular_solve_gradient(Vjp& s) {
  const bool lower = s.attrs.flag("lower");
  const Expr by_b =
      apply("triangular_solve", {adjoint(s[0]), s.grad()}, s.attrs.with({"lower", !lower}));
  if (!s.needs[0]) return {{}, by_b};
  const Expr depth = lower ? -diagonal_offsets(s[0]) : diagonal_offsets(s[0]);
  const Expr is_read = s.attrs.flag("unit_diagonal") ? depth > 0 : depth >= 0;
  return {where(is_read, -matmul(by_b, adjoint(s.output())), 0), by_b};
}

void inverse_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(matrix_dtype(r));
  const Matrices a = square_matrices(r);
  r.set_shape(a.shape({a.rows, a.rows}));
}

Expr inverse_by_solving(Expr a) { return solve(a, identity(a.builder(), a.type())); }

// In a package, MPSGraph inverts float32 only. A + iB acts as the real matrix [[A, -B], [B, A]].
Exprs decompose_inverse(Call& c) {
  if (c.dtype() != DType::Complex64) return {inverse_by_solving(c[0])};
  const int64_t n = c[0].extent(-1);
  const Expr a = apply("real", c[0]), b = apply("imag", c[0]);
  const Expr real = concatenate({concatenate({a, -b}, -1), concatenate({b, a}, -1)}, -2);
  const Expr left = slice(apply("inverse", real), -1, 0, n);
  return {apply("complex", slice(left, -2, 0, n), slice(left, -2, n, n))};
}

Exprs inverse_gradient(Vjp& s) {
  const Expr y = adjoint(s.output());
  return {-matmul(y, s.grad(), y)};
}

void det_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(matrix_dtype(r));
  r.set_shape(square_matrices(r).batch);
}

void slogdet_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(matrix_dtype(r));
  r.output(real_type(r.dtype()));
  for (const size_t output : {0, 1}) r.set_shape(square_matrices(r).batch, output);
}

Exprs determinant_of_empty(Call& c) {
  if (c[0].size() > 0) return {};
  Exprs results = {full(c.builder, c.outputs[0], 1)};
  if (c.outputs.size() > 1) results.push_back(full(c.builder, c.outputs[1], 0));
  return results;
}

Expr is_regular(Expr det) {
  return (abs(det) >= smallest_normal(det.dtype())) & (abs(det) <= largest_finite(det.dtype()));
}

// The conjugates of the cofactors. Both factors come from one LU factorisation, so their errors
// cancel even if the matrix is nearly singular.
Expr regular_cofactors(Expr a, Expr det) {
  return per_matrix(conj(det)) * adjoint(inverse_by_solving(a));
}

// The same for any matrix. Where a formula is not wanted it gets a harmless matrix, so that no NaN
// reaches a second derivative.
Expr any_cofactors(Expr a, Expr det) {
  const Expr regular = per_matrix(is_regular(det));
  const Expr harmless =
      where(is_diagonal(a), iota(a.builder(), {a.extent(-1)}, 0, a.dtype()) + 1, 0);
  const auto [s, u, vh, info] = reduced_svd(where(regular, harmless, a));
  const Expr others = reduce("prod", where(is_diagonal(a), 1, expand_dims(s, -2)), {-1});
  const Expr phase = per_matrix(conj(apply("det", u) * apply("det", vh)));
  return where(regular, regular_cofactors(where(regular, a, harmless), det),
               phase * matmul(u, cast(others, a.dtype()) * vh));
}

// Singular values cost many times an LU factorisation, so they are found only when needed.
Exprs det_gradient(Vjp& s) {
  const auto branch = [&](Expr (*cofactors)(Expr, Expr)) -> RegionPtr {
    Builder builder;
    builder.origin = s.builder.origin;
    const Expr a = builder.parameter(s[0].type()), det = builder.parameter(s.output().type());
    return std::make_shared<Graph>(builder.finish({cofactors(a, det)}));
  };
  const Expr all_regular = reshape(reduce("min", reshape(is_regular(s.output()), {-1}), {0}), {});
  return {per_matrix(s.grad()) *
          apply("cond", {all_regular, s[0], s.output()},
                {{"then", branch(regular_cofactors)}, {"else", branch(any_cofactors)}})};
}

Exprs slogdet_gradient(Vjp& s) {
  Expr by_log = s.grads[1];
  if (is_complex(s[0].dtype())) {
    by_log = apply("complex", by_log, apply("imag", s.grad() * conj(s.output())));
  }
  if (is_unused(by_log)) return {};
  return {per_matrix(by_log) * adjoint(inverse_by_solving(s[0]))};
}

void cholesky_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(matrix_dtype(r));
  r.output(DType::Int32);
  const Matrices a = square_matrices(r);
  r.set_shape(a.shape({a.rows, a.rows}));
  r.set_shape(a.batch, 1);
}

// The symmetric gradient, as PyTorch gives it.
Exprs cholesky_gradient(Vjp& s) {
  const Expr upper = adjoint(s.output()), inner = matmul(upper, s.grad());
  const Expr middle = where(diagonal_offsets(inner) <= 0, inner, adjoint(inner)) * 0.5;
  return {adjoint(triangular_solve(upper, adjoint(triangular_solve(upper, middle, false)), false))};
}

void cholesky_factor_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(matrix_dtype(r, 2));
  const Matrices a = square_matrices(r);
  r.set_shape(a.shape({a.rows, a.rows}));
  r.require(r.type(0).is_compatible(r.type(1)), "the factor must have the matrix's shape");
}

}  // namespace
}  // namespace linalg

Ops linalg_ops() {
  using namespace linalg;
  return {
      {"solve", solve_rule, kHostFallback, equal_batches, nullptr, solve_gradient},
      {"triangular_solve(lower, unit_diagonal)", triangular_solve_rule, kHostFallback,
       equal_batches, nullptr, triangular_solve_gradient},
      {"inverse", inverse_rule, kHostFallback, nullptr, decompose_inverse, inverse_gradient},
      {"det", det_rule, kHostFallback, determinant_of_empty, nullptr, det_gradient},
      {"slogdet", slogdet_rule, kHostFallback, determinant_of_empty, nullptr, slogdet_gradient},
      {"cholesky", cholesky_rule, kHostFallback, nullptr, nullptr, cholesky_gradient},

      // Saved graphs may factorise in loops of their own, and take the gradients from these two.
      // log_determinant_change(a): zero, with the gradient of log(det(a)).
      {"log_determinant_change", det_rule, 0, nullptr,
       [](Call& c) { return Exprs{full(c.builder, c.outputs[0], 0)}; },
       [](Vjp& s) { return Exprs{per_matrix(s.grad()) * adjoint(apply("inverse", s[0]))}; }},
      // cholesky_factor(a, factor): the lower factor, with its gradient by a.
      {"cholesky_factor", cholesky_factor_rule, 0, nullptr, [](Call& c) { return Exprs{c[1]}; },
       cholesky_gradient},
  };
}

}  // namespace mg
