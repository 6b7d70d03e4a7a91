// Group and instance norms of float32 images with their channels last: one pass measures them, and
// one normalises them and applies the epilogue.
#include <cmath>

#include "cpu/dense/dense_kernel.h"
#include "cpu/kernels/normalization_lines.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockFloats = 1 << 11;

class GroupNorm : public ProductKernel {
 public:
  explicit GroupNorm(const KernelRequest& request)
      : ProductKernel(request),
        images_(request.input_type(0).shape[0]),
        channels_(request.input_type(0).shape[3]),
        pixels_(request.input_type(0).size() / images_ / channels_),
        group_size_(channels_ / request.node.attrs.integer("groups")),
        eps_(request.node.attrs.real("eps")),
        lines_(AroundAxis({images_, pixels_, channels_}, 1)),
        moments_(reserve(lines_.count() * sizeof(Moments) / sizeof(float))),
        scales_(reserve(images_ * channels_ / group_size_ * sizeof(Scale) / sizeof(float))),
        vectors_(reserve(3 * channels_, images_)) {
    describe(request, "group_norm", "channels last");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<float> buffers(inputs, outputs, scratch);
    const bool suits_floats = measure(buffers);
    const int64_t most = divide_up(kBlockFloats, channels_);
    Finish<float> ending = finish(buffers);
    ending.bias = nullptr;  // the offsets have it
    parallel_ranges(images_ * pixels_, 2 * channels_, [&](int64_t pixel, int64_t end, int) {
      while (pixel < end) {
        const int64_t image = pixel / pixels_, offset = pixel * channels_;
        const int64_t count = std::min({most, end - pixel, (image + 1) * pixels_ - pixel});
        const Block<float> block{buffers.result + offset, count, channels_, channels_};
        const float* centres = vectors_.in(buffers, image);
        if (suits_floats) {
          image_routines<float>().normalize({buffers.input(0) + offset, block, centres,
                                             centres + channels_, centres + 2 * channels_, 1,
                                             -INFINITY, INFINITY});
        } else {
          normalise_in_doubles(buffers, image, {offset, count * channels_});
        }
        matrix_routines<float>().finish(block, ending.from(0, offset));
        pixel += count;
      }
    });
  }

 private:
  struct Scale {
    double mean, factor;
  };

  // `line` counts the channels of all the images.
  Scale& scale_of(const Buffers<float>& buffers, int64_t line) const {
    return reinterpret_cast<Scale*>(scales_.in(buffers))[line / group_size_];
  }

  // Fills in the scales, and each image's centres, factors and offsets. False if floats cannot hold
  // one of those.
  bool measure(const Buffers<float>& buffers) const {
    auto* moments = reinterpret_cast<Moments*>(moments_.in(buffers));
    lines_.measure(buffers.input(0), moments);
    const auto is_moderate = [](double x) { return x > 0x1p-100 && x < 0x1p100; };
    bool suits_floats = true;
    for (int64_t first = 0; first < images_ * channels_; first += group_size_) {
      Sample sample;
      for (int64_t i = 0; i < group_size_; ++i) lines_.add_line(moments, first + i, sample);
      const double mean = sample.all.mean;
      const double factor = 1 / std::sqrt(sample.all.sum_of_squares / sample.count + eps_);
      scale_of(buffers, first) = {mean, factor};
      float* centres = vectors_.in(buffers, first / channels_);
      for (int64_t c = first % channels_, end = c + group_size_; c < end; ++c) {
        const double weighted = factor * buffers.input(1)[c];
        centres[c] = float(mean);
        centres[channels_ + c] = float(weighted);
        centres[2 * channels_ + c] = float(buffers.input(2)[c] - (mean - centres[c]) * weighted);
        suits_floats &= is_moderate(factor) && (weighted == 0 || is_moderate(std::abs(weighted)));
      }
    }
    return suits_floats;
  }

  void normalise_in_doubles(const Buffers<float>& buffers, int64_t image, Range elements) const {
    for (int64_t i = elements.begin; i < elements.begin + elements.size; ++i) {
      const int64_t c = i % channels_;
      const auto [mean, factor] = scale_of(buffers, image * channels_ + c);
      buffers.result[i] =
          float((buffers.input(0)[i] - mean) * factor * buffers.input(1)[c] + buffers.input(2)[c]);
    }
  }

  const int64_t images_, channels_, pixels_, group_size_;
  const double eps_;
  const LinePieces lines_;
  const ScratchPart moments_, scales_, vectors_;
};

}  // namespace

bool supports_group_norm(const Node&, const std::vector<TensorType>& inputs) {
  return inputs[0].dtype == DType::Float32 && inputs[0].rank() == 4 &&
         inputs[0].shape[1] >= kNarrowestBlock;
}

std::unique_ptr<Kernel> prepare_group_norm(const KernelRequest& request) {
  return std::make_unique<GroupNorm>(request);
}

}  // namespace mg::cpu
