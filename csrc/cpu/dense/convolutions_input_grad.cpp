// The gradient of a strided convolution's input, which is also transposed convolution.
//
// Pixels that lie a stride apart meet the same taps. So each such phase of the result is a
// convolution of the gradient without strides, by some of the taps, and no zero is multiplied.
#include <algorithm>

#include "cpu/dense/windows.h"

namespace mg::cpu {
namespace {

constexpr int64_t kLeastRowInPlace = 24;
constexpr int64_t kMostPhases = 64, kBlockChannels = 256;
// With fewer, one product for all the taps fills the vectors better.
constexpr int64_t kLeastChannels = 8;

// Element i of the phase is at first + i * stride, and through each tap it meets the gradient at
// i + shift.
struct AxisPhase {
  struct Tap {
    int64_t index, shift;
  };
  int64_t first, count;
  std::vector<Tap> taps;  // by rising shift
};

// `axis` is the convolution's, with its input and output exchanged.
std::vector<AxisPhase> phases_of(const WindowAxis& axis) {
  std::vector<AxisPhase> phases;
  for (int64_t first = 0; first < std::min(axis.stride, axis.output); ++first) {
    phases.push_back({first, divide_up(axis.output - first, axis.stride), {}});
    for (int64_t tap = axis.kernel; tap-- > 0;) {
      const int64_t distance = first + axis.before - tap * axis.dilation;
      if (distance % axis.stride == 0) phases.back().taps.push_back({tap, distance / axis.stride});
    }
  }
  return phases;
}

// Windows of one pixel, over all of the gradient that the phases reach.
Windows reached_pixels(Windows windows) {
  for (WindowAxis* axis : {&windows.y, &windows.x}) {
    int64_t begin = 0, end = 1;
    for (const AxisPhase& phase : phases_of(*axis)) {
      if (phase.taps.empty()) continue;
      begin = std::min(begin, phase.taps.front().shift);
      end = std::max(end, phase.taps.back().shift + phase.count);
    }
    *axis = {axis->input, end - begin, 1, 1, 1, -begin};
  }
  return windows;
}

struct Phase {
  AxisPhase y, x;
  Ints taps, offsets;  // in the kernel, and in the padded gradient
  int64_t taps_before;
};

// Its `windows_` have the gradient as their input, so their `filters` are the result's channels.
class PhasedKernel : public ProductKernel {
 protected:
  explicit PhasedKernel(const KernelRequest& request)
      : ProductKernel(request),
        windows_(request),
        reached_(reached_pixels(windows_)),
        gradient_(reached_, *this) {
    int64_t taps = 0;
    for (const AxisPhase& y : phases_of(windows_.y)) {
      for (const AxisPhase& x : phases_of(windows_.x)) {
        Phase& phase = phases_.emplace_back(Phase{y, x, {}, {}, taps});
        for (const auto& down : y.taps) {
          for (const auto& across : x.taps) {
            phase.taps.push_back(down.index * windows_.x.kernel + across.index);
            phase.offsets.push_back(gradient_.row_offset(down.shift + reached_.y.before) +
                                    (across.shift + reached_.x.before) * windows_.channels);
          }
        }
        taps += std::ssize(phase.taps);
      }
    }
  }

  std::string form() const {
    const auto& [batch, channels, filters, y, x] = static_cast<const Windows&>(windows_);
    return text("phases of ",
                Ints{windows_.groups, y.stride, x.stride, y.dilation, x.dilation, y.before,
                     x.before, std::min(y.stride, y.output), std::min(x.stride, x.output)});
  }

  // Of the first pixel of a phase's row, in the gradient and in the result.
  int64_t gradient_offset(int64_t image, int64_t row) const {
    return gradient_.row_offset(image * reached_.y.output) + row * gradient_.row_offset(1);
  }
  int64_t result_offset(const Phase& phase, int64_t image, int64_t row) const {
    const int64_t y = image * windows_.y.output + phase.y.first + row * windows_.y.stride;
    return (y * windows_.x.output + phase.x.first) * windows_.filters;
  }

