#include <algorithm>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/ops.h"

namespace mg::cuda {
namespace {

constexpr int64_t kMostLanes = 512;
constexpr int64_t kWidestPanel = 32;
constexpr int64_t kValuesPerLane = 64;  // of a panel, in registers
constexpr int64_t kWidestBand = 64;
constexpr int64_t kBandColumns = 2;  // of a block that updates a band

}  // namespace

void add_inverse(const Job& job) {
  Planner& planner = job.planner;
  const TensorType& type = job.inputs[0].type;
  const int64_t order = type.shape.back(), matrices = type.size() / order / order;
  const int64_t lanes = std::min(power_of_two(order), kMostLanes), height = divide_up(order, lanes);
  const int64_t width = std::min({order, kWidestPanel, kValuesPerLane / height});
  const int64_t threads = lanes > 32 ? lanes : 64;
  const int64_t band = width < std::min(order, kWidestPanel) ? kWidestBand / width * width : width;
  const int64_t rest_columns = band > width ? 16 : 8;
  Source source;
  source.number("kOrder", order).number("kMatrices", matrices).number("kLanes", lanes);
  source.number("kHeight", height).number("kWidth", width).number("kThreads", threads);
  source.number("kBand", band).number("kBandColumns", kBandColumns);
  source.number("kRestColumns", rest_columns);
  source.include("reduction").include("linalg_inverse");

  const Ref work = planner.workspace(type.nbytes());
  const Ref pivots = planner.workspace(matrices * order * sizeof(uint32_t));
  const Ref columns = planner.workspace(matrices * order * sizeof(uint32_t));
  add_strided_copy(planner, {type.dtype, {matrices, order, order}},
                   {work, {order * order, order, 1}},
                   {job.inputs[0].start, {order * order, 1, order}});
  const auto add_step = [&](const char* entry, int64_t blocks, int64_t first) {
    planner.add_kernel(source, entry, Grid::of_blocks(blocks, threads),
                       {work, pivots, columns, Ref::number(first)});
  };
  for (int64_t begin = 0; begin < order; begin += band) {
    const int64_t count = std::min(band, order - begin);
    for (int64_t first = begin; first < begin + count; first += width) {
      add_step("eliminate_panel", divide_up(matrices * lanes, threads), first);
      if (count > width) add_step("update_band", matrices * divide_up(count, kBandColumns), first);
    }
    if (count < order) add_step("update_rest", matrices * divide_up(order, rest_columns), begin);
  }
  planner.add_kernel(source, "write_inverse", Grid::covering(type.size()),
                     {job.outputs[0].start, work, pivots, columns});
}

}  // namespace mg::cuda
