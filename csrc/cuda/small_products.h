// Writes tiny products as sums, so that they become fused loops.
#pragma once

#include "graph/graph.h"

namespace mg::cuda {

// It takes products of 16-bit floats that have too few rows to fill a tile of the tensor cores, as
// the gates of squeeze-and-excite layers have. Run it between to_channels_last and
// gather_epilogues.
Graph with_small_products_as_sums(Graph graph);

}  // namespace mg::cuda
