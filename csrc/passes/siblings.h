// Rewrites of ops that read the same values, which spare kernels. Their graph is what
// Device::compile receives, perhaps with its channels last and its epilogues gathered.
#pragma once

#include "graph/graph.h"

namespace mg {

// Products of one value by several constants, such as attention's queries, keys and values, become
// slices of one product. One that an elementwise op follows stays apart, to share that op's kernel.
Graph merge_sibling_products(Graph graph);

// Where each of several concatenations extends the one before, they become slices of one array that
// is filled part by part, so that no part is copied twice.
Graph share_growing_concatenations(Graph graph);

}  // namespace mg
