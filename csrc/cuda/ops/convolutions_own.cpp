#include "cuda/ops/convolutions_own.h"

#include <numeric>

#include "cuda/ops/products_cublas.h"

namespace mg::cuda {
namespace {

// As in device/convolutions_thin.cu.
constexpr int64_t kTileHeight = 8, kTileWidth = 16, kTileDepth = 64, kTileThreads = 128;
constexpr int64_t kMostPatchPixels = 4096;

// With fewer results than this for each multiprocessor, most of them would idle under cuDNN's
// float32 engines, which do not split their sums as cuBLASLt does.
constexpr int64_t kFewResults = 2048;
constexpr int64_t kShortestSplitSum = 128;
// In float64 a matrix product is much faster than cuDNN, so far more is worth unfolding.
constexpr int64_t kMostUnfoldedBytes = 64 << 20, kMostUnfoldedFloat64Bytes = 1 << 30;

// Lays each window of the job's first input out as a row of a matrix, if that pays.
std::optional<Ref> unfolded_image(const Job& job, const Window& window) {
  const Operand& x = job.inputs[0];
  const int64_t pixel_bytes = x.type.shape.back() * itemsize(x.type.dtype);
  const int64_t taps = element_count(window.taps),
                windows = window.batch * element_count(window.outputs);
  const int64_t most_bytes =
      is_double(x.type.dtype) ? kMostUnfoldedFloat64Bytes : kMostUnfoldedBytes;
  if (job.node.attrs.integer("groups") != 1 || taps * x.type.shape.back() < kShortestSplitSum ||
      windows > most_bytes / (taps * pixel_bytes)) {
    return std::nullopt;
  }
  const int64_t bytes = windows * taps * pixel_bytes,
                word = std::gcd(pixel_bytes, x.start.alignment());
  const Ref rows = job.planner.workspace(bytes);
  Source source = window.source();
  source.line("using T = Word<", word, ">;").number("kWords", pixel_bytes / word);
  job.planner.add_kernel(source.include("convolutions_unfold"), "unfold",
                         Grid::covering(bytes / word), {rows, x.start});
  return rows;
}

}  // namespace

bool is_thin_conv(const Node& node, const TensorType& image) {
  return is_half(image.dtype) && image.rank() == 4 && image.shape.back() <= 4 &&
         node.attrs.integer("groups") == 1 && node.outputs[0].shape.back() % 8 == 0;
}

bool add_thin_conv(const Job& job, const Window& window) {
  const Operand &x = job.inputs[0], &y = job.outputs[0];
  const Finish finish = finish_of(job);
  if (!is_thin_conv(job.node, x.type) || !job.planner.gpu.has_bfloat16_cores()) return false;
  const auto patch = [&](size_t d, int64_t tile) {
    return std::min(kMostPatchPixels,
                    (tile - 1) * window.stride[d] + (window.taps[d] - 1) * window.dilation[d]) +
           1;
  };
  if (patch(0, kTileHeight) * patch(1, kTileWidth) > kMostPatchPixels ||
      finish.alignment() < kVectorBytes) {
    return false;
  }
  Source source = window.source();
  include_epilogue(source, job);
  source.number("kIn", x.type.shape.back()).number("kOut", y.type.shape.back());
  source.number("kImageStride", x.strides[0]).number("kRowStride", x.strides[1]);
  source.number("kColumnStride", x.strides[2]).number("kChannelStride", x.strides[3]);
  source.include_tensor_cores(x.type.dtype).include("convolutions_thin");

  const int64_t depth = divide_up(y.type.shape.back(), kTileDepth);
  const int64_t steps = depth * divide_up(element_count(window.taps), 4);
  const Ref packed = job.planner.workspace(steps * 256 * 8);
  job.planner.add_kernel(source, "pack_weights", Grid::of_blocks(steps, 256),
                         {packed, job.inputs[1].start});
  const int64_t tiles = window.batch * divide_up(window.outputs[0], kTileHeight) *
                        divide_up(window.outputs[1], kTileWidth) * depth;
  job.planner.add_kernel(
      source, "thin_conv", Grid::of_blocks(tiles, kTileThreads),
      {y.start, x.start, packed, finish.bias.value_or(Ref{}), finish.residual.value_or(Ref{})});
  return true;
}

bool add_unfolded_conv(const Job& job, const Window& window) {
  const Operand &w = job.inputs[1], &y = job.outputs[0];
  const DType dtype = y.type.dtype;
  const int64_t channels = y.type.shape.back(), length = w.type.size() / channels;
  const bool is_small_float32 = dtype == DType::Float32 && !job.planner.options.fast_math &&
                                y.type.size() <= kFewResults * job.planner.gpu.processor_count;
  if (!is_small_float32 && dtype != DType::Float64) return false;
  const std::optional<Ref> rows = unfolded_image(job, window);
  if (!rows) return false;
  add_product(job, {.dtype = dtype,
                    .batch = 1,
                    .m = y.type.size() / channels,
                    .n = channels,
                    .k = length,
                    .a = {*rows, false, length},
                    .b = {w.start, true, length},
                    .out = y.start});
  return true;
}

bool add_unfolded_weight_gradient(const Job& job, const Window& window) {
  const Operand &dy = job.inputs[1], &dw = job.outputs[0];
  const int64_t channels = dy.type.shape.back(), length = dw.type.size() / channels;
  if (dw.type.dtype != DType::Float64) return false;
  const std::optional<Ref> rows = unfolded_image(job, window);
  if (!rows) return false;
  add_product(job, {.dtype = dw.type.dtype,
                    .batch = 1,
                    .m = channels,
                    .n = length,
                    .k = dy.type.size() / channels,
                    .a = {dy.start, true, channels},
                    .b = {*rows, false, length},
                    .out = dw.start});
  return true;
}

}  // namespace mg::cuda
