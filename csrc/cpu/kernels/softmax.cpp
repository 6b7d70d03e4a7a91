// Softmax along the last axis. Other axes, short rows and a few very long ones are left to loops.
#include "cpu/kernels/softmax.h"

#include "cpu/kernels/families.h"

namespace mg::cpu {
namespace {

constexpr int64_t kShortestRow = 16;
// A row goes to one thread, so long ones must be many.
constexpr int64_t kLongRow = 1 << 18, kLeastLongRows = 8;

bool is_softmax(const Node& node) { return node.is("softmax") || node.is("log_softmax"); }

bool supports_op(const Node& node, const std::vector<TensorType>& inputs) {
  if (!is_softmax(node) || inputs[0].dtype != DType::Float32) return false;
  const AroundAxis shape(inputs[0].shape, node.attrs.integer("axis"));
  return shape.inner == 1 && shape.length >= kShortestRow &&
         (shape.length < kLongRow || shape.outer >= kLeastLongRows);
}

std::unique_ptr<Kernel> prepare(const KernelRequest& request) {
  const Node& node = request.node;
  if (!is_softmax(node)) return nullptr;
  const AroundAxis shape(request.input_type(0).shape, node.attrs.integer("axis"));
  const auto apply =
      node.is("softmax") ? MG_FOR_ACTIVE_ISA(softmax_rows) : MG_FOR_ACTIVE_ISA(log_softmax_rows);
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    parallel_ranges(shape.outer, 4 * shape.length, [&](int64_t begin, int64_t end, int) {
      const int64_t first = begin * shape.length;
      apply(as<float>(in[0]) + first, as<float>(out[0]) + first, end - begin, shape.length);
    });
  });
}

}  // namespace

KernelFamily softmax_kernels() { return {supports_op, prepare}; }

}  // namespace mg::cpu
