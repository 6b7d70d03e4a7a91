// Undoes the unrolling of a loop whose turns are independent.
#pragma once

#include "loops/placement.h"

namespace mg {

// Neighbouring loops that differ only in offsets that advance evenly become one loop with a further
// axis, if none reads or overwrites what another stores. Nested runs gain an axis each.
void roll_loops(const Homes& homes, std::vector<Task>& tasks);

}  // namespace mg
