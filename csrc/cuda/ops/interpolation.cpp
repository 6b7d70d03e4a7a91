#include <algorithm>

#include "cuda/ops/epilogue.h"
#include "cuda/ops/lines.h"

namespace mg::cuda {

// More taps than these are better added in a tree.
bool supports_interpolate(const Gpu&, const Node&, const std::vector<TensorType>& inputs) {
  constexpr int64_t kMostTaps = 64;
  return inputs[1].shape[0] <= kMostTaps;
}

void add_interpolate(const Job& job) {
  constexpr int64_t kThreads = 256, kItems = 2;
  const Operand &x = job.inputs[0], &indices = job.inputs[1], &weights = job.inputs[2];
  Lines lines = lines_of(job, 0);
  const int64_t extent = lines.length;
  lines.length = indices.type.shape[1];
  std::vector<Ref> arguments = {x.start, indices.start, weights.start};
  const bool is_aligned = std::all_of(arguments.begin(), arguments.end(),
                                      [](Ref start) { return start.alignment() == kVectorBytes; });
  const int64_t width = is_aligned ? epilogue_width(job) : 1;
  Source source = lines.source(begin_with_epilogue(job, {kItems, width}, arguments));
  source.number("kExtent", extent).number("kTaps", indices.type.shape[0]);
  source.number("kThreads", kThreads).include("interpolation");
  const int64_t blocks = divide_up(lines.size() / width, kItems * kThreads);
  job.planner.add_kernel(source, "interpolate", Grid::of_blocks(blocks, kThreads).early(),
                         std::move(arguments));
}

}  // namespace mg::cuda
