// Lays out a tensor by columns if the graph reads or writes it one column at a time.
#pragma once

#include "graph/graph.h"

namespace mg {

// A column is a slice with one index along the last axis, as in an unrolled loop over `x[..., k]`.
// Each of its elements has a cache line to itself, unless that axis is moved to the front. Run it
// on a lowered graph.
Graph with_columns_contiguous(Graph graph);

}  // namespace mg
