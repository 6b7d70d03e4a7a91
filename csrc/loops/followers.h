// Gives a node that a backend runs itself the loop that follows it.
#pragma once

#include "loops/placement.h"

namespace mg {

// Each loop that can be a follower (see Task) becomes that of the last node that it reads, and the
// node moves to the loop's place in the order.
void attach_followers(const Graph& graph, const Homes& homes, const FusionLimits& limits,
                      std::vector<Task>& tasks);

}  // namespace mg
