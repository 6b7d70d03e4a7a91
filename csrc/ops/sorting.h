// The form in which a backend sees `argwhere`.
#pragma once

#include "graph/expr.h"

namespace mg {

// What the `argwhere` node gives for `x`, through one of a vector that has exactly `size` true
// elements: those past `size` are cleared, and any that are missing are appended.
Expr argwhere_of_exact_count(Expr x, const Node& node);

}  // namespace mg
