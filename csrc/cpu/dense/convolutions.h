// The methods of convolution.
#pragma once

#include "cpu/dense/windows.h"

namespace mg::cpu {

// A convolution whose filters are packed into panels, one group after another.
template <class T>
class PanelConv : public ProductKernel {
 protected:
  PanelConv(const KernelRequest& request, const Convolution& conv, bool reads_weights = false);

  const Convolution conv_;
  const int64_t channels_, filters_, depth_;  // of one group
  const int64_t width_, group_size_;          // of the packed weights
};

// Each window is a row of a matrix product's left operand, read where it lies.
// With `reads_weights`, even constant weights must be passed to each run.
std::unique_ptr<Kernel> prepare_direct_conv(const KernelRequest& request,
                                            bool reads_weights = false);

// It runs any prologue.
bool suits_lines(const Convolution& conv);
std::unique_ptr<Kernel> prepare_line_conv(const KernelRequest& request);

// Whether its method for float32 reads an image in parts, as Winograd's does.
bool has_narrow_windows(const Convolution& conv);
std::unique_ptr<Kernel> prepare_depthwise(const KernelRequest& request);

// For float32 only.
bool has_small_groups(const Convolution& conv);
std::unique_ptr<Kernel> prepare_small_groups(const KernelRequest& request);

// For float32 only.
bool suits_winograd(const Convolution& conv);
std::unique_ptr<Kernel> prepare_winograd(const KernelRequest& request);

}  // namespace mg::cpu
