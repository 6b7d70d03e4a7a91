// Direct convolution, and the choice of a method.
#include "cpu/dense/convolutions.h"

#include <algorithm>
#include <cmath>

#include "passes/prologue.h"

namespace mg::cpu {

template <class T>
PanelConv<T>::PanelConv(const KernelRequest& request, const Convolution& conv, bool reads_weights)
    : ProductKernel(request),
      conv_(conv),
      channels_(conv_.channels / conv_.groups),
      filters_(conv_.filters / conv_.groups),
      depth_(conv_.taps() * channels_),
      width_(tight_width<T>(filters_)),
      group_size_(packed_size<T>(depth_, filters_, width_)) {
  const int64_t groups = conv_.groups, filters = filters_, depth = depth_, width = width_;
  const int64_t size = group_size_;
  const Packer packer = [=](const std::byte* weights, std::byte* packed) {
    for (int64_t i = 0; i < groups; ++i) {
      pack_in_parallel({as<T>(weights) + i * filters * depth, 1, depth}, depth, filters,
                       as<T>(packed) + i * size, width);
    }
  };
  const Packer unpacker = [=](const std::byte* packed, std::byte* weights) {
    for (int64_t i = 0; i < groups; ++i) {
      unpack(as<T>(packed) + i * size, depth, filters, as<T>(weights) + i * filters * depth, 1,
             depth, width);
    }
  };
  const int64_t stored = request.graph.type(request.inputs[1].value).size();
  const bool holds_all = stored == conv_.filters * depth && groups * size <= stored + stored / 4;
  if (reads_weights) {
    pack_weights_in_each_run(groups * size, packer);
  } else {
    pack_weights(request, text("panels in ", groups, " groups"), groups * size, packer,
                 holds_all ? unpacker : nullptr);
  }
}
template class PanelConv<float>;
template class PanelConv<double>;

namespace {

constexpr int64_t kBlockFilters = 256;

template <class T>
class DirectConv : public PanelConv<T> {
  using PanelConv<T>::conv_, PanelConv<T>::channels_, PanelConv<T>::filters_, PanelConv<T>::depth_,
      PanelConv<T>::width_, PanelConv<T>::group_size_;

 public:
  DirectConv(const KernelRequest& request, bool reads_weights)
      : PanelConv<T>(request, Convolution(request), reads_weights),
        image_(conv_, *this),
        partition_(Partition::for_packed(conv_.groups, conv_.count(), filters_, depth_, kBlockRows,
                                         kBlockFilters, matrix_routines<T>().panel_width)),
        runs_(image_.runs(channels_)),
        skips_padding_(conv_.y.dilation > 1 && conv_.y.before > 0 && has_finite_weights()) {
    this->describe(request, "conv", "direct");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* weights = this->packed_weights(buffers);
    const T* image = image_.prepare(buffers);
    partition_.run([&](const Partition::Piece& piece, int) {
      const auto [group, pixels, filters] = piece;
      const T* windows[kBlockRows];
      image_.find_windows(image + group * channels_, pixels, windows);
      const int64_t column = group * filters_ + filters.begin;
      const int64_t offset = pixels.begin * conv_.filters + column;
      Product<T> product{windows,
                         runs_,
                         weights + group * group_size_ + filters.begin * depth_,
                         depth_,
                         {buffers.result + offset, pixels.size, filters.size, conv_.filters},
                         this->finish(buffers).from(column, offset),
                         false,
                         width_};
      if (skips_padding_) skip_padding(pixels, product);
      multiply(product);
    });
  }

 private:
  // Any other would make a NaN of the padding. False if they are not constant.
  bool has_finite_weights() const {
    const T* weights = this->template packed_constant<T>();
    return weights && std::all_of(weights, weights + conv_.groups * group_size_,
                                  [](T weight) { return std::isfinite(weight); });
  }

