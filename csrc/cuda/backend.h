// The CUDA backend. It needs no toolkit to build, and opens NVIDIA's libraries at first use.
#pragma once

#include "cuda/library.h"
#include "runtime/backend.h"

namespace mg::cuda {

Backend backend();

}  // namespace mg::cuda
