// Gradients, and the markers that steer them.
#include "graph/gradient.h"
#include "ops/elementwise.h"

namespace mg {
namespace {

void gradients_rule(Rule& r) {
  r.expect_inputs(2, SIZE_MAX);
  if (!is_float(r.dtype())) r.refuse(ErrorKind::Type, "the loss must be of float type");
  for (size_t i = 1; i < r.input_count(); ++i) {
    if (!is_inexact(r.dtype(i))) {
      r.refuse(ErrorKind::Type, "only float and complex tensors have gradients");
    }
    r.output(r.dtype(i));
    if (r.type(i).ranked) r.set_shape(r.shape(i), i - 1);
  }
}

Exprs expand_gradients(Call& c) {
  return backpropagate({c[0]}, {full_like(c[0], 1)}, Exprs(c.inputs.begin() + 1, c.inputs.end()));
}

constexpr unsigned kMarker = kOpaque | kKeepsPrecision;

}  // namespace

Ops autodiff_ops() {
  return {
      {.name = "watch",
       .rule = first_input_rule,
       .traits = kMarker,
       .decompose = first_input,
       .gradient = unchanged_gradient},
      {.name = "stop_gradient",
       .rule = first_input_rule,
       .traits = kMarker,
       .decompose = first_input,
       .gradient = zero_gradient},
      // gradients(loss, sources...): those of the sum of the loss's elements.
      {.name = "gradients", .rule = gradients_rule, .simplify = expand_gradients},
  };
}

}  // namespace mg
