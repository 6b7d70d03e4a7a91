#include <algorithm>

#include "cuda/ops/loop_shapes.h"
#include "cuda/ops/ops.h"

namespace mg::cuda {
namespace {

constexpr int64_t kMostLanes = 512;
constexpr int64_t kWidestPanel = 32;
constexpr int64_t kValuesPerLane = 64;  // of a panel, in registers
constexpr int64_t kColumnsPerBlock = 8;

}  // namespace

void add_inverse(const Job& job) {
  Planner& planner = job.planner;
  const TensorType& type = job.inputs[0].type;
  const int64_t order = type.shape.back(), matrices = type.size() / order / order;
  const int64_t lanes = std::min(power_of_two(order), kMostLanes), height = ceil_div(order, lanes);
  const int64_t width = std::min({order, kWidestPanel, kValuesPerLane / height});
  const int64_t threads = lanes > 32 ? lanes : 64;
  Source source;
  source.number("kOrder", order).number("kMatrices", matrices).number("kLanes", lanes);
  source.number("kHeight", height).number("kWidth", width).number("kThreads", threads);
  source.number("kColumns", kColumnsPerBlock);
  source.include("reduce").include("inverse");

  const Ref work = planner.workspace(type.nbytes());
  const Ref pivots = planner.workspace(matrices * order * sizeof(uint32_t));
  const Ref columns = planner.workspace(matrices * order * sizeof(uint32_t));
  add_strided_copy(planner, {type.dtype, {matrices, order, order}},
                   {work, {order * order, order, 1}},
                   {job.inputs[0].start, {order * order, 1, order}});
  for (int64_t first = 0; first < order; first += width) {
    const std::vector<Ref> arguments = {work, pivots, columns, Ref::number(first)};
    planner.add_kernel(source, "eliminate_panel",
                       Grid::of_blocks(ceil_div(matrices * lanes, threads), threads), arguments);
    if (width == order) break;
    planner.add_kernel(source, "update_columns",
                       Grid::of_blocks(matrices * ceil_div(order, kColumnsPerBlock), lanes),
                       arguments);
  }
  planner.add_kernel(source, "write_inverse", Grid::covering(type.size()),
                     {job.outputs[0].start, work, pivots, columns});
}

}  // namespace mg::cuda
