// Lets a loop read a rolled tensor where it lies.
#pragma once

#include "graph/graph.h"

namespace mg {

// A roll is a concatenation of slices, which a loop must store before it reads it. But away from
// the edges, a roll by a few places is one slice. So elementwise ops on large rolls are computed in
// parts: the interior, and a margin on each side. Run it on a lowered graph.
Graph with_rolls_as_slices(Graph graph);

}  // namespace mg
