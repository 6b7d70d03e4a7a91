// What the ops that scatter share.
#pragma once

#include "graph/expr.h"

namespace mg {

// The updates, each replaced by the last one for its index, so that `set` has one result.
// `indices` broadcast against them, and `extent` is that of the axis they index.
Expr last_updates(Expr indices, Expr updates, int64_t axis, int64_t extent);

}  // namespace mg
