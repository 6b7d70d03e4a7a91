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

struct LabelledLoop {
  std::string label;
  const Loop& loop;
};
// For loops without rows that may all run at once. It begins tasks of its own.
void add_wave(Planner& planner, std::span<const LabelledLoop> wave, const Locate& locate);

// Adds up `parts` arrays of `count` numbers that follow each other, and are of the type that
// `dtype` is computed in.
void add_sum_of_parts(Planner& planner, DType dtype, int64_t parts, int64_t count, Ref to,
                      Ref from);

}  // namespace mg::cuda
