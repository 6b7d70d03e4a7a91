// Products and convolutions of 16-bit floats by our own kernel for Hopper.
#pragma once

#include <optional>

#include "cuda/ops/ops.h"
#include "cuda/ops/window.h"

namespace mg::cuda {

// Lines of neighbouring elements, `pitch` elements apart.
struct Lined {
  Ref start;
  int64_t pitch;
};

// The job's result is (rows, columns). Each element sums `channels` terms for each tap.
struct TiledProduct {
  int64_t rows, columns, channels;
  // A line for each row, or with a window for each pixel of the images.
  Lined left;
  // A line for each tap of each column, or if it is `by_rows`, for each channel.
  Lined right;
  bool is_right_by_rows = false;
  std::optional<Window> window = {};
  int64_t groups = 1;

  int64_t taps() const { return window ? element_count(window->taps) : 1; }
};

// Whether the kernel can compute it, and is faster than NVIDIA's libraries.
bool suits_tiles(const Job& job, const TiledProduct& product);
// With the job's epilogue. Operands whose lines are not aligned are copied first.
void add_tiled_product(const Job& job, TiledProduct product);

}  // namespace mg::cuda
