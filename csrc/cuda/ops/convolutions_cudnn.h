// Convolutions through cuDNN's graph API.
#pragma once

#include "cuda/ops/epilogue.h"
#include "cuda/ops/window.h"

namespace mg::cuda {

// Which of y = conv(x, w) is computed. For a gradient, the other two are read.
enum class Unknown { Y, X, W };

struct ChannelsLast {
  Ref start;
  Shape shape;  // (N, spatial..., C), or (O, kernel..., C / groups)
};

// `window.before` is the padding on both sides.
struct Convolution {
  Unknown unknown;
  DType dtype;
  Window window;
  ChannelsLast x, w, y;
  Finish finish = {};
};

// False if cuDNN has no engine for it that is deterministic, precompiled and precise enough.
bool add_cudnn_convolution(Planner& planner, const Convolution& convolution);

}  // namespace mg::cuda
