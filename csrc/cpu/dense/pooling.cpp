// Max and average pooling, and the gradient of the first.
#include <algorithm>

#include "cpu/dense/windows.h"

namespace mg::cpu {
namespace {

// The taps of window `index` that lie in the image: the first one's coordinate, and their number.
Range taps_inside(const WindowAxis& axis, int64_t index) {
  const int64_t start = index * axis.stride - axis.before;
  if (start >= 0 && start + (axis.kernel - 1) * axis.dilation < axis.input) {
    return {start, axis.kernel};
  }
  const int64_t first = divide_up(std::max<int64_t>(-start, 0), axis.dilation);
  const int64_t end =
      std::min(axis.kernel, divide_up(std::max<int64_t>(axis.input - start, 0), axis.dilation));
  return first < end ? Range{start + first * axis.dilation, end - first} : Range{0, 0};
}

// Calls body(window, offset of its output pixel) along an output row, which counts across the
// batch.
template <class T, class Body>
void for_windows(const Windows& windows, const T* images, int64_t row, Body body) {
  const auto& [batch, channels, filters, y, x] = windows;
  const int64_t row_stride = x.input * channels;
  const Range rows = taps_inside(y, row % y.output);
  const T* first = images + (row / y.output * y.input + rows.begin) * row_stride;
  for (int64_t i = 0; i < x.output; ++i) {
    const Range columns = taps_inside(x, i);
    body(Window<T>{first + columns.begin * channels, columns.size > 0 ? rows.size : 0, columns.size,
                   y.dilation * row_stride, x.dilation * channels},
         (row * x.output + i) * channels);
  }
}

int64_t row_cost(const Windows& w) {
  return element_count({w.x.output, w.channels, w.y.kernel, divide_up(w.x.kernel, 2)});
}

template <class T>
class Pooling : public DenseKernel {
 public:
  Pooling(const KernelRequest& request, bool is_max)
      : DenseKernel(request),
        windows_(request, request.node.attrs.ints("kernel"), request.node.outputs[0].shape),
        cost_(row_cost(windows_)),
        is_max_(is_max),
        counts_padding_(!is_max && request.node.attrs.flag("count_padding")) {}

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const ImageRoutines<T>& routines = image_routines<T>();
    const auto pool = [&](const Window<T>& window, int64_t offset) {
      if (is_max_) return routines.max_pool(window, windows_.channels, buffers.result + offset);
      const int64_t count = counts_padding_ ? windows_.taps() : window.rows * window.columns;
      routines.avg_pool(window, windows_.channels, static_cast<T>(count), buffers.result + offset);
    };
    parallel_ranges(windows_.batch * windows_.y.output, cost_,
                    [&](int64_t begin, int64_t end, int) {
                      for (int64_t row = begin; row < end; ++row)
                        for_windows(windows_, buffers.input(0), row, pool);
                    });
  }

 private:
  Windows windows_;
  int64_t cost_;
  bool is_max_, counts_padding_;
};

template <class T>
class MaxPoolGrad : public DenseKernel {
 public:
  explicit MaxPoolGrad(const KernelRequest& request)
      : DenseKernel(request),
        windows_(request, request.node.attrs.ints("kernel"), request.input_type(1).shape),
        cost_(element_count({row_cost(windows_), windows_.y.output})) {}

  // Windows may overlap, so each image stays with one thread.
  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const int64_t size = windows_.y.input * windows_.x.input * windows_.channels;
    const int64_t rows = windows_.y.output;
    const auto spread = [&](const Window<T>& window, int64_t offset) {
      image_routines<T>().max_pool_grad(window, windows_.channels, buffers.input(1) + offset,
                                        buffers.result + (window.first - buffers.input(0)));
    };
    parallel_ranges(windows_.batch, cost_, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin * rows; row < end * rows; ++row) {
        if (row % rows == 0) std::fill_n(buffers.result + row / rows * size, size, T{0});
        for_windows(windows_, buffers.input(0), row, spread);
      }
    });
  }

 private:
  Windows windows_;
  int64_t cost_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_max_pool(const KernelRequest& request) {
  return make_dense<Pooling>(request, true);
}

std::unique_ptr<Kernel> prepare_avg_pool(const KernelRequest& request) {
  return make_dense<Pooling>(request, false);
}

std::unique_ptr<Kernel> prepare_max_pool_grad(const KernelRequest& request) {
  return make_dense<MaxPoolGrad>(request);
}

}  // namespace mg::cpu
