// The scatter that several families build on.
#pragma once

#include "metal/tensor.h"

namespace mg::metal {

// Along the middle axis of three. An index out of range is skipped (B52).
Tensor scatter_middle(const Tensor& x, const Tensor& indices, const Tensor& updates,
                      MPSGraphScatterMode mode);

}  // namespace mg::metal