  // Under a wide dilation, whole rows of a block's windows lie above or below the image.
  void skip_padding(Range pixels, Product<T>& product) const {
    const WindowAxis& y = conv_.y;
    const int64_t top = pixels.begin / conv_.x.output;
    const int64_t bottom = (pixels.begin + pixels.size - 1) / conv_.x.output;
    if (top / y.output != bottom / y.output) return;
    const auto row = [&](int64_t at, int64_t tap) {
      return at % y.output * y.stride - y.before + tap * y.dilation;
    };
    int64_t first = 0, last = y.kernel - 1;
    while (first < last && row(bottom, first) < 0) ++first;
    while (first < last && row(top, last) >= y.input) --last;
    const size_t runs = runs_.size() / y.kernel;
    product.runs = product.runs.subspan(first * runs, (last + 1 - first) * runs);
    product.panels += first * depth_ / y.kernel * width_;
  }

  PaddedImage image_;
  Partition partition_;
  std::vector<Run> runs_;
  bool skips_padding_;
};

// So few filters would leave most of a panel empty, so vectors run along the windows instead.
class DotConv : public ProductKernel {
 public:
  static bool suits(const Convolution& conv) {
    const int64_t depth = conv.taps() * conv.channels;
    const int64_t run = conv.channels * (conv.x.dilation == 1 ? conv.x.kernel : 1);
    return conv.groups == 1 && conv.filters <= kMostDottedFilters && run >= kCacheLine / 2 &&
           depth >= kCacheLine * (conv.filters + 1) && depth <= kDeepestStretch;
  }

  explicit DotConv(const KernelRequest& request)
      : ProductKernel(request),
        conv_(request),
        image_(conv_, *this),
        runs_(image_.runs(conv_.channels)) {
    describe(request, "conv", "dot products");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<float> buffers(inputs, outputs, scratch);
    const float* image = image_.prepare(buffers);
    const int64_t depth = conv_.taps() * conv_.channels, filters = conv_.filters;
    parallel_ranges(conv_.count(), depth, [&](int64_t first, int64_t end, int) {
      for (; first < end; first += kBlockRows) {
        const float* windows[kBlockRows];
        const Block<float> result{buffers.result + first * filters,
                                  std::min(kBlockRows, end - first), filters, filters};
        image_.find_windows(image, {first, result.rows}, windows);
        MG_FOR_ACTIVE_ISA(dot_windows)(
            {windows, runs_.data(), std::ssize(runs_), buffers.input(1), depth, result});
        matrix_routines<float>().finish(result, finish(buffers).from(0, first * filters));
      }
    });
  }

 private:
  Convolution conv_;
  PaddedImage image_;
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

bool supports_prologue(const Graph& graph, const Node& node) {
  const Convolution conv(KernelRequest{graph, node, {}, {}});
  const bool is_float32 = node.outputs[0].dtype == DType::Float32;
  if (is_float32 && DotConv::suits(conv)) return false;
  if (suits_lines(conv)) return true;
  const auto is_aligned = [](const ImagePart& p) { return p.channels.begin % kCacheLine == 0; };
  if (!is_float32 || prologue_of(node).computes() || !std::ranges::all_of(conv.parts, is_aligned))
    return false;
  return conv.is_depthwise() ? has_narrow_windows(conv) : conv.groups == 1 && suits_winograd(conv);
}

std::unique_ptr<Kernel> prepare_conv(const KernelRequest& request) {
  const Convolution conv(request);
  const bool is_float32 = request.input_type(0).dtype == DType::Float32;
  if (conv.is_depthwise()) return prepare_depthwise(request);
  if (is_float32 && DotConv::suits(conv)) return std::make_unique<DotConv>(request);
  if (is_float32 && has_small_groups(conv)) return prepare_small_groups(request);
  const bool is_padded = conv.x.before > 0 || conv.x.reach() > conv.x.input;
  if (suits_lines(conv) && (is_padded || !prologue_of(request.node).is_empty()))
    return prepare_line_conv(request);
  return is_float32 && suits_winograd(conv) ? prepare_winograd(request)
                                            : prepare_direct_conv(request);
}

}  // namespace mg::cpu
