// Optimiser steps, which Metal has as ops of its own.
#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

// `Tensors` inputs of one shape, then `Scalars`, all float32 or all float64.
template <size_t Tensors, size_t Scalars, size_t Outputs>
void update_rule(Rule& r) {
  r.expect_inputs(Tensors + Scalars);
  const DType dtype = r.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  for (size_t i = 0; i < Tensors + Scalars; ++i) {
    const TensorType wanted{dtype, i < Tensors ? r.shape() : Shape{}};
    r.require(r.type(i).is_compatible(wanted), "input ", i, " must be ", wanted);
  }
  for (size_t i = 0; i < Outputs; ++i) {
    r.output(dtype);
    r.set_shape(r.shape(), i);
  }
}

Exprs decompose_adam(Call& c) {
  const Expr grad = c[1], rate = c[4], beta1 = c[5], beta2 = c[6], eps = c[7];
  const Expr mean = beta1 * c[2] + (1 - beta1) * grad;
  const Expr square = beta2 * c[3] + (1 - beta2) * grad * grad;
  return {c[0] - rate * mean / (sqrt(square) + eps), mean, square};
}

}  // namespace

Ops optim_ops() {
  return {
      // sgd_update(value, gradient, rate)
      {"sgd_update", update_rule<2, 1, 1>, 0, nullptr,
       [](Call& c) { return Exprs{c[0] - c[2] * c[1]}; }},
      // adam_update(value, gradient, mean, square, rate, beta1, beta2, eps) gives the next value,
      // mean and square. The caller puts the bias corrections into `rate` and `eps`.
      {"adam_update", update_rule<4, 4, 3>, 0, nullptr, decompose_adam},
  };
}

}  // namespace mg
