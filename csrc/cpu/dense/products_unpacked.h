// Float products that would lose too much by packing an operand that changes from run to run.
#pragma once

#include "cpu/dense/products_problem.h"

namespace mg::cpu {

// Null if the product is not of that kind.
std::unique_ptr<Kernel> prepare_unpacked_product(const KernelRequest& request,
                                                 const Problem& problem);

}  // namespace mg::cpu
