#include "cpu/dense/dense_kernel.h"

#include "graph/constant.h"

namespace mg::cpu {
namespace {

std::optional<Activation> activation_named(std::string_view name) {
  using enum Activation;
  constexpr std::pair<std::string_view, Activation> kNames[] = {{"", None},
                                                                {"relu", Clip},
                                                                {"clip", Clip},
                                                                {"scale", Scale},
                                                                {"ramp", Ramp},
                                                                {"gated_ramp", GatedRamp},
                                                                {"leaky_relu", Leaky},
                                                                {"prelu", Leaky},
                                                                {"sigmoid", Sigmoid},
                                                                {"silu", Silu},
                                                                {"quick_gelu", QuickGelu},
                                                                {"gate", Gate},
                                                                {"tanh", Tanh},
                                                                {"gelu", Gelu},
                                                                {"gelu_tanh", GeluTanh}};
  for (const auto& [known, activation] : kNames) {
    if (name == known) return activation;
  }
  return {};
}

}  // namespace

bool supports_epilogue(const Graph&, const Node& product, const Epilogue& epilogue) {
  return is_plain_float(product.outputs[0].dtype) && activation_named(epilogue.activation);
}

bool has_four_float_axes(const Node&, const std::vector<TensorType>& inputs) {
  return is_plain_float(inputs[0].dtype) && inputs[0].rank() == 4;
}

Ints broadcast_strides(const Shape& shape, Ints strides) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

DenseKernel::DenseKernel(const KernelRequest& request)
    : itemsize_(itemsize(request.node.outputs[0].dtype)) {}

ScratchPart DenseKernel::reserve(int64_t elements, int64_t workers) {
  const ScratchPart part{scratch_bytes, round_up(elements, kCacheLine) * itemsize_};
  scratch_bytes += part.stride * workers;
  return part;
}

void DenseKernel::describe(const KernelRequest& request, std::string_view op,
                           std::string_view method) {
  label = text(op, " ", request.node.outputs[0].shape, ": ", method);
}

ProductKernel::ProductKernel(const KernelRequest& request)
    : DenseKernel(request),
      epilogue_(epilogue_of(request.node)),
      activation_(*activation_named(epilogue_.activation)),
      has_factors_(epilogue_.has_factors()) {
  if (epilogue_.activation == "relu") epilogue_.ramp.low = 0;
}

void ProductKernel::pack_weights(const KernelRequest& request, std::string_view form,
                                 int64_t elements, Packer packer, Packer unpacker) {
  const Access& access = request.inputs[1];
  const ConstantPtr constant = constant_of(request.graph, access.value);
  if (!constant) return pack_weights_in_each_run(elements, std::move(packer));
  packed_constant_ = constant->derived<std::byte>(
      text("cpu ", form, " of ", request.input_type(1).shape, access.offset, access.strides), [&] {
        const Bytes bytes = constant->bytes();
        auto packed = allocate_bytes(elements * itemsize_);
        packer(bytes.get() + access.offset * itemsize_, packed.get());
        return packed;
      });
  absorbed_inputs = 1 << 1;
  if (!unpacker) return;
  constant->rely_on([unpacker, packed = packed_constant_, nbytes = constant->type().nbytes()] {
    const auto bytes = allocate_bytes(nbytes);
    unpacker(packed.get(), bytes.get());
    return bytes;
  });
}

void ProductKernel::pack_weights_in_each_run(int64_t elements, Packer packer) {
  packer_ = std::move(packer);
  packed_feed_ = reserve(elements);
}

}  // namespace mg::cpu
