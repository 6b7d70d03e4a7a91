// The gradient of a convolution's weights: the sum over pixels of each one's gradient times its
// window.
#include <algorithm>
#include <atomic>

#include "cpu/dense/products_transposed.h"
#include "cpu/dense/windows.h"
#include "graph/constant.h"

namespace mg::cpu {
namespace {

Windows windows_of(const KernelRequest& request) {
  const Shape& weights = request.node.outputs[0].shape;
  return {request, {weights[1], weights[2]}, request.input_type(1).shape};
}

template <class T>
class DirectWeightGrad : public DenseKernel {
 public:
  explicit DirectWeightGrad(const KernelRequest& request)
      : DenseKernel(request),
        windows_(windows_of(request)),
        groups_(request.node.attrs.integer("groups")),
        image_(windows_, *this),
        sums_(*this, {groups_, windows_.count(), windows_.filters / groups_,
                      image_.runs(windows_.channels / groups_), image_.pixel_stride(),
                      windows_.filters, true}) {
    describe(request, "conv_weight_grad", "direct");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* image = image_.prepare(buffers);
    const int64_t channels = windows_.channels / groups_, filters = windows_.filters / groups_;
    sums_.run(buffers, {[&](int64_t group, Range pixels, const T** starts) {
                          image_.find_windows(image + group * channels, pixels, starts);
                        },
                        [&](int64_t group) { return buffers.input(1) + group * filters; }});
  }

 private:
  Windows windows_;
  int64_t groups_;
  PaddedImage image_;
  OuterSums<T> sums_;
};

// Works on patches of output pixels. The input under one is copied with its padding, and stays in
// the cache while each vector of channels passes over it.
template <class T>
class DepthwiseWeightGrad : public DenseKernel {
 public:
  static constexpr int64_t kPatchPixels = 256, kPatchWidth = 64, kPatchElements = 1 << 15;
  static constexpr int64_t kMostTaskPatches = 64;  // more would make the sums drift

  explicit DepthwiseWeightGrad(const KernelRequest& request)
      : DenseKernel(request), windows_(windows_of(request)), y_(windows_.y), x_(windows_.x) {
    describe(request, "conv_weight_grad", "depthwise");
    const int64_t channels = windows_.channels;
    x_.output = std::min(x_.output, y_.output == 1 ? kPatchPixels : kPatchWidth);
    const int64_t fitting =
        std::max(kPatchElements / (x_.reach() * y_.stride * channels), y_.kernel);
    y_.output = std::min({y_.output, kPatchPixels / x_.output, fitting});
    across_ = divide_up(windows_.x.output, x_.output);
    down_ = divide_up(windows_.y.output, y_.output);
    patches_ = windows_.batch * down_ * across_;
    const int64_t cost = y_.output * x_.output * channels * divide_up(windows_.taps(), 4);
    tasks_ = std::max(std::min<int64_t>(task_count(patches_, cost), 4 * thread_count()),
                      divide_up(patches_, kMostTaskPatches));
    for (int64_t i = 0; i < y_.kernel; ++i) {
      for (int64_t j = 0; j < x_.kernel; ++j) {
        taps_.push_back((i * y_.dilation * x_.reach() + j * x_.dilation) * channels);
      }
    }
    copies_ = reserve(y_.reach() * x_.reach() * channels, tasks_ == 1 ? 1 : thread_count());
    sums_ = reserve(windows_.taps() * channels, tasks_);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const int64_t taps = windows_.taps(), channels = windows_.channels;
    const auto sums_of = [&](int64_t task) {
      return sums_.in(buffers) + task * (sums_.stride / sizeof(T));
    };
    parallel_for(tasks_, [&](int64_t task, int worker) {
      std::fill_n(sums_of(task), taps * channels, T{0});
      const auto [first, count] = part_of(patches_, task, tasks_);
      for (int64_t patch = first; patch < first + count; ++patch) {
        add_patch(buffers, patch, copies_.in(buffers, worker), sums_of(task));
      }
    });
    add_up<T>(tasks_, taps * channels, sums_of);
    matrix_routines<T>().copy({sums_of(0), 1, channels}, taps,
                              {buffers.result, channels, taps, taps});
  }

