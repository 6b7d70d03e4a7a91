// The geometry of a convolution or a pooling.
#pragma once

#include <optional>

#include "cuda/source.h"
#include "graph/attrs.h"

namespace mg::cuda {

struct Window {
  // The shapes are (N, spatial..., C).
  Window(const Attrs& attrs, const Shape& input, const Shape& output, Ints taps);

  // Appends the definitions of `kBatch`, the axes `D`, `H` and `W`, and their `Window`.
  Source source(Source source = {}) const;

  int64_t batch;
  Ints inputs, outputs, taps, stride, dilation, before;  // by spatial axis
};

// How many elements apart the pixels of these images are, if that is even and their channels are
// neighbours.
std::optional<int64_t> pixel_pitch(const Shape& shape, const Ints& strides);

inline Ints spatial_extents(const Shape& shape) { return {shape.begin() + 1, shape.end() - 1}; }

}  // namespace mg::cuda
