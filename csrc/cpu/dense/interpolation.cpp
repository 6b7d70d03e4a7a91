// Weighted sums of samples along one axis, which is how images are resized.
#include "cpu/dense/dense_kernel.h"

namespace mg::cpu {
namespace {

template <class T>
class Interpolate : public DenseKernel {
 public:
  explicit Interpolate(const KernelRequest& request) : DenseKernel(request) {
    const Shape& shape = request.input_type(0).shape;
    const int64_t axis = request.node.attrs.integer("axis");
    outer_ = element_count({shape.begin(), shape.begin() + axis});
    line_ = {.extent = shape[axis],
             .width = element_count({shape.begin() + axis + 1, shape.end()}),
             .taps = request.input_type(1).shape[0],
             .length = request.input_type(1).shape[1]};
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const int64_t length = line_.length, width = line_.width;
    const int64_t cost = std::max<int64_t>(width, 4) * line_.taps;
    parallel_ranges(outer_ * length, cost, [&](int64_t begin, int64_t end, int) {
      Interpolation<T> line = line_;
      for (int64_t i = begin; i < end; i += line.count) {
        line.samples = buffers.input(0) + i / length * line.extent * width;
        line.indices = as<int32_t>(inputs[1]) + i % length;
        line.weights = buffers.input(2) + i % length;
        line.count = std::min(end - i, length - i % length);
        line.result = buffers.result + i * width;
        image_routines<T>().interpolate(line);
      }
    });
  }

 private:
  int64_t outer_;
  Interpolation<T> line_;
};

}  // namespace

bool supports_interpolate(const Node&, const std::vector<TensorType>& inputs) {
  return is_plain_float(inputs[0].dtype) && inputs[1].shape[0] <= kMostInterpolatedTaps;
}

std::unique_ptr<Kernel> prepare_interpolate(const KernelRequest& request) {
  return make_dense<Interpolate>(request);
}

}  // namespace mg::cpu
