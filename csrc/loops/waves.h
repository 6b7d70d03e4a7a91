// Gathers small loops, such as an optimiser's, so that a GPU can start many with one launch.
#pragma once

#include "loops/placement.h"

namespace mg {

// Moves to the start the small loops that need no other task, and to the end those that no other
// task needs.
void gather_waves(const Graph& graph, const Homes& homes, const FusionLimits& limits,
                  std::vector<Task>& tasks);

}  // namespace mg
