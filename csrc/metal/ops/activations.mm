// Activations, softmax and its loss.
#include "metal/translator.h"

namespace mg::metal {

// MPSGraph's own turns NaN into 0 (B36).
Outputs translate_relu(const Site& site) { return maximum(site[0], 0); }

Outputs translate_leaky_relu(const Site& site) {
  const Tensor& x = site[0];
  MPSGraphTensor* raw = [site.graph leakyReLUWithTensor:x.raw
                                                  alpha:site.attrs.real("slope")
                                                   name:nil];
  return site.target.fast_math ? x.with(raw) : where(is_nan(x), x, x.with(raw));  // B36
}

Outputs translate_sigmoid(const Site& site) { return sigmoid(site[0]); }

Outputs translate_softmax(const Site& site) {
  const int64_t axis = site.attrs.integer("axis");
  const bool is_folded = site[0].rank() > 4;  // B8
  const Tensor x = is_folded ? around(site[0], axis) : site[0];
  return x.with([site.graph softMaxWithTensor:x.raw axis:is_folded ? 1 : axis name:nil]);
}

// Apple writes this loss as the logarithm of a softmax, which could underflow. So it sees logits
// that are not far below the largest, and what that leaves out is added exactly.
Outputs translate_softmax_cross_entropy(const Site& site) {
  constexpr double kLowestLogit = -60;
  const int64_t axis = site.attrs.integer("axis"), classes = site[0].shape[axis];
  const Shape column = {site[0].size() / classes, 1};
  const auto as_rows = [&](const Tensor& x) {
    return reshape(transpose(around(x, axis), {0, 2, 1}), {column[0], classes});
  };
  const Tensor logits = as_rows(site[0]), labels = as_rows(site[1]);
  const Tensor shifted =
      logits - logits.with([site.graph reductionMaximumPropagateNaNWithTensor:logits.raw
                                                                         axes:@[ @1 ]
                                                                         name:nil],
                           column);
  const Tensor raised = maximum(shifted, kLowestLogit);
  MPSGraphTensor* loss =
      [site.graph softMaxCrossEntropyWithSourceTensor:raised.raw
                                         labelsTensor:labels.raw
                                                 axis:1
                                        reductionType:MPSGraphLossReductionTypeAxis
                                                 name:nil];
  const Tensor excess = labels * (raised - shifted);
  return with_static_shape(logits.with(loss, column)) +
         excess.with([site.graph reductionSumWithTensor:excess.raw axis:1 name:nil], column);
}

}  // namespace mg::metal
