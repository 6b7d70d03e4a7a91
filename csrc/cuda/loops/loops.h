// Kernels for fused loops.
#pragma once

#include "cuda/planner.h"

namespace mg::cuda {

// Where a stored value is. The address must be aligned to kVectorBytes.
using Locate = std::function<Ref(Value)>;

void add_loop(Planner& planner, const Loop& loop, const Locate& locate);

// Elements at `start + sum(c[d] * strides[d])`, for coordinates c.
struct Strided {
  Ref start;
  Ints strides;
};
void add_strided_copy(Planner& planner, const TensorType& type, const Strided& to,
                      const Strided& from);

}  // namespace mg::cuda
