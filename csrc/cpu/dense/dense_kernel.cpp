#include "cpu/dense/dense_kernel.h"

#include "cpu/ops.h"
#include "graph/constant.h"

namespace mg::cpu {

bool has_four_float_axes(const Node&, const std::vector<TensorType>& inputs) {
  return inputs[0].dtype == DType::Float32 && inputs[0].rank() == 4;
}

Ints broadcast_strides(const Shape& shape, Ints strides) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

void DenseKernel::run(const std::byte* const* inputs, std::byte* const* outputs,
                      std::byte* scratch) const {
  compute({inputs, reinterpret_cast<float*>(outputs[0]), reinterpret_cast<float*>(scratch)});
}

ScratchPart DenseKernel::reserve(int64_t floats, int64_t workers) {
  const ScratchPart part{static_cast<int64_t>(scratch_bytes / sizeof(float)),
                         round_up(floats, kCacheLine)};
  scratch_bytes += part.stride * workers * sizeof(float);
  return part;
}

void DenseKernel::describe(const KernelRequest& request, std::string_view op,
                           std::string_view method) {
  label = text(op, " ", request.node.outputs[0].shape, ": ", method);
}

ProductKernel::ProductKernel(const KernelRequest& request)
    : epilogue_(epilogue_of(request.node)),
      activation_(epilogue_.activation.empty() ? Activation::None
                                               : find_cpu_op(epilogue_.activation)->activation) {}

Finish ProductKernel::finish(const Buffers& buffers) const {
  return {epilogue_.bias ? buffers.input(epilogue_.bias_input()) : nullptr,
          epilogue_.residual ? buffers.input(epilogue_.residual_input()) : nullptr, activation_};
}

void ProductKernel::pack_weights(const KernelRequest& request, std::string_view form,
                                 int64_t floats, Packer packer, Packer unpacker) {
  const Access& access = request.inputs[1];
  const ConstantPtr constant = constant_of(request.graph, access.value);
  if (!constant) return pack_weights_in_each_run(floats, std::move(packer));
  packed_constant_ = constant->derived<std::byte>(
      text("cpu ", form, " of ", request.input_type(1).shape, access.offset, access.strides), [&] {
        const Bytes bytes = constant->bytes();
        auto packed = allocate_bytes(floats * sizeof(float));
        packer(reinterpret_cast<const float*>(bytes.get()) + access.offset,
               reinterpret_cast<float*>(packed.get()));
        return packed;
      });
  absorbed_inputs = 1 << 1;
  if (!unpacker) return;
  constant->rely_on([unpacker, packed = packed_constant_, nbytes = constant->type().nbytes()] {
    const auto bytes = allocate_bytes(nbytes);
    unpacker(reinterpret_cast<const float*>(packed.get()), reinterpret_cast<float*>(bytes.get()));
    return bytes;
  });
}

void ProductKernel::pack_weights_in_each_run(int64_t floats, Packer packer) {
  packer_ = std::move(packer);
  packed_feed_ = reserve(floats);
}

const float* ProductKernel::packed_weights(const Buffers& buffers) const {
  if (packed_constant_) return reinterpret_cast<const float*>(packed_constant_.get());
  packer_(buffers.input(1), packed_feed_.in(buffers));
  return packed_feed_.in(buffers);
}

}  // namespace mg::cpu
