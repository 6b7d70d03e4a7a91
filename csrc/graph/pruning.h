// Drops dead nodes in place, which spares a pass the copy that `Graph::pruned` makes.
#pragma once

#include "graph/graph.h"

namespace mg {

// Leaves only the parameters and what the results depend on.
void drop_dead_nodes(Graph& graph);

}  // namespace mg