  const Convolution windows_;
  const Windows reached_;
  const PaddedImage gradient_;
  std::vector<Phase> phases_;
};

template <class T>
class DirectInputGrad : public PhasedKernel {
 public:
  explicit DirectInputGrad(const KernelRequest& request)
      : PhasedKernel(request),
        filters_(windows_.channels / windows_.groups),
        channels_(windows_.filters / windows_.groups),
        width_(tight_width<T>(channels_)),
        partition_(std::ssize(phases_), windows_.batch * phases_[0].y.count * phases_[0].x.count,
                   channels_, divide_up(windows_.taps(), std::ssize(phases_)) * windows_.channels,
                   kBlockRows, kBlockChannels, matrix_routines<T>().panel_width) {
    describe(request, "conv_input_grad", "direct");
    for (const Phase& phase : phases_) {
      std::vector<Run>& runs = runs_.emplace_back();
      for (int64_t offset : phase.offsets) {
        if (runs.empty() || runs.back().offset + runs.back().length != offset)
          runs.push_back({offset, 0});
        runs.back().length += filters_;
      }
    }
    blocks_ = reserve(partition_.most_rows() * partition_.most_columns(), partition_.workers());
    pack_weights(request, form(),
                 packed_size<T>(windows_.taps() * windows_.channels, channels_, width_),
                 [this](const std::byte* weights, std::byte* packed) {
                   pack_phases(as<T>(weights), as<T>(packed));
                 });
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* weights = packed_weights(buffers);
    const T* gradient = gradient_.prepare(buffers);
    partition_.run([&](const Partition::Piece& piece, int worker) {
      compute(piece, gradient, weights, blocks_.in(buffers, worker), buffers);
    });
  }

 private:
  int64_t depth_of(const Phase& phase) const { return std::ssize(phase.taps) * filters_; }
  int64_t panels_offset(const Phase& phase, int64_t group) const {
    return packed_size<T>(phase.taps_before * windows_.channels + group * depth_of(phase),
                          channels_, width_);
  }

  void pack_phases(const T* weights, T* packed) const {
    const int64_t width = width_, filter_size = windows_.taps() * channels_;
    const int64_t panels = divide_up(channels_, width);
    const auto pack_panel = [&](int64_t group, int64_t column) {
      for (const Phase& phase : phases_) {
        T* to = packed + panels_offset(phase, group) + column * depth_of(phase);
        for (int64_t tap : phase.taps) {
          matrix_routines<T>().copy(
              {weights + group * filters_ * filter_size + tap * channels_ + column, filter_size, 1},
              std::min(width, channels_ - column), {to, filters_, width, width});
          to += filters_ * width;
        }
      }
    };
    parallel_ranges(windows_.groups * panels, windows_.taps() * filters_ * width,
                    [&](int64_t i, int64_t end, int) {
                      for (; i < end; ++i) pack_panel(i / panels, i % panels * width);
                    });
  }

