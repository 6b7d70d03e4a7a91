// What the rules of both kinds of loop share.
#pragma once

#include "graph/rule.h"

namespace mg {

// Adds the output of a carry that starts as one type, and that the body returns as the other.
void add_carried_output(Rule& r, size_t index, const TensorType& initial, const TensorType& next);

}  // namespace mg
