// Convolutions in which each channel has one filter of its own, or each small group a few.
#include <algorithm>
#include <numeric>

#include "cpu/dense/convolutions.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockPixels = 4096;
constexpr int64_t kLeastNarrowChannels = 8, kTallestNarrowWindow = 64, kMostSmallGroupDepth = 512;
// The rows under a window, and the weights, should stay in the first-level cache.
constexpr int64_t kMostWindowFloats = 1 << 13, kLeastBlockChannels = 64;

// A window of one column is taken as a row, whose neighbours overlap.
bool is_turned(const Convolution& conv) { return conv.x.kernel == 1 && conv.y.kernel > 1; }
Convolution upright(Convolution conv) {
  if (is_turned(conv)) std::swap(conv.y, conv.x);
  return conv;
}

NarrowRoutine narrow_routine(const Convolution& given) {
  const Convolution conv = upright(given);
  const WindowAxis& x = conv.x;
  if (conv.channels < kLeastNarrowChannels || conv.y.kernel > kTallestNarrowWindow) return nullptr;
  if (x.dilation > 1 && (x.stride > 1 || x.output < 4 * x.dilation)) return nullptr;
  return MG_FOR_ACTIVE_ISA(narrow_depthwise)(x.kernel, x.stride, divide_up(x.output, x.dilation));
}

// It reads the image where it lies. The pixels of a dilated row are taken a dilation apart, so
// that their windows still overlap.
class NarrowDepthwise : public ProductKernel {
 public:
  explicit NarrowDepthwise(const KernelRequest& request)
      : ProductKernel(request),
        conv_(upright(Convolution(request))),
        is_turned_(is_turned(Convolution(request))),
        routine_(narrow_routine(conv_)) {
    describe(request, "conv", "depthwise");
    const int64_t taps = conv_.taps(), channels = conv_.channels;
    const int64_t lanes = matrix_routines<float>().lanes;
    pack_weights(request, "vectors of taps", taps * round_up(channels, lanes),
                 [=](const std::byte* weights, std::byte* packed) {
                   for (int64_t first = 0; first < channels; first += lanes) {
                     matrix_routines<float>().copy(
                         {as<float>(weights) + first * taps, 1, taps},
                         std::min(lanes, channels - first),
                         {as<float>(packed) + first * taps, taps, lanes, lanes});
                   }
                 });
    const int64_t fitting = kMostWindowFloats / (conv_.y.kernel * conv_.x.input + taps);
    for (const ImagePart& part : conv_.parts) {
      const int64_t count =
          fitting < kLeastBlockChannels ? 1 : divide_up(part.channels.size, fitting);
      for (int64_t i = 0; i < count; ++i)
        slabs_.push_back({part, part_of(part.channels.size, i, count, kCacheLine)});
    }
    row_parts_ = divide_up(conv_.x.output, kBlockPixels);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<float> buffers(inputs, outputs, scratch);
    const float* weights = packed_weights(buffers);
    const int64_t cost = conv_.x.output / row_parts_ * conv_.channels * divide_up(conv_.taps(), 8);
    const int64_t rows = conv_.batch * conv_.y.output * row_parts_;
    const int64_t tasks = task_count(std::min<int64_t>(rows, divide_up(rows, 6) + 1), 6 * cost);
    parallel_for(tasks, [&](int64_t task, int) {
      const auto [first, count] = part_of(rows, task, tasks);
      for (const Slab& slab : slabs_) {
        for (int64_t i = first; i < first + count; ++i) {
          convolve(buffers, weights, i / row_parts_,
                   part_of(conv_.x.output, i % row_parts_, row_parts_), slab);
        }
      }
    });
  }

 private:
  // Some channels of a part of the image.
  struct Slab {
    ImagePart part;
    Range channels;
  };

