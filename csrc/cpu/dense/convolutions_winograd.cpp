// 3x3 convolution by Winograd's F(2x2, 3x3): 16 multiplications for four pixels instead of 36.
//
// Larger tiles save more, but this one only adds, subtracts and halves, so whole numbers stay
// exact, and each output is made of the pixels of its own window alone.
#include <algorithm>
#include <atomic>

#include "cpu/dense/convolutions.h"
#include "cpu/pool.h"
#include "graph/constant.h"

namespace mg::cpu {
namespace {

// With fewer channels the transforms cost more than they save. With fewer tiles the time goes into
// reading the weights, which are 16/9 as large, unless they are few.
constexpr int64_t kLeastChannels = 16;
int64_t least_tiles(const Convolution& conv) {
  return conv.channels / conv.groups * conv.filters <= 1 << 15 ? 16 : 25;
}
// A block takes several groups, if they have fewer filters than this.
constexpr int64_t kGroupedBlockFilters = 96;
// A block's terms should stay in the second-level cache, but each weight needs enough tiles.
constexpr int64_t kBlockFloats = 1 << 16;
constexpr int64_t kLeastBlockTiles = 30, kLeastSharedTiles = 8;

// A tile's two pixels along an axis lie a dilation apart.
int64_t tiles_along(const WindowAxis& axis) {
  const int64_t d = axis.dilation;
  return axis.output / (2 * d) * d + std::min(axis.output % (2 * d), d);
}
int64_t first_pixel(const WindowAxis& axis, int64_t tile) {
  return axis.dilation == 1 ? 2 * tile : tile + tile / axis.dilation * axis.dilation;
}
int64_t tile_count(const Convolution& conv) {
  return conv.batch * tiles_along(conv.y) * tiles_along(conv.x);
}

// Without groups a block has all the filters, unless the threads need more blocks.
Partition partition_of(const Convolution& conv) {
  const int64_t unit =
      conv.groups > 1 ? conv.filters / conv.groups : matrix_routines<float>().panel_width;
  const int64_t filters = conv.groups > 1 ? round_up(kGroupedBlockFilters, unit) : conv.filters;
  const int64_t channels = conv.channels * filters / conv.filters;
  const int64_t fitting = kBlockFloats / (kWinogradTerms * (channels + filters));
  int64_t tiles = std::clamp(fitting, kLeastBlockTiles, kBlockRows);
  if (conv.filters <= unit) {  // so threads can share nothing else
    tiles =
        std::clamp<int64_t>(divide_up(tile_count(conv), thread_count()), kLeastSharedTiles, tiles);
  }
  return {1,     tile_count(conv), conv.filters, kWinogradTerms * conv.channels / conv.groups,
          tiles, filters,          unit};
}

// Terms that lie a multiple of 4 KB apart would compete for the same few lines of a cache.
int64_t term_stride(int64_t floats) { return round_up(floats, 2 * kCacheLine) + kCacheLine; }

class WinogradConv : public ProductKernel {
 public:
  explicit WinogradConv(const KernelRequest& request)
      : ProductKernel(request),
        conv_(request),
        channels_(conv_.channels / conv_.groups),
        filters_(conv_.filters / conv_.groups),
        partition_(partition_of(conv_)),
        zeros_(conv_.channels),
        input_row_(round_up(channels_of({0, partition_.most_columns()}).size, kCacheLine)),
        output_row_(partition_.most_columns()),
        input_stride_(term_stride(partition_.most_rows() * input_row_)),
        output_stride_(term_stride(partition_.most_rows() * output_row_)),
        width_(tight_width<float>(filters_)),
        weight_stride_(packed_size<float>(channels_, filters_, width_)),
        constant_(constant_of(request.graph, request.inputs[1].value)),
        constant_offset_(request.inputs[1].offset),
        input_count_(request.inputs.size()),
        direct_(prepare_direct_conv(request, true)) {
    describe(request, "conv", "Winograd");
    input_terms_ = reserve(kWinogradTerms * input_stride_, partition_.workers());
    output_terms_ = reserve(kWinogradTerms * output_stride_, partition_.workers());
    pack_weights(request, text("Winograd terms in ", conv_.groups, " groups"),
                 conv_.groups * kWinogradTerms * weight_stride_,
                 [this](const std::byte* weights, std::byte* terms) {
                   transform_weights(as<float>(weights), as<float>(terms));
                 });
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<float> buffers(inputs, outputs, scratch);
    const float* weights = packed_weights(buffers);
    std::atomic<bool> is_finite = true;
    partition_.run([&](const Partition::Piece& piece, int worker) {
      float* input_terms = input_terms_.in(buffers, worker);
      float* output_terms = output_terms_.in(buffers, worker);
      // There are parts only where there are no groups.
      for (const auto& [input, part] : conv_.parts) {
        const Range channels = conv_.groups > 1 ? channels_of(piece.columns) : Range{0, part.size};
        transform_input(buffers.input(input), part.size, piece.rows, channels,
                        input_terms + part.begin);
      }
      multiply_terms(input_terms, weights, piece, output_terms);
      if (!transform_output(buffers, piece, output_terms)) is_finite = false;
    });
    if (!is_finite) compute_directly(buffers);
  }

