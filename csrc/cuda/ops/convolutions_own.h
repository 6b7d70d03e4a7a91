// Convolutions that do not go to cuDNN.
#pragma once

#include "cuda/ops/ops.h"
#include "cuda/ops/window.h"

namespace mg::cuda {

// These take a `conv_nhwc` with its epilogue, and return false unless they beat cuDNN at it.
bool add_thin_conv(const Job& job, const Window& window);
bool add_tiled_conv(const Job& job, const Window& window);
bool add_unfolded_conv(const Job& job, const Window& window);
// Also for a `conv_input_grad_nhwc`.
bool add_depthwise_conv(const Job& job, const Window& window, bool is_gradient);
// Likewise for a `conv_weight_grad_nhwc`.
bool add_unfolded_weight_gradient(const Job& job, const Window& window);

// Whether it has few enough channels, of the right type, for add_thin_conv to be worth asking. Such
// a node reads its image through any strides that are not negative.
bool is_thin_conv(const Node& node, const TensorType& image);
bool add_depthwise_weight_gradient(const Job& job, const Window& window);

}  // namespace mg::cuda
