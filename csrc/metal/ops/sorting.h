// The sorts that several families build on. They work along the middle axis of three.
#pragma once

#include "metal/tensor.h"

namespace mg::metal {

// The int32 indices that sort x: ascending, stable, NaN last.
Tensor stable_order(const Tensor& x);
// The same for int32 indices into a tensor, with ties in any order.
Tensor order_of_indices(const Tensor& indices);

}  // namespace mg::metal
