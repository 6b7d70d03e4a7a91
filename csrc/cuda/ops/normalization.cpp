#include <algorithm>
#include <numeric>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/ops.h"
#include "loops/loop_space.h"

namespace mg::cuda {

void add_channel_moments(const Job& job) {
  constexpr int64_t kItems = 4;
  Operand x = job.inputs[0];
  std::rotate(x.type.shape.begin() + 1, x.type.shape.begin() + 2, x.type.shape.end());
  std::rotate(x.strides.begin() + 1, x.strides.begin() + 2, x.strides.end());
  if (!View{x.type.shape, 0, x.strides}.is_contiguous()) x = contiguous_copy(job.planner, x);
  const int64_t columns = x.type.shape.back(), length = x.type.size() / columns;
  const int64_t width = std::gcd<int64_t>(columns, x.start.alignment() / itemsize(x.type.dtype));
  // The error of a thread's variance grows with the number of its elements, so float32 gets few.
  const ColumnShare share(job.planner.gpu, 1, columns / width, length, kItems,
                          is_half(x.type.dtype) ? kMostSteps : 4);
  const int64_t joiners = std::clamp<int64_t>(power_of_two(share.splits) / 2, 32, kBlockThreads);
  Source source;
  source.line("constexpr int U = ", kItems, ", V = ", width, ";").type("T", x.type.dtype);
  source.number("kColumns", columns).number("kLength", length).number("kJoiners", joiners);
  share.define(source.include("reduction"));
  source.include("normalization");
  const Ref states = job.planner.workspace(columns * share.splits * kStateBytes);
  job.planner.add_kernel(source, "split_moments",
                         Grid::of_blocks(share.blocks(), share.threads()).early(),
                         {states, x.start});
  job.planner.add_kernel(source, "join_moments", Grid::of_blocks(columns, joiners).early(),
                         {job.outputs[0].start, job.outputs[1].start, states, x.start});
}

}  // namespace mg::cuda