 private:
  void add_patch(const Buffers<T>& buffers, int64_t patch, T* copy, T* sums) const {
    const auto& [batch, channels, filters, y, x] = windows_;
    const int64_t image = patch / across_ / down_, row_stride = x_.reach() * channels;
    const int64_t top = patch / across_ % down_ * y_.output, left = patch % across_ * x_.output;
    const int64_t rows = std::min(y_.output, y.output - top);
    const int64_t start = left * x.stride - x.before;
    const int64_t begin = std::clamp<int64_t>(-start, 0, x_.reach());
    const int64_t end = std::clamp(x.input - start, begin, x_.reach());
    for (int64_t i = 0; i < y_.reach() - (y_.output - rows) * y.stride; ++i) {
      const int64_t row = top * y.stride - y.before + i;
      T* to = copy + i * row_stride;
      if (row >= 0 && row < y.input && begin < end) {
        const int64_t pixel = (image * y.input + row) * x.input + start + begin;
        to = std::copy_n(buffers.input(0) + pixel * channels, (end - begin) * channels,
                         std::fill_n(to, begin * channels, T{0}));
      }
      std::fill(to, copy + (i + 1) * row_stride, T{0});
    }
    gradient_routines<T>().add_tap_products(
        {copy, y.stride * row_stride, x.stride * channels, taps_.data(), windows_.taps(),
         buffers.input(1) + ((image * y.output + top) * x.output + left) * channels,
         x.output * channels, rows, std::min(x_.output, x.output - left), channels, sums});
  }

  Windows windows_;
  WindowAxis y_, x_;  // of a whole patch
  int64_t across_, down_, patches_, tasks_;
  Ints taps_;
  ScratchPart copies_, sums_;
};

// By F(3x3, 2x2), which takes 16 multiplications for four pixels instead of 36. The terms of the
// input are those of the convolution itself.
class WinogradWeightGrad : public DenseKernel {
 public:
  static constexpr int64_t kLeastChannels = 16, kLeastTiles = 32;
  // The terms of a chunk of tiles and the sums of a block stay in the second-level cache.
  static constexpr int64_t kChunkTiles = 64, kBlockChannels = 64, kBlockFilters = 64;

  static int64_t tiles_along(const WindowAxis& axis) { return divide_up(axis.output, 2); }
  static int64_t tiles_of(const Windows& w) {
    return w.batch * tiles_along(w.y) * tiles_along(w.x);
  }
  static bool suits(const Windows& w) {
    for (const WindowAxis& axis : {w.y, w.x}) {
      if (axis.kernel != 3 || axis.stride != 1 || axis.dilation != 1 || axis.output < 4)
        return false;
    }
    return std::min(w.channels, w.filters) >= kLeastChannels && tiles_of(w) >= kLeastTiles;
  }

  explicit WinogradWeightGrad(const KernelRequest& request)
      : DenseKernel(request),
        windows_(windows_of(request)),
        parts_(*this, request.node.outputs[0].size(), tiles_of(windows_), kChunkTiles),
        partition_(parts_.count(), divide_up(windows_.filters, kCacheLine), windows_.channels,
                   parts_.most_depth() * kWinogradTerms * kCacheLine, kBlockFilters / kCacheLine,
                   kBlockChannels, kCacheLine),
        filter_row_(partition_.most_rows() * kCacheLine),
        channel_row_(partition_.most_columns()),
        input_stride_(term_stride(kChunkTiles * channel_row_)),
        gradient_stride_(term_stride(kChunkTiles * filter_row_)),
        sum_stride_(term_stride(filter_row_ * channel_row_)),
        zeros_(std::max(filter_row_, channel_row_)),
        direct_(request) {
    describe(request, "conv_weight_grad", "Winograd");
    const int64_t workers = partition_.workers();
    input_terms_ = reserve(kWinogradTerms * input_stride_, workers);
    gradient_terms_ = reserve(kWinogradTerms * gradient_stride_, workers);
    sums_ = reserve(kWinogradTerms * sum_stride_, workers);
    totals_ =
        reserve(totals_size<float>(parts_.most_depth(), kWinogradTerms * sum_stride_), workers);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<float> buffers(inputs, outputs, scratch);
    std::atomic<bool> is_finite = true;
    partition_.run([&](Partition::Piece piece, int worker) {
      piece.rows.begin *= kCacheLine;
      piece.rows.size = std::min(piece.rows.size * kCacheLine, windows_.filters - piece.rows.begin);
      if (!compute(buffers, piece, worker)) is_finite = false;
    });
    if (is_finite) return parts_.join(buffers);
    // The transforms turn an infinity into NaN, and can overflow where the plain sum does not.
    direct_.run(inputs, outputs, allocate_bytes(direct_.scratch_bytes).get());
  }

 private:
  // Terms that lie a multiple of 4 KB apart would compete for the same few lines of a cache.
  static int64_t term_stride(int64_t floats) {
    return round_up(floats, 2 * kCacheLine) + kCacheLine;
  }

  bool compute(const Buffers<float>& buffers, const Partition::Piece& piece, int worker) const {
    const auto [part, filters, channels] = piece;
    const Range tiles = parts_.range(part);
    float* sums = sums_.in(buffers, worker);
    const Block<float> all{sums, kWinogradTerms, filters.size * channel_row_, sum_stride_};
    sum_stretches(tiles.size, all, totals_.in(buffers, worker), [&](Range stretch) {
      const int64_t chunks = divide_up(stretch.size, kChunkTiles);
      for (int64_t i = 0; i < chunks; ++i) {
        Range chunk = part_of(stretch.size, i, chunks);
        chunk.begin += tiles.begin + stretch.begin;
        transform(buffers, piece, chunk, worker);
        add_chunk(buffers, piece, chunk.size, i > 0, worker);
      }
    });
    bool is_finite = true;
    float* result = parts_.sums(buffers, part) + channels.begin;
    for (int64_t i = 0; i < filters.size; ++i) {
      is_finite &= routines_.transform_sums(sums + i * channel_row_, sum_stride_, channels.size,
                                            result + (filters.begin + i) * 9 * windows_.channels,
                                            windows_.channels);
    }
    return is_finite;
  }

