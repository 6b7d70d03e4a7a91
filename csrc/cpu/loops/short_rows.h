// Writes out a loop's short rows, so that their reductions stay in registers.
#pragma once

#include "loops/fusion.h"

namespace mg::cpu {

// The same work in a loop without rows, if that is clearly quicker, and otherwise `loop` itself.
Loop with_short_rows_unrolled(Loop loop);

}  // namespace mg::cpu
