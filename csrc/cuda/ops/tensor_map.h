// Describes tensors of 16-bit elements to the copy engine of device/copy_engine.cu.
#pragma once

#include <functional>

#include "cuda/driver.h"
#include "cuda/ops/window.h"

namespace mg::cuda {

// A map holds its tensor's address, which is known only when a plan runs.
using MakeMap = std::function<void(TensorMap& map, Address start)>;

// In both, a copy takes `width` elements (16, 32 or 64) of each of `height` lines, and swizzles
// them as tensor cores expect.

// The lines of a copy lie along the first of three axes. The last has no stride, as it is 1.
MakeMap map_of_tiles(const Shape& shape, const Ints& strides, int64_t height, int64_t width);
// The lines of a copy are one group's channels of the pixels under a tap of successive windows.
MakeMap map_of_windows(const Window& window, int64_t groups, int64_t channels, int64_t pitch,
                       int64_t width, int64_t height);
bool can_map_windows(const Window& window, int64_t groups);

}  // namespace mg::cuda
