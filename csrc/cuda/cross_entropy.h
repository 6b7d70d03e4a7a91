// Spares a cross-entropy from storing the logarithm of its softmax.
#pragma once

#include "graph/graph.h"

namespace mg::cuda {

// The loss picks one element of each row of the logarithms. Here that comes from the logits and
// the row's statistics instead.
Graph without_stored_logarithms(Graph graph);

}  // namespace mg::cuda