  // `row` counts across the batch.
  void convolve(const Buffers<float>& buffers, const float* weights, int64_t row, Range pixels,
                const Slab& slab) const {
    const WindowAxis &y = conv_.y, &x = conv_.x;
    const int64_t stride = slab.part.channels.size;
    const Range channels{slab.part.channels.begin + slab.channels.begin, slab.channels.size};
    const float* image = buffers.input(slab.part.input) + slab.channels.begin +
                         row / y.output * y.input * x.input * stride;
    // In pixels, between neighbours along each of our axes.
    const int64_t down = is_turned_ ? 1 : x.input, across = is_turned_ ? y.input : 1;
    const int64_t result_across = is_turned_ ? y.output : 1;
    const int64_t start =
        is_turned_ ? row / y.output * y.output * x.output + row % y.output : row * x.output;
    const float* rows[kTallestNarrowWindow];
    for (int64_t i = 0, at = row % y.output * y.stride - y.before; i < y.kernel; ++i) {
      rows[i] = at >= 0 && at < y.input ? image + at * down * stride : nullptr;
      at += y.dilation;
    }
    for (int64_t phase = 0; phase < std::min(x.dilation, pixels.size); ++phase) {
      const int64_t offset =
          (start + (pixels.begin + phase) * result_across) * conv_.channels + channels.begin;
      routine_({rows,
                y.kernel,
                x.kernel,
                x.input,
                stride * across,
                (pixels.begin + phase) * x.stride - x.before,
                x.dilation,
                weights + channels.begin * conv_.taps(),
                {buffers.result + offset, divide_up(pixels.size - phase, x.dilation), channels.size,
                 conv_.channels * result_across * x.dilation},
                finish(buffers).from(channels.begin, offset)});
    }
  }

  Convolution conv_;
  bool is_turned_;
  NarrowRoutine routine_;
  std::vector<Slab> slabs_;
  int64_t row_parts_;
};

// For any window. With few channels, a run of neighbouring pixels counts as one, so that vectors
// are full.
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
    if (run_ > 1) repeated_ = reserve(2 * run_ * channels);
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
    if (run_ == 1) return ending;
    T* next = repeated_.in(buffers);
    for (const T** row : {&ending.bias, &ending.factors}) {
      const T* first = next;
      for (int64_t i = 0; *row && i < run_; ++i) next = std::copy_n(*row, conv_.channels, next);
      if (*row) *row = first;
    }
    return ending;
  }

  Convolution conv_;
  PaddedImage image_;
  int64_t run_;           // in pixels
  ScratchPart repeated_;  // the bias and the factors
};

class SmallGroupsConv : public ProductKernel {
 public:
  explicit SmallGroupsConv(const KernelRequest& request)
      : ProductKernel(request), conv_(request), image_(conv_, *this) {
    describe(request, "conv", "small groups");
    const int64_t depth = conv_.taps() * conv_.channels / conv_.groups, filters = conv_.filters;
    const int64_t lanes = matrix_routines<float>().lanes;
    pack_weights(request, "vectors of filters", packed_size<float>(depth, filters, lanes),
                 [=](const std::byte* weights, std::byte* packed) {
                   pack<float>({as<float>(weights), 1, depth}, depth, filters, as<float>(packed),
                               lanes);
                 });
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<float> buffers(inputs, outputs, scratch);
    const float* weights = packed_weights(buffers);
    const float* image = image_.prepare(buffers);
    const int64_t width = conv_.x.output, filters = conv_.filters,
                  parts = divide_up(width, kBlockRows);
    const int64_t cost = width / parts * filters * divide_up(conv_.taps(), 4);
    parallel_ranges(conv_.batch * conv_.y.output * parts, cost, [&](int64_t i, int64_t end, int) {
      for (; i < end; ++i) {
        const auto [first, count] = part_of(width, i % parts, parts);
        const int64_t row = i / parts, offset = (row * width + first) * filters;
        const Block<float> result{buffers.result + offset, count, filters, filters};
        MG_FOR_ACTIVE_ISA(convolve_small_groups)(
            {{image + image_.row_offset(row) + first * image_.pixel_stride(), image_.pixel_stride(),
              image_.taps().data(), conv_.taps(), weights, 0, result},
             conv_.channels / conv_.groups,
             filters / conv_.groups});
        matrix_routines<float>().finish(result, finish(buffers).from(0, offset));
      }
    });
  }

 private:
  Convolution conv_;
  PaddedImage image_;
};

}  // namespace

bool has_small_groups(const Convolution& conv) {
  const int64_t channels = conv.channels / conv.groups, filters = conv.filters / conv.groups;
  return conv.groups > 1 && matrix_routines<float>().lanes % (2 * filters) == 0 &&
         channels <= filters && conv.taps() * channels <= kMostSmallGroupDepth;
}

std::unique_ptr<Kernel> prepare_small_groups(const KernelRequest& request) {
  return std::make_unique<SmallGroupsConv>(request);
}

bool has_narrow_windows(const Convolution& conv) { return narrow_routine(conv); }

std::unique_ptr<Kernel> prepare_depthwise(const KernelRequest& request) {
  if (request.input_type(0).dtype == DType::Float32 && narrow_routine(Convolution(request)))
    return std::make_unique<NarrowDepthwise>(request);
  return make_dense<DepthwiseConv>(request);
}

}  // namespace mg::cpu
