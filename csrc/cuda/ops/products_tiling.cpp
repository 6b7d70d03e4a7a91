// The figures here are fitted to the times of the layers of common networks on Hopper.
#include "cuda/ops/products_tiling.h"

#include <algorithm>
#include <cmath>

namespace mg::cuda {
namespace {

constexpr int64_t kProcessorBytes = 228 << 10, kBlockOverheadBytes = 1 << 10;
constexpr int64_t kMostStages = 8;
// Larger products are left to the libraries, whose order of tiles makes better use of the cache.
constexpr double kMostOfConvolution = 1e11, kMostOfProduct = 3e10;  // operations

int64_t steps_of(const TiledProduct& product, int64_t depth) {
  return product.taps() * divide_up(product.channels, depth);
}

double operations(const TiledProduct& product) {
  return 2.0 * product.rows * product.columns * product.channels * product.taps();
}

double nanoseconds(const Gpu& gpu, const TiledProduct& product, const Tiling& tiling,
                   bool has_follower) {
  const int64_t blocks = tiling.blocks(product);
  const int64_t steps = divide_up(steps_of(product, tiling.depth), tiling.splits);
  const double area = tiling.rows * tiling.columns;
  const bool has_narrow_panels = product.is_right_by_rows && tiling.columns % 64 != 0;
  const double bytes = (tiling.rows + tiling.columns * (has_narrow_panels ? 1.15 : 1)) *
                       std::max<int64_t>(tiling.depth, 32) * 2;
  // A step keeps a multiprocessor's copies, the L2 cache or the tensor cores busy for this long.
  const double busy =
      std::max({bytes / 256, bytes * std::min<int64_t>(blocks, gpu.processor_count) / 12800,
                area * tiling.depth / 5150});
  const double wait = steps > tiling.stages ? std::max(187.0, 615.0 / (tiling.stages - 1)) : 187;
  double ending = area * (has_follower ? 0.2 : 0.12);
  if (tiling.splits > 1) ending += 915 + area / 8 + (tiling.splits > 2 && blocks > 64 ? 750 : 0);

  // Large clusters leave some multiprocessors over. Blocks that share one hide each other's waits.
  const int64_t usable = tiling.splits > 2 ? gpu.processor_count * 10 / 11 : gpu.processor_count;
  const double in_waves = divide_up(blocks, usable * tiling.blocks_together()) *
                          (steps * std::hypot(wait, busy) + ending);
  const double in_turns = divide_up(blocks, usable) * (steps * busy + 0.7 * ending + 165);
  return 1550 + std::max(in_waves, in_turns);
}

// Under cuBLASLt or cuDNN, with a kernel of its own for the follower.
double library_nanoseconds(const TiledProduct& product, bool has_follower) {
  const double results = product.rows * product.columns;
  const double bytes =
      2.0 * (results + (product.rows + product.columns * product.taps()) * product.channels);
  const bool is_aligned = product.channels % 8 == 0 && product.columns % 8 == 0;
  const double work =
      std::max(operations(product) / (product.window ? 600e3 : 680e3), bytes / 2500);
  return (product.window ? 8000 : 4800) + work * (is_aligned ? 1 : 2) +
         (has_follower ? 1500 + results / 1000 : 0);
}

}  // namespace

int64_t Tiling::blocks(const TiledProduct& product) const {
  return divide_up(product.rows, rows) * product.groups *
         divide_up(product.columns / product.groups, columns) * splits;
}

int64_t Tiling::stage_bytes() const {
  return 2 * rows * depth + round_up(2 * columns * depth, 1024);
}

int64_t Tiling::buffer_bytes() const {
  return std::max(stages * stage_bytes(), 4 * rows * (columns + 8));
}

int64_t Tiling::blocks_together() const {
  constexpr int64_t kRegisters = 1 << 16;
  const int64_t registers = std::max<int64_t>(columns / 2 + 32, 80) * (2 * rows + 64);
  return std::clamp<int64_t>(kRegisters / registers, 1,
                             kProcessorBytes / (shared_bytes() + kBlockOverheadBytes));
}

std::optional<Tiling> choose_tiling(const Gpu& gpu, const TiledProduct& product,
                                    bool has_follower) {
  const int64_t depth = product.channels > 32 ? 64 : product.channels > 16 ? 32 : 16;
  const int64_t steps = steps_of(product, depth);
  Tiling best{};
  double least = INFINITY;
  // Of two equals the first stays, which has the longer ring.
  for (int64_t ring_bytes : {224 << 10, 112 << 10}) {
    for (int64_t rows : {64, 128}) {
      for (int64_t columns : {16, 32, 64, 96, 128, 192, 256}) {
        for (int64_t splits : {1, 2, 4, 8}) {
          if (splits > 1 && (steps < 3 * splits || (splits > 2 && columns > 128))) continue;
          Tiling tiling{rows, columns, depth, splits, 0};
          tiling.stages =
              std::min({ring_bytes / tiling.stage_bytes(), kMostStages, divide_up(steps, splits)});
          const double time = nanoseconds(gpu, product, tiling, has_follower);
          if (time < least) best = tiling, least = time;
        }
      }
    }
  }
  // cuDNN is many times slower at most convolutions in groups.
  if (product.groups > 1) return best;
  const double count = operations(product);
  const bool is_faster =
      std::max(least, 1550 + count / 620e3) < library_nanoseconds(product, has_follower);
  const double most = product.window ? kMostOfConvolution : kMostOfProduct;
  return is_faster && count <= most ? std::optional(best) : std::nullopt;
}

}  // namespace mg::cuda
