// The sort that several families build on.
#pragma once

#include "metal/tensor.h"

namespace mg::metal {

// The int32 indices that sort x along the middle axis of three: ascending, stable, NaN last.
Tensor stable_order(const Tensor& x);

}  // namespace mg::metal
