#include "passes/host_fallback.h"

#include <algorithm>

namespace mg {
namespace {

bool has_float64(const SupportsOp& supports_op) {
  const TensorType type = {DType::Float64, {1}};
  return supports_op({.op = &op_named("negative"), .inputs = {{}}, .outputs = {type}}, {type});
}

}  // namespace

bool runs_on_host(const Node& node, const std::vector<TensorType>& inputs,
                  const SupportsOp& supports_op) {
  if (!(node.op->traits & kHostFallback) || supports_op(node, inputs)) return false;
  // A decomposition may need float64, so it is used only where the device has that. The host
  // stands in for an op and never for a type.
  if (has_float64(supports_op)) return !node.op->decompose;
  return std::none_of(inputs.begin(), inputs.end(),
                      [](const TensorType& type) { return is_double(type.dtype); });
}

SupportsOp with_host_fallback(SupportsOp supports_op) {
  return [supports_op](const Node& node, const std::vector<TensorType>& inputs) {
    return supports_op(node, inputs) || runs_on_host(node, inputs, supports_op);
  };
}

}  // namespace mg
