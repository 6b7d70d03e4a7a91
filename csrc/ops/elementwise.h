// The rules and helpers that the families of elementwise ops share.
#pragma once

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {

inline void set_broadcast_shape(Rule& r) {
  Shape shape;
  for (size_t i = 0; i < r.input_count(); ++i) shape = r.broadcast(shape, r.shape(i));
  r.set_shape(std::move(shape));
}

// `Arity` inputs of one allowed type give that type.
template <size_t Arity, unsigned Allowed>
void elementwise_rule(Rule& r) {
  r.expect_inputs(Arity);
  r.output(r.common_dtype(Allowed));
  set_broadcast_shape(r);
}

// The same, but giving bool.
template <size_t Arity, unsigned Allowed>
void predicate_rule(Rule& r) {
  r.expect_inputs(Arity);
  r.common_dtype(Allowed);
  r.output(DType::Bool);
  set_broadcast_shape(r);
}

// For ops that pass their first input on.
inline void first_input_rule(Rule& r) {
  r.output(r.dtype());
  r.set_shape(r.shape());
}
inline Exprs first_input(Call& c) { return {c[0]}; }

// The gradient of a function of one input, real or holomorphic, from its derivative.
inline Exprs chain(const Vjp& s, Expr derivative) { return {s.grad() * conj(derivative)}; }
inline Exprs zero_gradient(Vjp& s) { return Exprs(s.inputs.size()); }
inline Exprs unchanged_gradient(Vjp& s) { return {s.grad()}; }

// A float32 or float64 as the signed integer with the same bits.
inline Expr as_signed_bits(Expr x) {
  const DType integer = is_double(x.dtype()) ? DType::Int64 : DType::Int32;
  return apply("bitcast", Exprs{x}, {{"dtype", integer}});
}

// The derivative of the sigmoid, with its relative accuracy in both tails. x may be complex.
Expr sigmoid_derivative(Expr x);

// An op on complex numbers in terms of their parts; {} for other types (elementwise_complex.cpp).
Exprs decompose_complex(Call& c);

}  // namespace mg
