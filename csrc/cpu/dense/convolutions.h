// The methods of convolution.
#pragma once

#include "cpu/dense/windows.h"

namespace mg::cpu {

// Each window is a row of a matrix product's left operand, read where it lies.
// With `reads_weights`, even constant weights must be passed to each run.
std::unique_ptr<Kernel> prepare_direct_conv(const KernelRequest& request,
                                            bool reads_weights = false);

// For the nodes that can have a prologue.
std::unique_ptr<Kernel> prepare_line_conv(const KernelRequest& request);

std::unique_ptr<Kernel> prepare_depthwise(const KernelRequest& request);

// For float32 only.
bool suits_winograd(const Convolution& conv);
std::unique_ptr<Kernel> prepare_winograd(const KernelRequest& request);

}  // namespace mg::cpu
