// Whole layers, and the random numbers and optimiser steps that train them.
#include <cmath>

#include "metal/translator.h"
#include "ops/recurrent.h"

namespace mg::metal {
namespace {

using Raw = MPSGraphTensor*;

Tensor softmax(const Site& site) {
  const int64_t axis = site.attrs.integer("axis");
  const bool is_folded = site[0].rank() > 4;  // B8
  const Tensor x = is_folded ? around(site[0], axis) : site[0];
  return x.with([site.graph softMaxWithTensor:x.raw axis:is_folded ? 1 : axis name:nil]);
}

// Apple writes this loss as the logarithm of a softmax, which could underflow. So it sees logits
// that are not far below the largest, and what that leaves out is added exactly.
Tensor softmax_cross_entropy(const Site& site) {
  constexpr double kLowestLogit = -60;
  const int64_t axis = site.attrs.integer("axis"), classes = site[0].shape[axis];
  const Shape column = {site[0].size() / classes, 1};
  const auto as_rows = [&](const Tensor& x) {
    return reshape(transpose(around(x, axis), {0, 2, 1}), {column[0], classes});
  };
  const Tensor logits = as_rows(site[0]), labels = as_rows(site[1]);
  const Tensor shifted =
      logits - logits.with([site.graph reductionMaximumPropagateNaNWithTensor:logits.raw
                                                                         axis:1
                                                                         name:nil],
                           column);
  const Tensor raised = maximum(shifted, kLowestLogit);
  Raw loss = [site.graph softMaxCrossEntropyWithSourceTensor:raised.raw
                                                labelsTensor:labels.raw
                                                        axis:1
                                               reductionType:MPSGraphLossReductionTypeAxis
                                                        name:nil];
  const Tensor excess = labels * (raised - shifted);
  return with_static_shape(logits.with(loss, column)) +
         excess.with([site.graph reductionSumWithTensor:excess.raw axis:1 name:nil], column);
}

Tensor batch_norm(const Site& site) {
  const Tensor x = site[0].rank() <= 4 ? site[0] : around(site[0], 1);  // B8
  Shape per_channel(x.rank(), 1);                                       // B4
  per_channel[1] = x.shape[1];
  return x.with([site.graph normalizationWithTensor:x.raw
                                         meanTensor:reshape(site[1], per_channel).raw
                                     varianceTensor:reshape(site[2], per_channel).raw
                                        gammaTensor:reshape(site[3], per_channel).raw
                                         betaTensor:reshape(site[4], per_channel).raw
                                            epsilon:site.attrs.real("eps")
                                               name:nil]);
}

Tensor layer_norm(const Site& site) {
  const int64_t width =
      element_count(Shape(site.shape().end() - site.attrs.integer("rank"), site.shape().end()));
  const Tensor x = reshape(site[0], {site[0].size() / width, width});
  Raw mean = [site.graph meanOfTensor:x.raw axes:@[ @1 ] name:nil];
  Raw variance = [site.graph varianceOfTensor:x.raw meanTensor:mean axes:@[ @1 ] name:nil];
  return x.with([site.graph normalizationWithTensor:x.raw
                                         meanTensor:mean
                                     varianceTensor:variance
                                        gammaTensor:reshape(site[1], {1, site[1].size()}).raw
                                         betaTensor:reshape(site[2], {1, site[2].size()}).raw
                                            epsilon:site.attrs.real("eps")
                                               name:nil]);
}

// What is added to the scores, at their whole shape. It is finite (B67, B68).
Tensor attention_mask(const Site& site, const Shape& scores) {
  constexpr double kExcluded = -1e30;
  constexpr double kBarred = 2 * kExcluded;  // for -inf, which must lose even to those
  Tensor mask = site.inputs.size() > 3
                    ? where(equal(site[3], -INFINITY), kBarred, maximum(site[3], kExcluded))
                    : number(site[0], 0);
  if (site.attrs.flag("causal")) {
    const Tensor query = coordinates(site.graph, {scores[2], 1}, 0);
    mask = where(coordinates(site.graph, {1, scores[3]}, 1) <= query, mask, kBarred);
  }
  return broadcast(mask, scores);
}

Tensor attention(const Site& site) {
  const Tensor &query = site[0], &key = site[1], &value = site[2];
  const Shape scores = {query.shape[0], query.shape[1], query.shape[2], key.shape[2]};
  const bool is_masked = site.inputs.size() > 3 || site.attrs.flag("causal");
  if (@available(macOS 15.0, *)) {
    return site.output([site.graph
        scaledDotProductAttentionWithQueryTensor:query.raw
                                       keyTensor:key.raw
                                     valueTensor:value.raw
                                      maskTensor:is_masked ? attention_mask(site, scores).raw : nil
                                           scale:site.attrs.real("scale")
                                            name:nil]);
  }
  fail(ErrorKind::NotImplemented, "MPSGraph's attention needs macOS 15");
}

Raw simple_rnn(const Site& site, const Tensor& x) {
  MPSGraphSingleGateRNNDescriptor* descriptor = [MPSGraphSingleGateRNNDescriptor descriptor];
  descriptor.activation =
      site.attrs.text("cell") == "relu" ? MPSGraphRNNActivationRelu : MPSGraphRNNActivationTanh;
  return [site.graph singleGateRNNWithSourceTensor:x.raw
                                   recurrentWeight:site[kHiddenWeights].raw
                                       inputWeight:site[kInputWeights].raw
                                              bias:(site[kInputBias] + site[kHiddenBias]).raw
                                         initState:site[kHidden].raw
                                        descriptor:descriptor
                                              name:nil][0];
}

// PyTorch's gates are reset, update and candidate, and the candidate's hidden bias is reset too.
Raw gru(const Site& site, const Tensor& x) {
  MPSGraphGRUDescriptor* descriptor = [MPSGraphGRUDescriptor descriptor];
  descriptor.resetGateFirst = YES;
  descriptor.resetAfter = YES;
  descriptor.flipZ = NO;
  const int64_t width = site[kHidden].shape[1];
  const Tensor is_gate = coordinates(site.graph, {3 * width}, 0) < 2 * width;
  const Tensor bias = site[kInputBias] + where(is_gate, site[kHiddenBias], 0);
  return [site.graph GRUWithSourceTensor:x.raw
                         recurrentWeight:site[kHiddenWeights].raw
                             inputWeight:site[kInputWeights].raw
                                    bias:bias.raw
                               initState:site[kHidden].raw
                                    mask:nil
                           secondaryBias:slice(site[kHiddenBias], 0, 2 * width, width).raw
                              descriptor:descriptor
                                    name:nil][0];
}

// Its gates are input, forget, candidate and output, as PyTorch's are.
Raw lstm(const Site& site, const Tensor& x) {
  MPSGraphLSTMDescriptor* descriptor = [MPSGraphLSTMDescriptor descriptor];
  descriptor.forgetGateLast = NO;
  descriptor.produceCell = NO;
  return [site.graph LSTMWithSourceTensor:x.raw
                          recurrentWeight:site[kHiddenWeights].raw
                              inputWeight:site[kInputWeights].raw
                                     bias:(site[kInputBias] + site[kHiddenBias]).raw
                                initState:site[kHidden].raw
                                 initCell:site[kCell].raw
                               descriptor:descriptor
                                     name:nil][0];
}

// Reading MPSGraph's cell output has crashed (B68). Given every hidden state the gates need no
// loop, and the last cell is each step's input times all the later forget gates.
Tensor last_cell(const Site& site, const Tensor& x, const Tensor& hidden) {
  const int64_t steps = x.shape[0], batch = x.shape[1], width = hidden.shape[2];
  const auto project = [&](const Tensor& input, const Tensor& weights) {
    const Tensor rows = reshape(input, {steps * batch, input.shape[2]});
    return reshape(product(rows, transpose(weights, {1, 0})), {steps, batch, 4 * width});
  };
  const Tensor previous =
      slice(concatenate({reshape(site[kHidden], {1, batch, width}), hidden}, 0), 0, 0, steps);
  const Tensor gates = project(x, site[kInputWeights]) + project(previous, site[kHiddenWeights]) +
                       (site[kInputBias] + site[kHiddenBias]);
  const auto gate = [&](int64_t index) { return slice(gates, 2, index * width, width); };
  const Tensor forget = sigmoid(gate(1));
  const Tensor kept = forget.with([site.graph cumulativeProductWithTensor:forget.raw
                                                                     axis:0
                                                                exclusive:YES
                                                                  reverse:YES
                                                                     name:nil]);
  const Tensor added = kept * sigmoid(gate(0)) * hyperbolic_tangent(gate(2));
  Raw total = [site.graph reductionSumWithTensor:added.raw axis:0 name:nil];
  return added.with(total, {1, batch, width}) + slice(kept * forget, 0, 0, 1) * site[kCell];
}

Tensors recurrent(const Site& site) {
  const std::string& cell = site.attrs.text("cell");
  const Ints flipped = site.attrs.flag("reverse") ? Ints{0} : Ints{};
  const Tensor x = reverse(site[kSequence], flipped);
  const Tensor hidden = site.output((cell == "lstm"  ? lstm
                                     : cell == "gru" ? gru
                                                     : simple_rnn)(site, x));
  if (cell != "lstm") return {reverse(hidden, flipped)};
  return {reverse(hidden, flipped), last_cell(site, x, hidden)};
}

Tensor dequantize(const Site& site) {
  const bool is_per_axis = site[1].rank() + site[2].rank() > 0;
  const Tensor q = is_per_axis ? around(site[0], site.attrs.integer("axis"))
                               : reshape(site[0], {1, 1, site[0].size()});
  const Shape line = {q.shape[1]};
  return q.with([site.graph dequantizeTensor:q.raw
                                 scaleTensor:broadcast(site[1], line).raw
                             zeroPointTensor:broadcast(site[2], line).raw
                                    dataType:MPSDataTypeFloat32
                                        axis:1
                                        name:nil],
                q.shape, DType::Float32);
}

// Philox's state is a 1, four words of counter and two of key, as PyTorch and ccv fill it. The
// order of the counter's words is not known, so each run gets a key of its own instead.
Tensor random_uniform(const Site& site) {
  constexpr int64_t kOddMixer = 0x2545F4914F6CDD1D;
  const Tensor key =
      slice(site[0], 0, 0, 1) + slice(site[0], 0, 1, 1) * integer(site[0], kOddMixer);
  constexpr int32_t kLeadingWords[] = {1, 0, 0, 0, 0};
  const Tensor state = concatenate({literal(site.graph, {DType::Int32, {5}}, kLeadingWords),
                                    cast(key, DType::Int32), high_word(key)},
                                   0);
  MPSGraphRandomOpDescriptor* descriptor =
      [MPSGraphRandomOpDescriptor descriptorWithDistribution:MPSGraphRandomDistributionUniform
                                                    dataType:MPSDataTypeFloat32];
  descriptor.min = 0;
  descriptor.max = 1;
  const Shape shape = {element_count(site.shape())};
  Raw values = [site.graph randomTensorWithShape:mps_shape(shape)
                                      descriptor:descriptor
                                     stateTensor:state.raw
                                            name:nil][0];
  return state.with(values, shape, DType::Float32);
}

Tensor sgd_update(const Site& site) {
  return site.output([site.graph stochasticGradientDescentWithLearningRateTensor:site[2].raw
                                                                    valuesTensor:site[0].raw
                                                                  gradientTensor:site[1].raw
                                                                            name:nil]);
}

// The form whose rate already holds the bias correction.
Tensors adam_update(const Site& site) {
  NSArray<MPSGraphTensor*>* next = [site.graph adamWithCurrentLearningRateTensor:site[4].raw
                                                                     beta1Tensor:site[5].raw
                                                                     beta2Tensor:site[6].raw
                                                                   epsilonTensor:site[7].raw
                                                                    valuesTensor:site[0].raw
                                                                  momentumTensor:site[2].raw
                                                                  velocityTensor:site[3].raw
                                                           maximumVelocityTensor:nil
                                                                  gradientTensor:site[1].raw
                                                                            name:nil];
  return {site.output(next[0], 0), site.output(next[1], 1), site.output(next[2], 2)};
}

}  // namespace

Translations layer_translations() {
  return {
      {"softmax", softmax},       {"softmax_cross_entropy", softmax_cross_entropy},
      {"batch_norm", batch_norm}, {"layer_norm", layer_norm},
      {"attention", attention},   {"recurrent", recurrent},
      {"dequantize", dequantize}, {"random_uniform", random_uniform},
      {"sgd_update", sgd_update}, {"adam_update", adam_update},
  };
}

}  // namespace mg::metal
