// What the ops on batches of matrices share. A matrix is in the last two axes.
#pragma once

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg::linalg {

struct Matrices {
  Shape batch;
  int64_t rows, columns;

  // kUnknown if either extent is.
  int64_t shorter() const { return std::min(rows, columns); }
  // The batch axes, and then these.
  Shape shape(const Shape& last) const;
};

// For rules.

// The type that the first `count` inputs share, which must be one that LAPACK has.
DType matrix_dtype(const Rule& r, size_t count = 1);
Matrices matrices(const Rule& r, size_t input = 0);
Matrices square_matrices(const Rule& r);

// For decompositions and gradients.

Matrices matrices(Expr x);
// The column minus the row of each element of one of x's matrices.
Expr diagonal_offsets(Expr x);
inline Expr is_diagonal(Expr x) { return equal(diagonal_offsets(x), 0); }
Expr identity(Builder& builder, const TensorType& type);
// Of square matrices.
Expr diagonal(Expr x);
// A vector as a row or a column of this type, so that a product with it scales a matrix.
inline Expr as_row(Expr v, DType dtype) { return expand_dims(cast(v, dtype), -2); }
inline Expr as_column(Expr v, DType dtype) { return expand_dims(cast(v, dtype), -1); }
// One number for each matrix, so that it broadcasts over the matrix.
inline Expr per_matrix(Expr v) { return expand_dims(expand_dims(v, -1), -1); }
// a b c, in the cheaper order.
Expr matmul(Expr a, Expr b, Expr c);
using mg::matmul;

inline Expr solve(Expr a, Expr b) { return apply("solve", a, b); }
inline Expr triangular_solve(Expr a, Expr b, bool lower) {
  return apply("triangular_solve", {a, b}, {{"lower", lower}});
}

struct Svd {
  Expr s, u, vh, info;
};
Svd reduced_svd(Expr a);

// Whether this is the gradient of an output that the loss does not use.
bool is_unused(Expr grad);
// The first `count` vectors along an axis of a gradient. The others complete a basis in an
// arbitrary way, so the run fails if the loss depends on them.
Expr of_unique_vectors(Expr grad, int64_t axis, int64_t count);

}  // namespace mg::linalg
