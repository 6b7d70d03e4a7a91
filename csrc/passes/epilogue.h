// Gathers the bias, the residual and the activation after a convolution or a matmul into its node.
#pragma once

#include "graph/graph.h"

namespace mg {

// A `conv_nhwc` or `matmul` node computes activation(product + bias + residual). The bias and the
// residual, where present, follow the two operands in that order.
struct Epilogue {
  bool bias = false;            // a vector along the result's last axis
  bool residual = false;        // of the result's shape
  std::string activation = {};  // the name of an elementwise op of one input, or empty

  size_t bias_input() const { return 2; }
  size_t residual_input() const { return bias ? 3 : 2; }
};
Epilogue epilogue_of(const Node& product);

// Whether the backend runs this `conv_nhwc` or `matmul` node of `graph` with that epilogue. It is
// asked each time the epilogue would grow.
using SupportsEpilogue = bool (*)(const Graph& graph, const Node& product,
                                  const Epilogue& epilogue);

// Run it after to_channels_last, and last before scheduling: the ops' rules do not know the added
// inputs. A value that anything else uses is never absorbed.
Graph gather_epilogues(Graph graph, SupportsEpilogue supports);

}  // namespace mg
