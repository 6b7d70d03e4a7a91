// Reverse-mode differentiation. It runs at specialisation, so it sees concrete shapes only.
#pragma once

#include "graph/builder.h"

namespace mg {

// An alias of x that is never folded or merged, so that a gradient can be taken with respect to it.
Expr watch(Expr x);

// The gradients of `outputs`, weighted by `grads`, with respect to `watched`, which come from
// watch(). One that the outputs do not depend on gets zeros.
Exprs backpropagate(const Exprs& outputs, const Exprs& grads, const Exprs& watched);

// Differentiates what `forward` builds from the inputs of a node, in place of the node itself.
Exprs differentiate(Vjp& vjp, const std::function<Exprs(const Exprs&)>& forward);

// What an op without a gradient rule gets.
Exprs differentiate_decomposition(Vjp& vjp);

// Applies a gradient rule in float32 where the node has 16-bit floats, with its outputs made anew.
Exprs in_compute_type(Vjp& vjp, const std::function<Exprs(Vjp&)>& rule);

// Raises, naming the op, if `loss` depends on one of `sources` through an op without a gradient.
void check_differentiable(const Graph& recorded, Value loss, const Values& sources);

}  // namespace mg
