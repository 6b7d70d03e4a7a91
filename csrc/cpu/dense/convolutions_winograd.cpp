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
// reading the weights, which are 16/9 as large.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kLeastTiles = 32;
// A block's terms should stay in the second-level cache, but each weight needs enough tiles.
constexpr int64_t kBlockFloats = 1 << 16;
constexpr int64_t kLeastBlockTiles = 30;

int64_t tiles_along(const WindowAxis& axis) { return divide_up(axis.output, 2); }
int64_t tile_count(const Convolution& conv) {
  return conv.batch * tiles_along(conv.y) * tiles_along(conv.x);
}

int64_t block_tiles(const Convolution& conv) {
  const int64_t fitting = kBlockFloats / (kWinogradTerms * (conv.channels + conv.filters));
  return std::clamp(fitting, kLeastBlockTiles, kBlockRows);
}

// Terms that lie a multiple of 4 KB apart would compete for the same few lines of a cache.
int64_t term_stride(int64_t floats) { return round_up(floats, 2 * kCacheLine) + kCacheLine; }

class WinogradConv : public ProductKernel {
 public:
  explicit WinogradConv(const KernelRequest& request)
      : ProductKernel(request),
        conv_(request),
        partition_(1, tile_count(conv_), conv_.filters, kWinogradTerms * conv_.channels,
                   block_tiles(conv_), conv_.filters, matrix_routines<float>().panel_width),
        zeros_(conv_.channels),
        input_row_(round_up(conv_.channels, kCacheLine)),
        output_row_(partition_.most_columns()),
        input_stride_(term_stride(partition_.most_rows() * input_row_)),
        output_stride_(term_stride(partition_.most_rows() * output_row_)),
        weight_stride_(packed_size<float>(conv_.channels, conv_.filters)),
        constant_(constant_of(request.graph, request.inputs[1].value)),
        constant_offset_(request.inputs[1].offset),
        direct_(prepare_direct_conv(request, true)) {
    describe(request, "conv", "Winograd");
    input_terms_ = reserve(kWinogradTerms * input_stride_, partition_.workers());
    output_terms_ = reserve(kWinogradTerms * output_stride_, partition_.workers());
    pack_weights(request, "Winograd terms", kWinogradTerms * weight_stride_,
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
      transform_input(buffers.input(0), piece.rows, input_terms);
      for (int term = 0; term < kWinogradTerms; ++term) {
        multiply({input_terms + term * input_stride_, input_row_, 1}, conv_.channels,
                 weights + term * weight_stride_ + piece.columns.begin * conv_.channels,
                 conv_.channels,
                 {output_terms + term * output_stride_, piece.rows.size, piece.columns.size,
                  output_row_});
      }
      if (!transform_output(buffers, piece, output_terms)) is_finite = false;
    });
    if (!is_finite) compute_directly(buffers);
  }

 private:
  // A tile's image, and its first output pixel.
  struct Tile {
    int64_t image, y, x;
  };

  Tile tile_at(int64_t index) const {
    const int64_t row = index / tiles_along(conv_.x);
    return {row / tiles_along(conv_.y), row % tiles_along(conv_.y) * 2,
            index % tiles_along(conv_.x) * 2};
  }

  void advance(Tile& tile) const {
    if ((tile.x += 2) < conv_.x.output) return;
    tile.x = 0;
    if ((tile.y += 2) < conv_.y.output) return;
    tile.y = 0;
    ++tile.image;
  }

  void transform_weights(const float* weights, float* terms) const {
    constexpr int64_t kTaps = 9, kBufferFloats = 512;
    const int64_t width = matrix_routines<float>().panel_width, channels = conv_.channels;
    const int64_t step = kBufferFloats / width;
    const auto transform_panel = [&](int64_t first) {
      const Matrix<float> filters{weights + first * kTaps * channels, 1, kTaps * channels};
      float taps[kTaps * kBufferFloats];
      for (int64_t channel = 0; channel < channels; channel += step) {
        const int64_t rows = std::min(step, channels - channel);
        for (int64_t tap = 0; tap < kTaps; ++tap) {
          matrix_routines<float>().copy(filters.from(tap * channels + channel, 0),
                                        std::min(width, conv_.filters - first),
                                        {taps + tap * rows * width, rows, width, width});
        }
        routines_.transform_weights(taps, rows * width, terms + first * channels + channel * width,
                                    weight_stride_);
      }
    };
    parallel_ranges(divide_up(conv_.filters, width), kWinogradTerms * channels * width,
                    [&](int64_t begin, int64_t end, int) {
                      for (int64_t panel = begin; panel < end; ++panel)
                        transform_panel(panel * width);
                    });
  }

  void transform_input(const float* images, Range tiles, float* terms) const {
    const int64_t height = conv_.y.input, width = conv_.x.input;
    Tile tile = tile_at(tiles.begin);
    for (int64_t i = 0; i < tiles.size; ++i, advance(tile)) {
      const float* pixels[kWinogradTerms];
      for (int at = 0; at < kWinogradTerms; ++at) {
        const int64_t y = tile.y - conv_.y.before + at / 4, x = tile.x - conv_.x.before + at % 4;
        const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
        pixels[at] = is_inside ? images + ((tile.image * height + y) * width + x) * conv_.channels
                               : zeros_.data();
      }
      routines_.transform_input(pixels, conv_.channels, terms + i * input_row_, input_stride_);
    }
  }

  bool transform_output(const Buffers<float>& buffers, const Partition::Piece& piece,
                        const float* terms) const {
    const int64_t height = conv_.y.output, width = conv_.x.output;
    const auto [first, filters] = piece.columns;
    WinogradOutput output{terms,   output_stride_,
                          filters, buffers.result + first,
                          {},      finish(buffers).from(first, first)};
    bool is_finite = true;
    Tile tile = tile_at(piece.rows.begin);
    for (int64_t i = 0; i < piece.rows.size; ++i, advance(tile), output.terms += output_row_) {
      for (int at = 0; at < 4; ++at) {
        const int64_t y = tile.y + at / 2, x = tile.x + at % 2;
        output.offsets[at] =
            y < height && x < width ? ((tile.image * height + y) * width + x) * conv_.filters : -1;
      }
      is_finite &= routines_.transform_output(output);
    }
    return is_finite;
  }

  // The transforms turn an infinity into NaN, and can overflow where the plain sum does not.
  void compute_directly(const Buffers<float>& buffers) const {
    const Bytes weights = constant_ ? constant_->bytes() : nullptr;
    const std::byte* inputs[] = {
        buffers.inputs[0],
        weights ? weights.get() + constant_offset_ * sizeof(float) : buffers.inputs[1], nullptr,
        nullptr, nullptr};
    std::copy_n(buffers.inputs + 2, epilogue_input_count(), inputs + 2);
    const auto scratch = allocate_bytes(direct_->scratch_bytes);
    std::byte* const result = reinterpret_cast<std::byte*>(buffers.result);
    direct_->run(inputs, &result, scratch.get());
  }

  const Convolution conv_;
  const Partition partition_;
  const std::vector<float> zeros_;
  const int64_t input_row_, output_row_;                        // between the tiles of one term
  const int64_t input_stride_, output_stride_, weight_stride_;  // between terms
  ScratchPart input_terms_, output_terms_;
  const ConstantPtr constant_;
  const int64_t constant_offset_;
  const std::unique_ptr<Kernel> direct_;
  const WinogradRoutines& routines_ = MG_FOR_ACTIVE_ISA(winograd_table)();
};

}  // namespace

bool suits_winograd(const Convolution& conv) {
  for (const WindowAxis& axis : {conv.y, conv.x}) {
    if (axis.kernel != 3 || axis.stride != 1 || axis.dilation != 1 || axis.output < 4) return false;
  }
  return conv.groups == 1 && std::min(conv.channels, conv.filters) >= kLeastChannels &&
         tile_count(conv) >= kLeastTiles;
}

std::unique_ptr<Kernel> prepare_winograd(const KernelRequest& request) {
  return std::make_unique<WinogradConv>(request);
}

}  // namespace mg::cpu
