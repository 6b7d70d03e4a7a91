// How a product is cut into the tiles of device/products_tiled.cu.
#pragma once

#include "cuda/ops/products_tiled.h"

namespace mg::cuda {

struct Tiling {
  int64_t rows, columns, depth, splits, stages;

  int64_t blocks(const TiledProduct& product) const;
  int64_t stage_bytes() const;
  // For the ring, and later the sums.
  int64_t buffer_bytes() const;
  int64_t shared_bytes() const { return buffer_bytes() + 16 * stages; }
  // How many blocks should fit on a multiprocessor.
  int64_t blocks_together() const;
};

// The one that a model of the GPU expects to be the fastest, or none if a library would be faster.
std::optional<Tiling> choose_tiling(const Gpu& gpu, const TiledProduct& product, bool has_follower);

}  // namespace mg::cuda
