// Masks in the form that MPSGraph is known to compile: finite, and made on the host if constant.
#pragma once

#include "metal/support.h"

namespace mg::metal {

// An equal lowered graph. Its `attention` nodes are not causal, and any mask of theirs is finite
// and of rank 4 (B67). None of its comparisons and selects is of constants alone (B122).
Graph with_plain_masks(const Graph& lowered, const Target& target);

}  // namespace mg::metal
