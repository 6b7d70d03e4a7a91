// Recurrent layers.
#include "ops/recurrent.h"
#include "metal/translator.h"

namespace mg::metal {
namespace {

MPSGraphTensor* simple_rnn(const Site& site, const Tensor& x) {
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
MPSGraphTensor* gru(const Site& site, const Tensor& x) {
  MPSGraphGRUDescriptor* descriptor = [MPSGraphGRUDescriptor descriptor];
  descriptor.resetGateFirst = YES;
  descriptor.resetAfter = YES;
  descriptor.flipZ = NO;
  const int64_t width = site[kHidden].shape[1];
  const Tensor zeros = broadcast(number(x, 0), {width});
  const Tensor bias =
      site[kInputBias] + concatenate({slice(site[kHiddenBias], 0, 0, 2 * width), zeros}, 0);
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
MPSGraphTensor* lstm(const Site& site, const Tensor& x) {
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
  MPSGraphTensor* total = [site.graph reductionSumWithTensor:added.raw axis:0 name:nil];
  return added.with(total, {1, batch, width}) + slice(kept * forget, 0, 0, 1) * site[kCell];
}

}  // namespace

Outputs translate_recurrent(const Site& site) {
  const std::string& cell = site.attrs.text("cell");
  const Ints flipped = site.attrs.flag("reverse") ? Ints{0} : Ints{};
  const Tensor x = reverse(site[kSequence], flipped);
  const Tensor hidden = site.output((cell == "lstm"  ? lstm
                                     : cell == "gru" ? gru
                                                     : simple_rnn)(site, x));
  if (cell != "lstm") return {reverse(hidden, flipped)};
  return {reverse(hidden, flipped), last_cell(site, x, hidden)};
}

}  // namespace mg::metal
