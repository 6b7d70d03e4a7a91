// Direct convolution, and the choice of a method.
#include "cpu/dense/convolutions.h"

#include <algorithm>

#include "passes/prologue.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockFilters = 256;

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
        width_(tight_width<T>(filters_)),
        group_size_(packed_size<T>(depth_, filters_, width_)),
        partition_(Partition::for_packed(conv_.groups, conv_.count(), filters_, depth_, kBlockRows,
                                         kBlockFilters, matrix_routines<T>().panel_width)),
        runs_(image_.runs(channels_)) {
    describe(request, "conv", "direct");
    const int64_t elements = conv_.groups * group_size_;
    const Packer packer = [this](const std::byte* weights, std::byte* packed) {
      for (int64_t group = 0; group < conv_.groups; ++group) {
        pack_in_parallel({as<T>(weights) + group * filters_ * depth_, 1, depth_}, depth_, filters_,
                         as<T>(packed) + group * group_size_, width_);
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
                   weights + group * group_size_ + filters.begin * depth_,
                   depth_,
                   {buffers.result + offset, pixels.size, filters.size, conv_.filters},
                   finish(buffers).from(column, offset),
                   false,
                   width_});
    });
  }

 private:
  Convolution conv_;
  PaddedImage image_;
  int64_t channels_, filters_, depth_;  // of one group
  int64_t width_, group_size_;          // of the packed weights
  Partition partition_;
  std::vector<Run> runs_;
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
  const bool is_padded_line = conv.y.input == 1 &&
                              (conv.x.before > 0 || conv.x.reach() > conv.x.input) &&
                              supports_prologue(request.graph, request.node);
  if (is_padded_line || !prologue_of(request.node).is_empty()) return prepare_line_conv(request);
  if (conv.groups == conv.channels && conv.groups == conv.filters) {
    return prepare_depthwise(request);
  }
  if (request.input_type(0).dtype == DType::Float32 && suits_winograd(conv))
    return prepare_winograd(request);
  return prepare_direct_conv(request);
}

}  // namespace mg::cpu
