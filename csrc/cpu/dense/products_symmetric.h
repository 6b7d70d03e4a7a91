// The product of a matrix and its own transpose, of which one triangle is the other's mirror.
#pragma once

#include "cpu/dense/dense_kernel.h"

namespace mg::cpu {

// Null unless the matmul is one, and is large enough to gain.
std::unique_ptr<Kernel> prepare_symmetric_product(const KernelRequest& request);

}  // namespace mg::cpu
