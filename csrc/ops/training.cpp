// Random numbers and optimiser steps, which Metal has as ops of its own.
#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

void random_rule(Rule& r) {
  r.expect_inputs(1);
  r.require(r.type(0).is_compatible({DType::Int64, {2}}), "the state must be int64 (2,)");
  r.output(DType::Float32);
  r.set_shape(r.extents("shape"));
}

Expr word(Expr like, uint64_t value) {
  return integer_scalar(like.builder(), static_cast<int64_t>(value), DType::UInt64);
}

// SplitMix64's output function (Steele, Lea and Flood, 2014).
Expr mix(Expr z) {
  z = (z ^ binary("right_shift", z, 30)) * word(z, 0xBF58476D1CE4E5B9);
  z = (z ^ binary("right_shift", z, 27)) * word(z, 0x94D049BB133111EB);
  return z ^ binary("right_shift", z, 31);
}

// Each element is a function of its own position, so the draw fuses with whatever uses it.
Exprs decompose_random(Call& c) {
  const Expr state = cast(c[0], DType::UInt64);
  const Expr start = mix(mix(slice(state, 0, 0, 1)) + slice(state, 0, 1, 1));
  const Expr position = iota(c.builder, {c.outputs[0].size()}, 0, DType::UInt64);
  const Expr bits =
      binary("right_shift", mix(start + position * word(state, 0x9E3779B97F4A7C15)), 40);
  return {reshape(cast(cast(bits, DType::Int32), DType::Float32) * 0x1p-24, c.shape())};
}

// `Tensors` inputs of one shape, then `Scalars`, all float32.
template <size_t Tensors, size_t Scalars, size_t Outputs>
void update_rule(Rule& r) {
  r.expect_inputs(Tensors + Scalars);
  for (size_t i = 0; i < Tensors + Scalars; ++i) {
    const TensorType wanted{DType::Float32, i < Tensors ? r.shape() : Shape{}};
    r.require(r.type(i).is_compatible(wanted), "input ", i, " must be ", wanted);
  }
  for (size_t i = 0; i < Outputs; ++i) {
    r.output(DType::Float32);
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

Ops training_ops() {
  return {
      // random_uniform(state; shape): float32 in [0, 1), a function of the key and the run number.
      {"random_uniform", random_rule, 0, nullptr, decompose_random},
      // sgd_update(value, gradient, rate)
      {"sgd_update", update_rule<2, 1, 1>, 0, nullptr,
       [](Call& c) { return Exprs{c[0] - c[2] * c[1]}; }},
      // adam_update(value, gradient, mean, square, rate, beta1, beta2, eps) gives the next value,
      // mean and square. The caller puts the bias corrections into `rate` and `eps`.
      {"adam_update", update_rule<4, 4, 3>, 0, nullptr, decompose_adam},
  };
}

}  // namespace mg
