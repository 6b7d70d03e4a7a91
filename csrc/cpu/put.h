// Writes rows of an array in place.
#pragma once

#include "runtime/backend.h"

namespace mg::cpu {

// `graph` has one `put`.
std::unique_ptr<Step> make_put(const Graph& graph);

}  // namespace mg::cpu
