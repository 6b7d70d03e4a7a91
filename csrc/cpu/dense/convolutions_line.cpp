// Convolutions along a line of pixels: those of one spatial axis, and pointwise ones.
//
// Each block of the result needs one stretch of the line. A thread makes that stretch in its own
// cache, with the prologue and the padding, so that neither takes a pass over memory.
#include <algorithm>

#include "cpu/dense/convolutions.h"
#include "passes/prologue.h"

namespace mg::cpu {
namespace {

constexpr int64_t kLeastLineLength = 96, kLongestReach = 2 * kBlockRows;
constexpr int64_t kStretchFloats = 1 << 16, kLeastBlockRows = 48, kBlockFilters = 512;
constexpr int64_t kMostChannels = 1 << 13;

// The pixels of a pointwise convolution's whole batch make one line.
Convolution as_lines(Convolution conv) {
  if (conv.taps() > 1 || conv.x.stride > 1 || conv.x.output != conv.x.input) return conv;
  conv.x.input = conv.x.output = conv.count();
  conv.batch = conv.y.input = conv.y.output = 1;
  return conv;
}

template <class T>
class LineConv : public PanelConv<T> {
  using PanelConv<T>::conv_, PanelConv<T>::depth_, PanelConv<T>::width_;

 public:
  explicit LineConv(const KernelRequest& request)
      : PanelConv<T>(request, as_lines(Convolution(request))),
        prologue_(prologue_of(request.node)),
        first_added_(request.node.inputs.size() - prologue_.added_inputs()),
        partition_(
            Partition::for_packed(conv_.batch, conv_.x.output, conv_.filters, depth_,
                                  std::clamp(kStretchFloats / conv_.channels / conv_.x.stride,
                                             kLeastBlockRows, kBlockRows),
                                  kBlockFilters, matrix_routines<T>().panel_width)) {
    this->describe(request, "conv", "direct, along a line");
    const Shape& image = request.input_type(0).shape;
    const size_t factors = first_added_ + prologue_.parts - 1 + prologue_.centres;
    const bool scales_each =
        prologue_.factors && request.input_type(factors).size() > conv_.channels;
    pixels_alike_ = image[1] * image[2] * (scales_each ? 1 : image[0]);
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      if (tap == 0 || conv_.x.dilation > 1)
        runs_.push_back({tap * conv_.x.dilation * conv_.channels, 0});
      runs_.back().length += conv_.channels;
    }
    stretch_ = this->reserve(reach(partition_.most_rows()) * conv_.channels, partition_.workers());
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* weights = this->packed_weights(buffers);
    const WindowAxis& x = conv_.x;
    partition_.run([&](const Partition::Piece& piece, int worker) {
      const auto [line, pixels, filters] = piece;
      const int64_t offset = (line * x.output + pixels.begin) * conv_.filters + filters.begin;
      const T* rows[kBlockRows];
      Product<T> product{rows,
                         runs_,
                         weights + filters.begin * depth_,
                         depth_,
                         {buffers.result + offset, pixels.size, filters.size, conv_.filters},
                         this->finish(buffers).from(filters.begin, offset),
                         false,
                         width_};
      const Range wanted{pixels.begin * x.stride - x.before, reach(pixels.size)};
      const auto start_rows_at = [&](const T* first, int64_t channels) {
        for (int64_t i = 0; i < pixels.size; ++i) rows[i] = first + i * x.stride * channels;
      };
      const bool is_inside = wanted.begin >= 0 && wanted.begin + wanted.size <= x.input;
      if (prologue_.computes() || !is_inside || (conv_.parts.size() > 1 && conv_.taps() > 1)) {
        T* stretch = stretch_.in(buffers, worker);
        make_stretch(buffers, line, wanted, stretch);
        start_rows_at(stretch, conv_.channels);
        return multiply(product);
      }
      // Parts are read where they lie, each as a part of the depth.
      const Finish<T> ending = product.finish;
      for (const auto& [input, range] : conv_.parts) {
        const int64_t channels = range.size;
        const Run whole{0, channels};
        if (conv_.parts.size() > 1) product.runs = {&whole, 1};
        product.finish = input == conv_.parts.back().input ? ending : Finish<T>{};
        start_rows_at(buffers.input(input) + (line * x.input + wanted.begin) * channels, channels);
        multiply(product);
        product.panels += channels * width_;
        product.accumulates = true;
      }
    });
  }

 private:
  int64_t reach(int64_t pixels) const {
    return (pixels - 1) * conv_.x.stride + (conv_.x.kernel - 1) * conv_.x.dilation + 1;
  }

  void make_stretch(const Buffers<T>& buffers, int64_t line, Range wanted, T* stretch) const {
    const int64_t channels = conv_.channels, length = conv_.x.input;
    T* const stop = stretch + wanted.size * channels;
    stretch =
        std::fill_n(stretch, std::clamp<int64_t>(-wanted.begin, 0, wanted.size) * channels, T{0});
    const int64_t end = line * length + std::min(wanted.begin + wanted.size, length);
    for (int64_t pixel = line * length + std::max<int64_t>(wanted.begin, 0); pixel < end;) {
      const int64_t image = pixel / pixels_alike_;
      const int64_t count = std::min(end, (image + 1) * pixels_alike_) - pixel;
      for (const ImagePart& part : conv_.parts) {
        const auto [channel, width] = part.channels;
        size_t next = first_added_ + prologue_.parts - 1;
        const auto vector = [&](bool is_present, int64_t row = 0) {
          return is_present ? buffers.input(next++) + row * channels + part.channels.begin
                            : nullptr;
        };
        image_routines<T>().normalize({buffers.input(part.input) + pixel * width,
                                       {stretch + channel, count, width, channels},
                                       vector(prologue_.centres),
                                       vector(prologue_.factors, image),
                                       vector(prologue_.offsets),
                                       T(prologue_.ramp.slope),
                                       T(prologue_.ramp.low),
                                       T(prologue_.ramp.high)});
      }
      pixel += count;
      stretch += count * channels;
    }
    std::fill(stretch, stop, T{0});
  }

  const Prologue prologue_;
  const size_t first_added_;  // of the prologue's inputs
  const Partition partition_;
  std::vector<Run> runs_;
  int64_t pixels_alike_;  // which share their factors
  ScratchPart stretch_;
};

}  // namespace

bool suits_lines(const Convolution& conv) {
  const WindowAxis &y = conv.y, &x = conv.x;
  if (conv.groups != 1 || y.kernel != 1 || y.stride != 1 || y.output != y.input) return false;
  if (conv.channels < kCacheLine / 2 || conv.channels > kMostChannels) return false;
  if (x.kernel == 1 && x.stride == 1 && x.output == x.input) return true;
  return y.input == 1 && x.output >= kLeastLineLength && x.stride <= x.kernel &&
         x.kernel * x.dilation <= kLongestReach;
}

std::unique_ptr<Kernel> prepare_line_conv(const KernelRequest& request) {
  return make_dense<LineConv>(request);
}

}  // namespace mg::cpu
