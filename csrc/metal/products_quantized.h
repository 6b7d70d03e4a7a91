// Products of a few rows with a quantised matrix, by a kernel that reads the packed weights.
#pragma once

#include "runtime/backend.h"

namespace mg::metal {

// `graph` has one `quantized_matmul`, whose inputs are its parameters.
KernelLaunch quantized_matmul_launch(const Graph& graph);

}  // namespace mg::metal