  // The addresses of a square of pixels, which are zeros outside the image.
  template <int Side>
  void find_square(const float* image, int64_t height, int64_t width, int64_t channels, int64_t top,
                   int64_t left, const float** pixels) const {
    for (int64_t y = top; y < top + Side; ++y) {
      for (int64_t x = left; x < left + Side; ++x) {
        const bool is_inside = uint64_t(y) < uint64_t(height) && uint64_t(x) < uint64_t(width);
        *pixels++ = is_inside ? image + (y * width + x) * channels : zeros_.data();
      }
    }
  }

  void transform(const Buffers<float>& buffers, const Partition::Piece& piece, Range tiles,
                 int worker) const {
    const auto& [batch, channels, filters, y, x] = windows_;
    const int64_t row = tiles.begin / tiles_along(x);
    int64_t image = row / tiles_along(y), top = row % tiles_along(y) * 2;
    int64_t left = tiles.begin % tiles_along(x) * 2;
    for (int64_t i = 0; i < tiles.size; ++i) {
      const float* pixels[kWinogradTerms];
      find_square<4>(buffers.input(0) + image * y.input * x.input * channels + piece.columns.begin,
                     y.input, x.input, channels, top - y.before, left - x.before, pixels);
      forward_.transform_input(pixels, piece.columns.size,
                               input_terms_.in(buffers, worker) + i * channel_row_, input_stride_);
      find_square<2>(buffers.input(1) + image * y.output * x.output * filters + piece.rows.begin,
                     y.output, x.output, filters, top, left, pixels);
      routines_.transform_gradient(pixels, piece.rows.size,
                                   gradient_terms_.in(buffers, worker) + i * filter_row_,
                                   gradient_stride_);
      if ((left += 2) < x.output) continue;
      left = 0;
      if ((top += 2) < y.output) continue;
      top = 0;
      ++image;
    }
  }

  void add_chunk(const Buffers<float>& buffers, const Partition::Piece& piece, int64_t tiles,
                 bool accumulates, int worker) const {
    const GradientRoutines<float>& routines = gradient_routines<float>();
    const int64_t rows = round_up(piece.rows.size, kOuterRowStep);
    const int64_t columns = round_up(piece.columns.size, routines.lanes);
    const float* lefts[kChunkTiles];
    for (int64_t i = 0; i < tiles; ++i) {
      lefts[i] = gradient_terms_.in(buffers, worker) + i * filter_row_;
    }
    for (int term = 0; term < kWinogradTerms; ++term) {
      const float* right = input_terms_.in(buffers, worker) + term * input_stride_;
      float* sums = sums_.in(buffers, worker) + term * sum_stride_;
      for (int64_t column = 0; column < columns; column += routines.panel_width) {
        const int64_t width = std::min(routines.panel_width, columns - column);
        routines.add_outer_products({lefts,
                                     term * gradient_stride_,
                                     tiles,
                                     right + column,
                                     channel_row_,
                                     {sums + column, rows, width, channel_row_},
                                     accumulates});
      }
    }
  }

  const Windows windows_;
  const DepthParts parts_;
  const Partition partition_;
  const int64_t filter_row_, channel_row_;                     // between the tiles of one term
  const int64_t input_stride_, gradient_stride_, sum_stride_;  // between terms
  const std::vector<float> zeros_;
  const DirectWeightGrad<float> direct_;
  ScratchPart input_terms_, gradient_terms_, sums_, totals_;
  const WinogradRoutines& forward_ = MG_FOR_ACTIVE_ISA(winograd_table)();
  const WinogradGradientRoutines& routines_ = MG_FOR_ACTIVE_ISA(winograd_gradient_table)();
};

}  // namespace

std::unique_ptr<Kernel> prepare_weight_grad(const KernelRequest& request) {
  const Windows windows = windows_of(request);
  const int64_t groups = request.node.attrs.integer("groups");
  if (groups == windows.channels && groups == windows.filters) {
    return make_dense<DepthwiseWeightGrad>(request);
  }
  if (request.input_type(0).dtype == DType::Float32 && groups == 1 &&
      WinogradWeightGrad::suits(windows)) {
    return std::make_unique<WinogradWeightGrad>(request);
  }
  return make_dense<DirectWeightGrad>(request);
}

}  // namespace mg::cpu