 private:
  // A tile's image, and its place among that image's tiles.
  struct Tile {
    int64_t image, y, x;
  };

  Tile tile_at(int64_t index) const {
    const int64_t row = index / tiles_across_;
    return {row / tiles_down_, row % tiles_down_, index % tiles_across_};
  }

  void advance(Tile& tile) const {
    if (++tile.x < tiles_across_) return;
    tile.x = 0;
    if (++tile.y < tiles_down_) return;
    tile.y = 0;
    ++tile.image;
  }

  // Those that these filters read.
  Range channels_of(Range filters) const {
    if (conv_.groups == 1) return {0, channels_};
    return {filters.begin / filters_ * channels_, filters.size / filters_ * channels_};
  }

  void multiply_terms(const float* inputs, const float* weights, const Partition::Piece& piece,
                      float* outputs) const {
    const auto [first, count] = piece.columns;
    const int64_t filters = std::min(count, filters_);
    weights += first / filters_ * kWinogradTerms * weight_stride_ + first % filters_ * channels_;
    const float* rows[kBlockRows];
    for (int64_t i = 0; i < piece.rows.size; ++i) rows[i] = inputs + i * input_row_;
    for (int64_t group = 0; group < count / filters; ++group) {
      for (int term = 0; term < kWinogradTerms; ++term, weights += weight_stride_) {
        const Run run{term * input_stride_ + group * channels_, channels_};
        float* sums = outputs + term * output_stride_ + group * filters;
        multiply<float>({.rows = rows,
                         .runs = {&run, 1},
                         .panels = weights,
                         .panel_depth = channels_,
                         .result = {sums, piece.rows.size, filters, output_row_},
                         .panel_width = width_});
      }
    }
  }

  // The terms are by group, then by term.
  void transform_weights(const float* weights, float* terms) const {
    constexpr int64_t kTaps = 9, kBufferFloats = 512;
    const int64_t step = kBufferFloats / width_, panels = divide_up(filters_, width_);
    const auto transform_panel = [&](int64_t group, int64_t first) {
      const Matrix<float> filters{weights + (group * filters_ + first) * kTaps * channels_, 1,
                                  kTaps * channels_};
      float* panel = terms + group * kWinogradTerms * weight_stride_ + first * channels_;
      float taps[kTaps * kBufferFloats];
      for (int64_t channel = 0; channel < channels_; channel += step) {
        const int64_t rows = std::min(step, channels_ - channel);
        for (int64_t tap = 0; tap < kTaps; ++tap) {
          matrix_routines<float>().copy(filters.from(tap * channels_ + channel, 0),
                                        std::min(width_, filters_ - first),
                                        {taps + tap * rows * width_, rows, width_, width_});
        }
        routines_.transform_weights(taps, rows * width_, panel + channel * width_, weight_stride_);
      }
    };
    parallel_ranges(conv_.groups * panels, kWinogradTerms * channels_ * width_,
                    [&](int64_t begin, int64_t end, int) {
                      for (int64_t i = begin; i < end; ++i)
                        transform_panel(i / panels, i % panels * width_);
                    });
  }

  void transform_input(const float* images, int64_t stride, Range tiles, Range channels,
                       float* terms) const {
    const WindowAxis &y = conv_.y, &x = conv_.x;
    Tile tile = tile_at(tiles.begin);
    for (int64_t i = 0; i < tiles.size; ++i, advance(tile)) {
      const int64_t top = first_pixel(y, tile.y) - y.before,
                    left = first_pixel(x, tile.x) - x.before;
      const int64_t corner =
          ((tile.image * y.input + top) * x.input + left) * stride + channels.begin;
      const float* pixels[kWinogradTerms];
      const int64_t down = y.dilation * x.input * stride, across = x.dilation * stride;
      if (top >= 0 && left >= 0 && top + 3 * y.dilation < y.input &&
          left + 3 * x.dilation < x.input) {
        _Pragma("GCC unroll 16") for (int at = 0; at < kWinogradTerms; ++at) {
          pixels[at] = images + (corner + at / 4 * down + at % 4 * across);
        }
      } else {
        _Pragma("GCC unroll 16") for (int at = 0; at < kWinogradTerms; ++at) {
          const bool is_inside = (uint64_t(top + at / 4 * y.dilation) < uint64_t(y.input)) &
                                 (uint64_t(left + at % 4 * x.dilation) < uint64_t(x.input));
          pixels[at] =
              is_inside ? images + (corner + at / 4 * down + at % 4 * across) : zeros_.data();
        }
      }
      routines_.transform_input(pixels, channels.size, terms + i * input_row_, input_stride_);
    }
  }

