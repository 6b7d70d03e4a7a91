// Moves the channel axis last around convolution and pooling, for backends that prefer it there.
#pragma once

#include "graph/graph.h"

namespace mg {

// Each `conv`, `conv_input_grad`, `conv_weight_grad`, `max_pool`, `max_pool_grad`, `avg_pool` and
// `group_norm` becomes the op of that name plus "_nhwc". It keeps its attributes, but axis 1 of its
// result and of every input except a vector comes last: images are (N, spatial..., C) and weights
// (O, kernel..., C / groups). Elementwise ops, reductions, slices, joins, resizes, and reshapes of
// the spatial axes that follow stay in that order. Transposes convert at the edges, and those of
// constants are folded.
//
// `graph` is what Device::compile receives; its parameters and results keep their types.
Graph to_channels_last(Graph graph);

}  // namespace mg
