// Softmax along the last axis. Other axes, short rows and a few very long ones are left to loops.
#include "cpu/kernels/activations_softmax.h"

#include "cpu/kernels/kernels.h"

namespace mg::cpu {
namespace {

constexpr int64_t kShortestRow = 16;
// A row goes to one thread, so long ones must be many.
constexpr int64_t kLongRow = 1 << 18, kLeastLongRows = 8;

std::unique_ptr<Kernel> by_rows(const KernelRequest& request, bool takes_log) {
  const AroundAxis shape(request.input_type(0).shape, request.node.attrs.integer("axis"));
  return with_float(request.input_type(0).dtype, [&]<class T>(T) {
    const auto apply = MG_FOR_ACTIVE_ISA(softmax_rows<T>);
    return make_kernel([=](Inputs in, Outputs out, std::byte*) {
      parallel_ranges(shape.outer, sizeof(T) * shape.length, [&](int64_t begin, int64_t end, int) {
        const int64_t first = begin * shape.length;
        apply(as<T>(in[0]) + first, as<T>(out[0]) + first, end - begin, shape.length, takes_log);
      });
    });
  });
}

bool has_suitable_rows(const TensorType& type, int64_t axis) {
  if (!is_plain_float(type.dtype)) return false;
  const AroundAxis shape(type.shape, axis);
  return shape.inner == 1 && shape.length >= kShortestRow &&
         (shape.length < kLongRow || shape.outer >= kLeastLongRows);
}

}  // namespace

bool supports_softmax(const Node& node, const std::vector<TensorType>& inputs) {
  return has_suitable_rows(inputs[0], node.attrs.integer("axis"));
}

bool supports_logsumexp(const Node& node, const std::vector<TensorType>& inputs) {
  const Ints& axes = node.attrs.ints("axes");
  return axes.size() == 1 && has_suitable_rows(inputs[0], axes[0]);
}

std::unique_ptr<Kernel> prepare_softmax(const KernelRequest& request) {
  return by_rows(request, false);
}

std::unique_ptr<Kernel> prepare_log_softmax(const KernelRequest& request) {
  return by_rows(request, true);
}

std::unique_ptr<Kernel> prepare_logsumexp(const KernelRequest& request) {
  const AroundAxis shape(request.input_type(0).shape, request.node.attrs.ints("axes")[0]);
  return with_float(request.input_type(0).dtype, [&]<class T>(T) {
    const auto apply = MG_FOR_ACTIVE_ISA(logsumexp_rows<T>);
    return make_kernel([=](Inputs in, Outputs out, std::byte*) {
      parallel_ranges(shape.outer, sizeof(T) * shape.length, [&](int64_t begin, int64_t end, int) {
        apply(as<T>(in[0]) + begin * shape.length, as<T>(out[0]) + begin, end - begin,
              shape.length);
      });
    });
  });
}

}  // namespace mg::cpu