  // The phase's pixels are evenly spaced only along a row. Short rows are made together in `block`,
  // and then copied.
  void compute(const Partition::Piece& piece, const T* gradient, const T* weights, T* block,
               const Buffers<T>& buffers) const {
    const Phase& phase = phases_[piece.batch];
    const int64_t height = phase.y.count, width = phase.x.count, depth = depth_of(phase);
    const auto [first, columns] = piece.columns;
    const int64_t count =
        std::min(piece.rows.size, windows_.batch * height * width - piece.rows.begin);
    if (count <= 0) return;
    const T* starts[kBlockRows];
    T* places[kBlockRows];
    for (int64_t i = 0, row = piece.rows.begin / width, x = piece.rows.begin % width; i < count;
         ++row, x = 0) {
      const T* from = gradient + gradient_offset(row / height, row % height);
      T* to = buffers.result + result_offset(phase, row / height, row % height) + first;
      for (; x < width && i < count; ++x, ++i) {
        starts[i] = from + x * windows_.channels;
        places[i] = to + x * windows_.x.stride * windows_.filters;
      }
    }
    const bool has_long_rows = width >= kLeastRowInPlace && depth > 0;
    if (depth == 0) std::fill_n(block, count * columns, T{0});
    for (int64_t group = 0; group < windows_.groups; ++group) {
      const auto multiply_from = [&](int64_t i, const Block<T>& to, const Finish<T>& ending) {
        multiply<T>({starts + i, runs_[piece.batch],
                     weights + panels_offset(phase, group) + first * depth, depth, to, ending,
                     false, width_});
      };
      if (!has_long_rows && depth > 0) multiply_from(0, {block, count, columns, columns}, {});
      for (int64_t i = 0, run = width - piece.rows.begin % width; i < count;
           i += run, run = width) {
        const Block<T> row{places[i] + group * channels_, std::min(run, count - i), columns,
                           windows_.x.stride * windows_.filters};
        const Finish<T> ending =
            finish(buffers).from(first + group * channels_, row.data - buffers.result);
        if (has_long_rows) {
          multiply_from(i, row, ending);
        } else {
          matrix_routines<T>().copy({block + i * columns, columns, 1}, columns, row);
          matrix_routines<T>().finish(row, ending);
        }
      }
      for (int64_t i = 0; i < count; ++i) starts[i] += filters_;
    }
  }

  int64_t filters_, channels_;  // of one group of the convolution
  int64_t width_;               // of a panel
  Partition partition_;
  std::vector<std::vector<Run>> runs_;  // by phase
  ScratchPart blocks_;
};

template <class T>
class DepthwiseInputGrad : public PhasedKernel {
 public:
  explicit DepthwiseInputGrad(const KernelRequest& request) : PhasedKernel(request) {
    describe(request, "conv_input_grad", "depthwise");
    const int64_t channels = windows_.channels, taps = windows_.taps();
    pack_weights(request, "taps in " + form(), taps * channels,
                 [=, this](const std::byte* weights, std::byte* packed) {
                   T* to = as<T>(packed);
                   for (const Phase& phase : phases_) {
                     for (int64_t tap : phase.taps) {
                       for (int64_t i = 0; i < channels; ++i)
                         *to++ = as<T>(weights)[i * taps + tap];
                     }
                   }
                 });
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* weights = packed_weights(buffers);
    const T* gradient = gradient_.prepare(buffers);
    const int64_t channels = windows_.channels, height = phases_[0].y.count;
    const auto convolve = [&](const Phase& phase, int64_t image, int64_t row) {
      if (row >= phase.y.count) return;
      const int64_t offset = result_offset(phase, image, row);
      const Block<T> result{buffers.result + offset, phase.x.count, channels,
                            windows_.x.stride * channels};
      image_routines<T>().depthwise({gradient + gradient_offset(image, row), channels,
                                     phase.offsets.data(), std::ssize(phase.offsets),
                                     weights + phase.taps_before * channels, channels, result});
      matrix_routines<T>().finish(result, finish(buffers).from(0, offset));
    };
    parallel_ranges(windows_.batch * height, windows_.y.stride * windows_.x.output * channels,
                    [&](int64_t row, int64_t end, int) {
                      for (; row < end; ++row) {
                        for (const Phase& phase : phases_)
                          convolve(phase, row / height, row % height);
                      }
                    });
  }
};

}  // namespace

// Without strides it is a convolution, and has all the methods of one.
bool supports_input_grad(const Node& node, const std::vector<TensorType>& inputs) {
  if (!has_four_float_axes(node, inputs) || !supports_conv(node, node.outputs)) return false;
  const int64_t phases = element_count(node.attrs.ints("stride"));
  const int64_t channels = node.outputs[0].shape[1];
  return phases > 1 && phases <= kMostPhases &&
         (channels >= kLeastChannels || node.attrs.integer("groups") > 1);
}

std::unique_ptr<Kernel> prepare_input_grad(const KernelRequest& request) {
  const Convolution conv(request);
  return conv.is_depthwise() ? make_dense<DepthwiseInputGrad>(request)
                             : make_dense<DirectInputGrad>(request);
}

}  // namespace mg::cpu
