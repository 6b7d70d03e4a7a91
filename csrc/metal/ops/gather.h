// The scatters that several families build on.
#pragma once

#include "metal/tensor.h"

namespace mg::metal {

// Along the middle axis of three, of int32, int64 or float32. The indices broadcast to the updates.
// Only a scatter that sets may have an index out of range, which is skipped (B52).
Tensor scatter_middle(const Tensor& x, const Tensor& indices, const Tensor& updates,
                      MPSGraphScatterMode mode);
// The same as one op, for floats of which few can meet at one element.
Tensor native_scatter(const Tensor& x, const Tensor& indices, const Tensor& updates,
                      MPSGraphScatterMode mode);

}  // namespace mg::metal
