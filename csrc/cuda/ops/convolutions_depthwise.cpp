#include <algorithm>
#include <numeric>

#include "cuda/ops/convolutions_own.h"
#include "cuda/ops/epilogue.h"

namespace mg::cuda {
namespace {

constexpr int64_t kThreads = 128, kWidestSlab = 64;
constexpr int64_t kMostWeightBytes = 48 << 10;
constexpr int64_t kMostColumns = 48;  // of a row in registers
constexpr int64_t kWidestRun = 4;
constexpr int64_t kFewestThreads = 256;  // for each multiprocessor

// The length of strip, in whole `steps`, that covers a row with the least reading.
int64_t strip_length(int64_t width, int64_t step, int64_t longest, int64_t taps) {
  const auto cost = [&](int64_t length) { return divide_up(width, length) * (2 * length + taps); };
  int64_t best = step;
  for (int64_t length = step; length <= longest; length += step) {
    if (cost(length) < cost(best)) best = length;
  }
  return best;
}

// The most groups of channels that a block should take, as evenly as they divide.
int64_t lane_count(int64_t groups, int64_t most) {
  for (int64_t lanes = std::min(groups, most); 2 * lanes >= most; --lanes) {
    if (groups % lanes == 0) return lanes;
  }
  return divide_up(groups, divide_up(groups, most));
}

}  // namespace

bool add_depthwise_conv(const Job& job, const Window& window, bool is_gradient) {
  const Operand &x = job.inputs[0], &w = job.inputs[1];
  const TensorType& result = job.outputs[0].type;
  const int64_t channels = result.shape.back(), item = itemsize(result.dtype);
  const std::optional<int64_t> pitch = pixel_pitch(x.type.shape, x.strides);
  if (result.rank() != 4 || !pitch || x.type.shape.back() != channels || channels == 1 ||
      job.node.attrs.integer("groups") != channels) {
    return false;
  }
  const int64_t taps = element_count(window.taps), stride = window.stride[1];
  Share share{1, std::gcd(std::gcd(epilogue_width(job), *pitch), x.start.alignment() / item)};
  share.width = std::min(share.width, kWidestRun);
  share.items = strip_length(result.shape[2], is_gradient ? stride : 1,
                             is_gradient || stride == 1 ? 8 : 4, window.taps[1]);
  const int64_t strips =
      result.shape[0] * result.shape[1] * divide_up(result.shape[2], share.items);
  if (share.width > 2 &&
      strips * channels / share.width < kFewestThreads * job.planner.gpu.processor_count) {
    share.width /= 2;
  }
  const int64_t span = (share.items - 1) * (is_gradient ? 1 : stride) +
                       (window.taps[1] - 1) * window.dilation[1] + 1;
  const int64_t room = kMostWeightBytes / (taps * itemsize(compute_type(result.dtype)));
  const int64_t most_lanes = std::min(kWidestSlab, room - share.width) / share.width;
  if (span > kMostColumns || most_lanes < 1) return false;
  const int64_t lanes = lane_count(channels / share.width, most_lanes);
  const int64_t together = kThreads / lanes;

  std::vector<Ref> arguments = {x.start, w.start};
  Source source = window.source(begin_with_epilogue(job, share, arguments));
  source.number("kIsGradient", is_gradient).number("kChannels", channels);
  source.number("kPixelStride", *pitch).number("kLanes", lanes).number("kStrips", together);
  source.number("kHasConstantWeights",
                w.start.is_constant() && finish_of(job).bias.value_or(Ref{}).is_constant());
  const int64_t blocks = divide_up(channels, lanes * share.width) * divide_up(strips, together);
  job.planner.add_kernel(source.include("convolutions_depthwise"), "depthwise",
                         Grid::of_blocks(blocks, lanes * together).early(), std::move(arguments));
  return true;
}

}  // namespace mg::cuda
