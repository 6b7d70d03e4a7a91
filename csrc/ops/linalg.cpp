// Inverses of the square matrices in the last two axes, and the gradients of their factorisations.
#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

Shape square_shape(Rule& r) {
  if (is_half(r.common_dtype(kInexact))) r.refuse(ErrorKind::Type, "takes float32 or complex64");
  r.output(r.dtype());
  Shape shape = r.shape();
  r.require(shape.size() >= 2, "needs at least 2 axes");
  int64_t &rows = shape[shape.size() - 2], &columns = shape.back();
  rows = columns = r.same_extent(rows, columns, "the rows and columns of a square matrix");
  return shape;
}

void inverse_rule(Rule& r) {
  r.expect_inputs(1);
  r.set_shape(square_shape(r));
}

// A + iB acts as the real matrix [[A, -B], [B, A]].
Exprs real_inverse(Call& c) {
  if (!is_complex(c.dtype())) return {};
  const int64_t n = c[0].extent(-1);
  const Expr a = apply("real", c[0]), b = apply("imag", c[0]);
  const Expr real = concatenate({concatenate({a, -b}, -1), concatenate({b, a}, -1)}, -2);
  const Expr left = slice(apply("inverse", real), -1, 0, n);
  return {apply("complex", slice(left, -2, 0, n), slice(left, -2, n, n))};
}

Exprs inverse_gradient(Vjp& s) {
  const Expr y = adjoint(s.output());
  return {-matmul(matmul(y, s.grad()), y)};
}

void log_determinant_change_rule(Rule& r) {
  r.expect_inputs(1);
  const Shape shape = square_shape(r);
  r.set_shape({shape.begin(), shape.end() - 2});
}

Exprs log_determinant_gradient(Vjp& s) {
  return {expand_dims(expand_dims(s.grad(), -1), -1) * adjoint(apply("inverse", s[0]))};
}

void cholesky_factor_rule(Rule& r) {
  r.expect_inputs(2);
  r.set_shape(square_shape(r));
  r.require(r.type(0).is_compatible(r.type(1)), "the factor must have the matrix's shape");
}

// The symmetric gradient, as PyTorch gives it.
Exprs cholesky_gradient(Vjp& s) {
  const Expr factor = s.output(), undo = apply("inverse", factor);
  const Expr inner = matmul(adjoint(factor), s.grad());
  const Expr is_lower = iota(s.builder, inner.shape(), inner.rank() - 2) >=
                        iota(s.builder, inner.shape(), inner.rank() - 1);
  return {matmul(matmul(adjoint(undo), where(is_lower, inner, adjoint(inner)) * 0.5), undo)};
}

}  // namespace

Ops linalg_ops() {
  return {
      {"inverse", inverse_rule, 0, real_inverse, nullptr, inverse_gradient},
      // The loops that factorise a matrix are not differentiated; these two give their gradients.
      // log_determinant_change(a): zero, with the gradient of log(det(a)).
      {"log_determinant_change", log_determinant_change_rule, 0, nullptr,
       [](Call& c) { return Exprs{full(c.builder, c.outputs[0], 0)}; }, log_determinant_gradient},
      // cholesky_factor(a, factor): the lower factor, with its gradient by a.
      {"cholesky_factor", cholesky_factor_rule, 0, nullptr, [](Call& c) { return Exprs{c[1]}; },
       cholesky_gradient},
  };
}

}  // namespace mg
