// Direct and depthwise convolution.
#include "cpu/dense/convolutions.h"

#include <algorithm>
#include <numeric>

namespace mg::cpu {
namespace {

constexpr int64_t kBlockFilters = 256, kBlockPixels = 4096;

template <class T>
class DirectConv : public ProductKernel {
 public:
  DirectConv(const KernelRequest& request, bool reads_weights)
      : ProductKernel(request),
        conv_(request),
        image_(conv_, *this),
        channels_(conv_.channels / conv_.groups),
        filters_(conv_.filters / conv_.groups),
        depth_(conv_.taps() * channels_),
        partition_(conv_.groups, conv_.batch * conv_.y.output * conv_.x.output, filters_, depth_,
                   kBlockRows, kBlockFilters, matrix_routines<T>().panel_width),
        runs_(image_.runs(channels_)) {
    describe(request, "conv", "direct");
    const int64_t elements = conv_.groups * packed_size<T>(depth_, filters_);
    const Packer packer = [this](const std::byte* weights, std::byte* packed) {
      for (int64_t group = 0; group < conv_.groups; ++group) {
        pack_in_parallel({as<T>(weights) + group * filters_ * depth_, 1, depth_}, depth_, filters_,
                         as<T>(packed) + group * packed_size<T>(depth_, filters_));
      }
    };
    if (reads_weights) {
      pack_weights_in_each_run(elements, packer);
    } else {
      pack_weights(request, text("panels in ", conv_.groups, " groups"), elements, packer);
    }
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* weights = packed_weights(buffers);
    const T* image = image_.prepare(buffers);
    partition_.run([&](const Partition::Piece& piece, int) {
      const auto [group, pixels, filters] = piece;
      const T* windows[kBlockRows];
      image_.find_windows(image + group * channels_, pixels, windows);
      const int64_t column = group * filters_ + filters.begin;
      const int64_t offset = pixels.begin * conv_.filters + column;
      multiply<T>({windows,
                   runs_,
                   weights + group * packed_size<T>(depth_, filters_) + filters.begin * depth_,
                   depth_,
                   {buffers.result + offset, pixels.size, filters.size, conv_.filters},
                   finish(buffers).from(column, offset)});
    });
  }

 private:
  Convolution conv_;
  PaddedImage image_;
  int64_t channels_, filters_, depth_;  // of one group
  Partition partition_;
  std::vector<Run> runs_;
};

// With few channels, a run of neighbouring pixels counts as one, so that vectors are full.
template <class T>
class DepthwiseConv : public ProductKernel {
 public:
  explicit DepthwiseConv(const KernelRequest& request)
      : ProductKernel(request),
        conv_(request),
        image_(conv_, *this),
        run_(conv_.x.stride == 1 && conv_.channels < kCacheLine
                 ? kCacheLine / std::gcd(kCacheLine, conv_.channels)
                 : 1) {
    describe(request, "conv", "depthwise");
    const int64_t taps = conv_.taps(), channels = conv_.channels, run = run_;
    pack_weights(request, text("taps for ", run, " pixels"), taps * run * channels,
                 [=](const std::byte* weights, std::byte* packed) {
                   for (int64_t i = 0; i < run; ++i) {
                     matrix_routines<T>().copy(
                         {as<T>(weights), 1, taps}, channels,
                         {as<T>(packed) + i * channels, taps, channels, run * channels});
                   }
                 });
    if (run_ > 1) repeated_bias_ = reserve(run_ * channels);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* weights = packed_weights(buffers);
    const T* image = image_.prepare(buffers);
    const Finish<T> ending = finish_of_runs(buffers);
    const int64_t width = conv_.x.output, channels = conv_.channels;
    const int64_t parts = divide_up(width, kBlockPixels);
    const int64_t cost = width / parts * channels * divide_up(conv_.taps(), 4);
    const auto convolve = [&](int64_t row, int64_t first, int64_t runs, int64_t pixels) {
      if (runs == 0 || pixels == 0) return;
      const int64_t offset = (row * width + first) * channels;
      const Block<T> result{buffers.result + offset, runs, pixels * channels, run_ * channels};
      image_routines<T>().depthwise({image + image_.row_offset(row) + first * image_.pixel_stride(),
                                     run_ * image_.pixel_stride(), image_.taps().data(),
                                     conv_.taps(), weights, run_ * channels, result});
      matrix_routines<T>().finish(result, ending.from(0, offset));
    };
    parallel_ranges(conv_.batch * conv_.y.output * parts, cost, [&](int64_t i, int64_t end, int) {
      for (; i < end; ++i) {
        const int64_t first = i % parts * kBlockPixels;
        const int64_t count = std::min(kBlockPixels, width - first), rest = count % run_;
        convolve(i / parts, first, count / run_, run_);
        convolve(i / parts, first + count - rest, 1, rest);
      }
    });
  }

 private:
  Finish<T> finish_of_runs(const Buffers<T>& buffers) const {
    Finish<T> ending = finish(buffers);
    if (run_ == 1 || !ending.bias) return ending;
    T* repeated = repeated_bias_.in(buffers);
    for (int64_t i = 0; i < run_; ++i)
      std::copy_n(ending.bias, conv_.channels, repeated + i * conv_.channels);
    ending.bias = repeated;
    return ending;
  }

  Convolution conv_;
  PaddedImage image_;
  int64_t run_;  // in pixels
  ScratchPart repeated_bias_;
};

}  // namespace

bool supports_conv(const Node& node, const std::vector<TensorType>& inputs) {
  if (!has_four_float_axes(node, inputs)) return false;
  Shape padded = inputs[0].shape;
  for (size_t i = 0; i < 2; ++i) {
    padded[i + 2] += node.attrs.ints("before")[i] + node.attrs.ints("after")[i];
  }
  return element_count(padded) <= kMaxElements;
}

std::unique_ptr<Kernel> prepare_direct_conv(const KernelRequest& request, bool reads_weights) {
  return make_dense<DirectConv>(request, reads_weights);
}

std::unique_ptr<Kernel> prepare_conv(const KernelRequest& request) {
  const Convolution conv(request);
  if (conv.groups == conv.channels && conv.groups == conv.filters) {
    return make_dense<DepthwiseConv>(request);
  }
  if (request.input_type(0).dtype == DType::Float32 && suits_winograd(conv))
    return prepare_winograd(request);
  return prepare_direct_conv(request);
}

}  // namespace mg::cpu
