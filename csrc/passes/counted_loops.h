// Rewrites of counted loops.
#pragma once

#include <unordered_set>

#include "graph/loop.h"

namespace mg {

// The keys of the values that a closed graph's results need. A `loop` needs only the inputs that
// lead to its needed outputs, and all the carries that those pass through.
std::unordered_set<uint64_t> needed_values(const Graph& graph);

// Adds a `loop` without the outputs that are not needed, in whose place it returns zeros.
Exprs add_needed_part(Builder& outer, const Node& loop, const Exprs& inputs,
                      const std::function<bool(uint32_t output)>& is_needed,
                      const std::function<Graph(const Graph&)>& rewrite_body);

// Adds a `loop` with several turns in each pass of its body, or all of them and no loop. A launch
// on a GPU costs far more than the work of a small body.
Exprs add_in_blocks(Builder& outer, const Node& loop, const Exprs& inputs);

}  // namespace mg
