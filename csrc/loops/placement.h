// Gives the values of a schedule their places.
#pragma once

#include <unordered_map>

#include "loops/fusion.h"

namespace mg {

// By Value::key(), the value whose bytes a value is stored in. That one has no entry itself.
using Homes = std::unordered_map<uint64_t, Value>;

// Fills in `places` and `scratch_bytes` for the schedule's tasks.
void place_values(const Graph& graph, const Homes& homes, size_t alignment, Schedule& schedule);

}  // namespace mg
