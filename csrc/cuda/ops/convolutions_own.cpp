#include "cuda/ops/convolutions_own.h"

#include <numeric>
#include <utility>

#include "cuda/ops/products_cublas.h"
#include "cuda/ops/products_tiled.h"

namespace mg::cuda {
namespace {

// As in device/convolutions_thin.cu.
constexpr int64_t kTileHeight = 8, kTileWidth = 16, kTileDepth = 64, kTileThreads = 128;
constexpr int64_t kMostPatchPixels = 4096;

// With fewer, most of the terms of a tile would be zeros.
constexpr int64_t kFewestMappedChannels = 8;

// With fewer results than this for each multiprocessor, most of them would idle under cuDNN's
// float32 engines, which do not split their sums as cuBLASLt does.
constexpr int64_t kFewResults = 2048;
constexpr int64_t kShortestSplitSum = 128;
// In float64 a matrix product is much faster than cuDNN, so far more is worth unfolding.
constexpr int64_t kMostUnfoldedBytes = 64 << 20, kMostUnfoldedFloat64Bytes = 1 << 30;

// Lays each window of the job's first input out as a line of a matrix, in whole vectors if `pads`.
Lined unfold(const Job& job, const Window& window, bool pads) {
  const Operand& x = job.inputs[0];
  const int64_t item = itemsize(x.type.dtype), channels = x.type.shape.back();
  const int64_t pitch =
      round_up(element_count(window.taps) * channels, pads ? kVectorBytes / item : 1);
  Ints strides = x.strides;
  int64_t word = strides.back() == 1 ? std::gcd(channels, x.start.alignment() / item) : 1;
  for (size_t d = 0; d + 1 < strides.size(); ++d) word = std::gcd(word, strides[d]);
  if (strides.size() == 4) strides.insert(strides.begin() + 1, 0);
  const int64_t count = std::gcd(pitch, kVectorBytes / item) / word;
  const int64_t size = window.batch * element_count(window.outputs) * pitch;
  const Ref lines = job.planner.workspace(size * item);
  Source source = window.source();
  source.line("using T = Word<", word * item, ">;").number("kWords", channels / word);
  source.number("kPitch", pitch / word)
      .number("kCount", count)
      .number("kChannelStride", strides[4]);
  source.number("kImageStride", strides[0] / word).number("kLayerStride", strides[1] / word);
  source.number("kRowStride", strides[2] / word).number("kColumnStride", strides[3] / word);
  job.planner.add_kernel(source.include("convolutions_unfold"), "unfold",
                         Grid::covering(size / word / count).early(), {lines, x.start});
  return {lines, pitch};
}

bool can_unfold(const Job& job, const Window& window) {
  const TensorType& x = job.inputs[0].type;
  const int64_t bytes = element_count(window.taps) * x.shape.back() * itemsize(x.dtype);
  const int64_t most_bytes = is_double(x.dtype) ? kMostUnfoldedFloat64Bytes : kMostUnfoldedBytes;
  return job.node.attrs.integer("groups") == 1 &&
         window.batch * element_count(window.outputs) <= most_bytes / bytes;
}

// The same for cuBLASLt, if that pays.
std::optional<Ref> unfolded_image(const Job& job, const Window& window) {
  const int64_t terms = element_count(window.taps) * job.inputs[0].type.shape.back();
  if (terms < kShortestSplitSum || !can_unfold(job, window)) return std::nullopt;
  return unfold(job, window, false).start;
}

// Images of one row become the rows of one image, whose groups can have far wider windows.
Window with_signals_as_rows(Window window) {
  if (window.inputs.size() == 2 && window.inputs[0] * window.outputs[0] * window.taps[0] == 1 &&
      window.before[0] == 0) {
    window.inputs[0] = window.outputs[0] = std::exchange(window.batch, 1);
    window.stride[0] = 1;
  }
  return window;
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
      finish.alignment() < kVectorBytes ||
      (window.outputs[0] == 1 && job.planner.gpu.architecture == 90)) {
    return false;
  }
  const int64_t depth = divide_up(y.type.shape.back(), kTileDepth);
  const int64_t steps = depth * divide_up(element_count(window.taps), 4);
  const Ref packed = job.planner.workspace(steps * 256 * 8);
  std::vector<Ref> arguments = {x.start, packed};
  Source source = window.source(begin_with_epilogue(job, {4, 8}, arguments));
  source.number("kIn", x.type.shape.back()).number("kOut", y.type.shape.back());
  source.number("kImageStride", x.strides[0]).number("kRowStride", x.strides[1]);
  source.number("kColumnStride", x.strides[2]).number("kChannelStride", x.strides[3]);
  source.include_tensor_cores(x.type.dtype).include("convolutions_thin");

  job.planner.add_kernel(source, "pack_weights", Grid::of_blocks(steps, 256).early(),
                         {packed, job.inputs[1].start});
  const int64_t tiles = window.batch * divide_up(window.outputs[0], kTileHeight) *
                        divide_up(window.outputs[1], kTileWidth) * depth;
  job.planner.add_kernel(source, "thin_conv", Grid::of_blocks(tiles, kTileThreads).early(),
                         std::move(arguments));
  return true;
}

bool add_tiled_conv(const Job& job, const Window& window) {
  const Operand &x = job.inputs[0], &w = job.inputs[1], &y = job.outputs[0];
  const int64_t columns = y.type.shape.back(), channels = w.type.shape.back();
  const int64_t taps = element_count(window.taps);
  const std::optional<int64_t> pitch = pixel_pitch(x.type.shape, x.strides);
  TiledProduct product{.rows = y.type.size() / columns,
                       .columns = columns,
                       .channels = channels,
                       .left = {x.start, pitch.value_or(0)},
                       .right = {w.start, channels},
                       .groups = job.node.attrs.integer("groups")};
  const bool is_pointwise = taps == 1 && window.inputs == window.outputs &&
                            element_count(window.stride) == 1 &&
                            std::reduce(window.before.begin(), window.before.end()) == 0;
  if (!is_pointwise) product.window = with_signals_as_rows(window);
  if (pitch && (is_pointwise || channels >= kFewestMappedChannels) && suits_tiles(job, product)) {
    add_tiled_product(job, product);
    return true;
  }
  if (channels >= kFewestMappedChannels && pitch) return false;
  product.window.reset();
  product.right.pitch = product.channels *= taps;
  if (!can_unfold(job, window) || !suits_tiles(job, product)) return false;
  product.left = unfold(job, window, true);
  add_tiled_product(job, product);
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