  bool transform_output(const Buffers<float>& buffers, const Partition::Piece& piece,
                        const float* terms) const {
    const int64_t height = conv_.y.output, width = conv_.x.output;
    const auto [first, filters] = piece.columns;
    int64_t offsets[kBlockRows][4];
    Tile tile = tile_at(piece.rows.begin);
    for (int64_t i = 0; i < piece.rows.size; ++i, advance(tile)) {
      const int64_t top = first_pixel(conv_.y, tile.y), left = first_pixel(conv_.x, tile.x);
      _Pragma("GCC unroll 4") for (int at = 0; at < 4; ++at) {
        const int64_t y = top + at / 2 * conv_.y.dilation, x = left + at % 2 * conv_.x.dilation;
        offsets[i][at] =
            y < height && x < width ? ((tile.image * height + y) * width + x) * conv_.filters : -1;
      }
    }
    return routines_.transform_output({terms, output_stride_, filters, piece.rows.size, output_row_,
                                       offsets, buffers.result + first, conv_.filters,
                                       finish(buffers).from(first, first)});
  }

  // The transforms turn an infinity into NaN, and can overflow where the plain sum does not.
  void compute_directly(const Buffers<float>& buffers) const {
    const Bytes weights = constant_ ? constant_->bytes() : nullptr;
    std::vector<const std::byte*> inputs(buffers.inputs, buffers.inputs + input_count_);
    if (weights) inputs[1] = weights.get() + constant_offset_ * sizeof(float);
    const Bytes joined = conv_.parts.size() > 1 ? join_parts(buffers) : nullptr;
    if (joined) inputs[0] = joined.get();
    const auto scratch = allocate_bytes(direct_->scratch_bytes);
    std::byte* const result = reinterpret_cast<std::byte*>(buffers.result);
    direct_->run(inputs.data(), &result, scratch.get());
  }

  Bytes join_parts(const Buffers<float>& buffers) const {
    const int64_t pixels = conv_.batch * conv_.y.input * conv_.x.input;
    const auto joined = allocate_bytes(pixels * conv_.channels * sizeof(float));
    for (const auto& [input, part] : conv_.parts) {
      matrix_routines<float>().copy(
          {buffers.input(input), part.size, 1}, part.size,
          {as<float>(joined.get()) + part.begin, pixels, part.size, conv_.channels});
    }
    return joined;
  }

  const Convolution conv_;
  const int64_t tiles_down_ = tiles_along(conv_.y), tiles_across_ = tiles_along(conv_.x);
  const int64_t channels_, filters_;  // of one group
  const Partition partition_;
  const std::vector<float> zeros_;
  const int64_t input_row_, output_row_;        // between the tiles of one term
  const int64_t input_stride_, output_stride_;  // between terms
  const int64_t width_, weight_stride_;         // of a panel, and between terms
  ScratchPart input_terms_, output_terms_;
  const ConstantPtr constant_;
  const int64_t constant_offset_;
  const size_t input_count_;
  const std::unique_ptr<Kernel> direct_;
  const WinogradRoutines& routines_ = MG_FOR_ACTIVE_ISA(winograd_table)();
};

}  // namespace

bool suits_winograd(const Convolution& conv) {
  for (const WindowAxis& axis : {conv.y, conv.x}) {
    if (axis.kernel != 3 || axis.stride != 1 || axis.output < 4) return false;
  }
  // Tiles that hang over the edge, as those of a wide dilation do, can take all the gain.
  const int64_t tiles = tile_count(conv);
  return std::min(conv.channels, conv.filters) >= kLeastChannels * conv.groups &&
         tiles >= least_tiles(conv) && 5 * tiles <= 2 * conv.count();
}

std::unique_ptr<Kernel> prepare_winograd(const KernelRequest& request) {
  return std::make_unique<WinogradConv>(request);
}

}  // namespace mg::cpu
