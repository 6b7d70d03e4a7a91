// Lets attention write its results with each position's heads together, as models go on to want.
#pragma once

#include "graph/graph.h"

namespace mg {

// The order of such a result's axes: (batch, positions, heads, width).
inline const Ints kHeadsInside = {0, 2, 1, 3};

// Where a transpose to that order follows an output of `attention` or `attention_grad`, the node
// stores it so itself. The ops' rules do not know the attribute that says so.
//
// `graph` is what Device::compile receives; its parameters and results keep their types.
Graph with_heads_inside(Graph graph);

inline bool has_heads_inside(const Node& node, size_t output) {
  return node.attrs.has("heads_inside") && node.attrs.ints("heads_inside")[output];
}

}  // namespace mg
