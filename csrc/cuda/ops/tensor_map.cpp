#include "cuda/ops/tensor_map.h"

namespace mg::cuda {
namespace {

constexpr int kHalfWords = 1;       // CU_TENSOR_MAP_DATA_TYPE_UINT16
constexpr int kNotInterleaved = 0;  // CU_TENSOR_MAP_INTERLEAVE_NONE
constexpr int kSwizzle32 = 1;       // CU_TENSOR_MAP_SWIZZLE_32B
constexpr int kSwizzle64 = 2;       // CU_TENSOR_MAP_SWIZZLE_64B
constexpr int kSwizzle128 = 3;      // CU_TENSOR_MAP_SWIZZLE_128B
constexpr int kFetchLines = 2;      // CU_TENSOR_MAP_L2_PROMOTION_L2_128B
constexpr int kFillZeros = 0;       // CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE

int swizzle_for(int64_t width) {
  return width == 64 ? kSwizzle128 : width == 32 ? kSwizzle64 : kSwizzle32;
}

// The driver counts axes from the innermost, and strides in bytes.
struct Axes {
  Axes(const Shape& shape, const Ints& steps) : extents(shape.rbegin(), shape.rend()) {
    for (size_t d = steps.size(); d-- > 0;) strides.push_back(2 * steps[d]);
  }

  std::vector<uint64_t> extents, strides;
};

// How far the last window's corner lies past the last pixel.
int64_t last_corner(const Window& window, size_t d) {
  return (window.outputs[d] - 1) * window.stride[d] - window.before[d] - (window.inputs[d] - 1);
}

}  // namespace

MakeMap map_of_tiles(const Shape& shape, const Ints& strides, int64_t height, int64_t width) {
  const std::array<uint32_t, 3> box = {uint32_t(width), 1, uint32_t(height)}, steps = {1, 1, 1};
  return [=, axes = Axes(shape, strides)](TensorMap& map, Address start) {
    driver().map_tiles(&map, kHalfWords, 3, start, axes.extents.data(), axes.strides.data(),
                       box.data(), steps.data(), kNotInterleaved, swizzle_for(width), kFetchLines,
                       kFillZeros);
  };
}

MakeMap map_of_windows(const Window& window, int64_t groups, int64_t channels, int64_t pitch,
                       int64_t width, int64_t height) {
  Axes axes({window.batch, window.inputs[0], window.inputs[1], channels},
            {element_count(window.inputs) * pitch, window.inputs[1] * pitch, pitch});
  // The groups then pass for the images, and several images for a third spatial axis.
  if (groups > 1 && window.batch == 1) axes.extents.pop_back(), axes.strides.pop_back();
  if (groups > 1) axes.extents.push_back(groups), axes.strides.push_back(2 * channels);
  const std::array<int, 3> first = {int(-window.before[1]), int(-window.before[0])};
  const std::array<int, 3> last = {int(last_corner(window, 1)), int(last_corner(window, 0))};
  const std::array<uint32_t, 5> steps = {1, uint32_t(window.stride[1]), uint32_t(window.stride[0]),
                                         1, 1};
  return [=](TensorMap& map, Address start) {
    driver().map_windows(&map, kHalfWords, axes.extents.size(), start, axes.extents.data(),
                         axes.strides.data(), first.data(), last.data(), width, height,
                         steps.data(), kNotInterleaved, swizzle_for(width), kFetchLines,
                         kFillZeros);
  };
}

bool can_map_windows(const Window& window, int64_t groups) {
  constexpr int64_t kMostStride = 8;
  const int64_t most_offset = groups > 1 && window.batch > 1 ? 15 : 127;
  if (window.inputs.size() != 2) return false;
  for (size_t d = 0; d < 2; ++d) {
    if (window.stride[d] > kMostStride || window.before[d] > most_offset ||
        std::abs(last_corner(window, d)) > most_offset ||
        (window.taps[d] - 1) * window.dilation[d] > 2 * most_offset) {
      return false;
    }
  }
  return true;
}

}  // namespace mg::cuda
