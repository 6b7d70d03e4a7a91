#include <numeric>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/convolutions_own.h"

namespace mg::cuda {

bool add_depthwise_weight_gradient(const Job& job, const Window& window) {
  constexpr int64_t kMostSums = 40, kMostPixels = 36;  // in a thread's registers
  const Operand &x = job.inputs[0], &dy = job.inputs[1], &dw = job.outputs[0];
  const int64_t channels = x.type.shape.back(), item = itemsize(x.type.dtype);
  if (x.type.rank() != 4 || is_double(x.type.dtype) ||
      job.node.attrs.integer("groups") != channels || dy.type.shape.back() != channels ||
      window.taps[1] > kMostSums) {
    return false;
  }
  int64_t width = std::gcd(std::gcd(channels, 8 / item),
                           std::gcd(x.start.alignment(), dy.start.alignment()) / item);
  while (window.taps[1] * width > kMostSums) width /= 2;
  const int64_t tap_rows = element_count(window.taps) * width <= kMostSums ? window.taps[0] : 1;
  const auto pixels = [&](int64_t run) {
    return run + tap_rows *
                     ((run - 1) * window.stride[1] + (window.taps[1] - 1) * window.dilation[1] + 1);
  };
  const auto runs_across = [&](int64_t run) { return divide_up(window.outputs[1], run); };
  int64_t run = 1;
  for (int64_t longer = 2; pixels(longer) <= kMostPixels; ++longer) {
    if (runs_across(longer) * pixels(longer) < runs_across(run) * pixels(run)) run = longer;
  }
  if (pixels(run) > 2 * kMostPixels) return false;

  const int64_t length = window.batch * window.outputs[0] * runs_across(run),
                passes = window.taps[0] / tap_rows;
  const ColumnShare share(job.planner.gpu, passes, channels / width, length, 1, kMostSteps);
  Source source = window.source();
  source.line("constexpr int U = 1, V = ", width, ";").type("T", x.type.dtype).number("kRun", run);
  source.number("kTapRows", tap_rows).number("kColumns", channels).number("kLength", length);
  share.define(source.include("reduction"));
  const Ref parts = job.planner.workspace(share.splits * dw.type.size() * sizeof(float));
  job.planner.add_kernel(source.include("convolutions_depthwise_weights"), "depthwise_weights",
                         Grid::of_blocks(passes * share.blocks(), share.threads()).early(),
                         {parts, x.start, dy.start});
  add_sum_of_parts(job.planner, dw.type.dtype, share.splits, dw.type.size(), dw.start, parts);
  return true;
}

}  // namespace mg::cuda
