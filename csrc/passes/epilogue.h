// Gathers the bias, the residual and the activation after a convolution or a matmul into its node.
#pragma once

#include <cmath>

#include "graph/graph.h"

namespace mg {

// (clip(x * slope + offset, low, high) + shift) * scale. Adding -0 changes nothing.
struct Ramp {
  double slope = 1, offset = -0.0, low = -INFINITY, high = INFINITY, shift = -0.0, scale = 1;
};

// A `conv_nhwc` or `matmul` node computes activation(product + bias + residual). The bias, the
// residual and the factors, where present, follow the two operands in that order.
//
// The activation is empty, the name of an elementwise op of one input, or one of these:
//   clip, ramp         ramp(x), of which `clip` has the bounds alone
//   gated_ramp, silu   x * ramp(x), as hardswish is, and x * sigmoid(x)
//   quick_gelu         x * sigmoid(x * ramp.slope)
//   gate               x times the residual, which is late and is not added
//   leaky_relu, prelu  x times ramp.slope, or the factors, where x < 0
//   scale              x times the factors
struct Epilogue {
  bool bias = false;      // a vector along the result's last axis
  bool residual = false;  // of the result's shape
  std::string activation = {};
  bool residual_is_late = false;  // it is added after the activation instead
  Ramp ramp = {};

  bool has_factors() const { return activation == "prelu" || activation == "scale"; }  // a vector
  size_t bias_input() const { return 2; }
  size_t residual_input() const { return 2 + bias; }
  size_t factors_input() const { return 2 + bias + residual; }
};
Epilogue epilogue_of(const Node& product);

// Whether the backend runs this `conv_nhwc` or `matmul` node of `graph` with that epilogue. It is
// asked each time the epilogue would grow.
using SupportsEpilogue = bool (*)(const Graph& graph, const Node& product,
                                  const Epilogue& epilogue);

// Run it after to_channels_last, and last before scheduling: the ops' rules do not know the added
// inputs. A value that anything else uses is never absorbed. Nodes of the `other_ops`
// count as products too.
Graph gather_epilogues(Graph graph, SupportsEpilogue supports,
                       std::initializer_list<std::string_view> other_ops = {});

}  // namespace mg
