// Singular values and eigenvalues, with their vectors. docs/primitives.md has their forms.
#include "ops/linalg.h"

namespace mg {
namespace linalg {
namespace {

// How much of the gradient by a complex vector may be by its phase, as rounding errors are.
constexpr double kPhaseTolerance = 1e-2;

// `turning` is the gradient by the phase of each vector, and `grad` that by the vectors.
Expr unless_phase_matters(Expr result, Expr turning, Expr grad) {
  const Expr largest = reshape(reduce("max", abs(grad), {-2}), turning.shape());
  return checked(result, abs(turning) > (largest + 1) * kPhaseTolerance, ErrorKind::LinAlg,
                 "the loss depends on the phase of a complex vector, which is arbitrary");
}

// values[j] - values[i] at (i, j), and 1 on the diagonal.
Expr gaps_between(Expr values) {
  const Expr gaps = expand_dims(values, -2) - expand_dims(values, -1);
  return where(is_diagonal(gaps), 1, gaps);
}

Expr with_diagonal(Expr x, Expr values) {
  return where(is_diagonal(x), as_row(values, x.dtype()), x);
}

Expr skew(Expr x) { return x - adjoint(x); }

void svd_rule(Rule& r) {
  r.expect_inputs(1);
  const std::string& vectors = r.choice("vectors", {"none", "reduced", "full"});
  const size_t factors = vectors == "none" ? 0 : 2;
  r.output(real_type(matrix_dtype(r)));
  for (size_t i = 0; i < factors; ++i) r.output(r.dtype());
  r.output(DType::Int32);
  const Matrices a = matrices(r);
  r.set_shape(a.shape({a.shorter()}));
  r.set_shape(a.batch, factors + 1);
  if (factors == 0) return;
  r.set_shape(a.shape({a.rows, vectors == "full" ? a.rows : a.shorter()}), 1);
  r.set_shape(a.shape({vectors == "full" ? a.columns : a.shorter(), a.columns}), 2);
}

Exprs svd_of_empty(Call& c) {
  if (c[0].size() > 0 || c.outputs.size() == 2) return {};
  return {full(c.builder, c.outputs[0], 0), identity(c.builder, c.outputs[1]),
          identity(c.builder, c.outputs[2]), full(c.builder, c.outputs[3], 0)};
}

Exprs svd_gradient(Vjp& s) {
  const DType dtype = s[0].dtype();
  const int64_t k = s.output().extent(-1);
  const auto [values, u, vh, info] =
      s.outputs.size() == 2
          ? reduced_svd(s[0])
          : Svd{s.output(), slice(s.outputs[1], -1, 0, k), slice(s.outputs[2], -2, 0, k), {}};
  if (s.outputs.size() == 2 || (is_unused(s.grads[1]) && is_unused(s.grads[2]))) {
    return {matmul(u * as_row(s.grad(), dtype), vh)};
  }
  const Expr by_u = of_unique_vectors(s.grads[1], -1, k),
             by_vh = of_unique_vectors(s.grads[2], -2, k);
  const Expr row = as_row(values, dtype), column = as_column(values, dtype);
  const Expr in_u = matmul(adjoint(u), by_u), in_vh = matmul(by_vh, adjoint(vh));
  // The difference of the squares is divided by in two steps, so that it cannot overflow.
  const Expr sums = where(is_diagonal(in_u), 1, row + column);
  Expr inner = (skew(in_u) * row - column * skew(in_vh)) / sums / cast(gaps_between(values), dtype);
  Expr along = s.grad();
  if (is_complex(dtype)) {
    const Expr turning = apply("imag", diagonal(in_u));
    const Expr of_both = turning - apply("imag", diagonal(in_vh));
    inner = unless_phase_matters(inner, of_both, concatenate({by_u, adjoint(by_vh)}, -2));
    const bool is_free = is_unused(s.grads[1]) || is_unused(s.grads[2]);
    if (!is_free) along = apply("complex", along, turning / values);
  }
  inner = with_diagonal(inner, along);
  // The longer vectors can also leave the space that they span.
  if (u.extent(-2) > k && !is_unused(s.grads[1])) {
    return {matmul(matmul(u, inner - in_u / row) + by_u / row, vh)};
  }
  if (vh.extent(-1) > k && !is_unused(s.grads[2])) {
    return {matmul(u, matmul(inner - in_vh / column, vh) + by_vh / column)};
  }
  return {matmul(u, inner, vh)};
}

template <bool IsHermitian>
void eigen_rule(Rule& r) {
  r.expect_inputs(1);
  const bool has_vectors = r.attrs.flag("vectors");
  const DType dtype = IsHermitian ? matrix_dtype(r) : complex_type(matrix_dtype(r));
  r.output(IsHermitian ? real_type(dtype) : dtype);
  if (has_vectors) r.output(dtype);
  r.output(DType::Int32);
  const Matrices a = square_matrices(r);
  r.set_shape(a.shape({a.rows}));
  if (has_vectors) r.set_shape(a.shape({a.rows, a.rows}), 1);
  r.set_shape(a.batch, has_vectors ? 2 : 1);
}

Expr eigenvectors(const Vjp& s) {
  return s.attrs.flag("vectors") ? s.outputs[1]
                                 : s.builder.add(s.op, s.inputs, {{"vectors", 1}})[1];
}

bool uses_vectors(const Vjp& s) { return s.attrs.flag("vectors") && !is_unused(s.grads[1]); }

// The gradient by the vectors, in their own basis.
Expr in_eigenvectors(const Vjp& s) {
  const Expr inner = matmul(adjoint(s.outputs[1]), s.grads[1]);
  if (!is_complex(inner.dtype())) return inner;
  return unless_phase_matters(inner, apply("imag", diagonal(inner)), s.grads[1]);
}

// The symmetric gradient, as PyTorch gives it.
Exprs eigh_gradient(Vjp& s) {
  const Expr v = eigenvectors(s);
  if (!uses_vectors(s)) return {matmul(v * as_row(s.grad(), v.dtype()), adjoint(v))};
  const Expr inner = skew(in_eigenvectors(s)) * 0.5 / cast(gaps_between(s.output()), v.dtype());
  return {matmul(v, with_diagonal(inner, s.grad()), adjoint(v))};
}

Exprs eig_gradient(Vjp& s) {
  const Expr v = eigenvectors(s), vh = adjoint(v);
  if (!uses_vectors(s)) return {solve(vh, as_column(s.grad(), v.dtype()) * vh)};
  const Expr inner = in_eigenvectors(s);
  // The vectors keep a length of 1.
  const Expr stretching = matmul(vh, v * as_row(apply("real", diagonal(inner)), v.dtype()));
  const Expr mixing = (inner - stretching) / conj(gaps_between(s.output()));
  return {solve(vh, matmul(with_diagonal(mixing, s.grad()), vh))};
}

}  // namespace
}  // namespace linalg

Ops linalg_spectra_ops() {
  using namespace linalg;
  return {
      {"svd(vectors)", svd_rule, kHostFallback, svd_of_empty, nullptr, svd_gradient},
      {"eigh(vectors)", eigen_rule<true>, kHostFallback, nullptr, nullptr, eigh_gradient},
      {"eig(vectors)", eigen_rule<false>, kHostFallback, nullptr, nullptr, eig_gradient},
  };
}

}  // namespace mg
