// Which nodes the dense kernels take, and in what form.
#include "cpu/dense/dense_kernel.h"
#include "passes/channels_last.h"

namespace mg::cpu {
namespace {

bool supports_op(const Node& node, const std::vector<TensorType>& inputs) {
  if (inputs.empty()) return false;
  const DType dtype = inputs[0].dtype;
  if (node.is("matmul")) return dtype == DType::Float32 || is_integer(dtype);
  if (dtype != DType::Float32 || inputs[0].rank() != 4) return false;
  if (node.is("conv")) return takes_conv(node, inputs);
  if (node.is("conv_weight_grad"))
    return node.attrs.integer("groups") == 1 && takes_conv(node, inputs);
  if (node.is("attention")) return supports_attention(inputs);
  return node.is("max_pool") || node.is("avg_pool") || node.is("max_pool_grad");
}

std::unique_ptr<Kernel> prepare(const KernelRequest& request) {
  const Node& node = request.node;
  if (node.is("matmul")) return prepare_matmul(request);
  if (node.is("conv_nhwc")) return prepare_conv(request);
  if (node.is("max_pool_nhwc") || node.is("avg_pool_nhwc")) return prepare_pool(request);
  if (node.is("conv_weight_grad_nhwc")) return prepare_weight_grad(request);
  if (node.is("max_pool_grad_nhwc")) return prepare_max_pool_grad(request);
  if (node.is("attention")) return prepare_attention(request);
  return nullptr;
}

bool reads_strided(const Graph& graph, const Node& node, size_t input, const Access& access) {
  const Shape& shape = graph.type(node.inputs[input]).shape;
  if (node.is("matmul")) return input < 2 && matmul_reads(shape, access.strides);
  if (!node.is("attention")) return false;
  const bool is_packed = input == 1 || input == 2;
  return is_packed || shape.back() == 1 || access.strides.back() == 1;
}

bool takes_epilogue(const Graph&, const Node& product, const Epilogue& epilogue) {
  return product.outputs[0].dtype == DType::Float32 && activation_named(epilogue.activation);
}

Graph rewrite(const Graph& graph, const CompileOptions&) {
  return gather_epilogues(to_channels_last(graph), takes_epilogue);
}

}  // namespace

KernelFamily dense_kernels() { return {supports_op, prepare, reads_strided, rewrite}; }

}  // namespace mg::cpu
