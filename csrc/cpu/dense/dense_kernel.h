// What the dense kernels share, and how each is prepared.
#pragma once

#include <functional>
#include <optional>

#include "cpu/dense/gemm.h"
#include "cpu/kernel.h"
#include "passes/epilogue.h"

namespace mg::cpu {

// The memory of one run.
template <class T>
struct Buffers {
  Buffers(Inputs inputs, Outputs outputs, std::byte* scratch)
      : inputs(inputs), result(as<T>(outputs[0])), scratch(scratch) {}

  const T* input(size_t i) const { return as<T>(inputs[i]); }

  Inputs inputs;
  T* result;
  std::byte* scratch;
};

// A part of the scratch memory, once or once per worker.
struct ScratchPart {
  size_t offset = 0, stride = 0;  // in bytes

  template <class T>
  T* in(const Buffers<T>& buffers, int worker = 0) const {
    return as<T>(buffers.scratch + offset + worker * stride);
  }
};

// A kernel with one result. Its sizes count elements of the result's type.
class DenseKernel : public Kernel {
 public:
  // For constructors only.
  ScratchPart reserve(int64_t elements, int64_t workers = 1);

 protected:
  explicit DenseKernel(const KernelRequest& request);
  void describe(const KernelRequest& request, std::string_view op, std::string_view method);

  const size_t itemsize_;
};

// A kernel with an epilogue, such as a matmul or a convolution, and weights as its input 1.
class ProductKernel : public DenseKernel {
 protected:
  using Packer = std::function<void(const std::byte* from, std::byte* to)>;

  explicit ProductKernel(const KernelRequest& request);
  // For the whole result.
  template <class T>
  Finish<T> finish(const Buffers<T>& buffers) const {
    const T* residual = epilogue_.residual ? buffers.input(epilogue_.residual_input()) : nullptr;
    const auto& [slope, offset, low, high, shift, scale] = epilogue_.ramp;
    return {epilogue_.bias ? buffers.input(epilogue_.bias_input()) : nullptr,
            epilogue_.residual_is_late ? nullptr : residual,
            activation_,
            {T(slope), T(offset), T(low), T(high), T(shift), T(scale)},
            has_factors_ ? buffers.input(epilogue_.factors_input()) : nullptr,
            epilogue_.residual_is_late ? residual : nullptr};
  }

  // Constant weights are packed now, once for all plans, and others in each run. `form` names
  // what `packer` does. With an `unpacker`, which may outlive the kernel, the packed form takes
  // the constant's place.
  void pack_weights(const KernelRequest& request, std::string_view form, int64_t elements,
                    Packer packer, Packer unpacker = nullptr);
  void pack_weights_in_each_run(int64_t elements, Packer packer);
  // Null unless the weights are constant.
  template <class T>
  const T* packed_constant() const {
    return as<T>(packed_constant_.get());
  }
  template <class T>
  const T* packed_weights(const Buffers<T>& buffers) const {
    if (packed_constant_) return packed_constant<T>();
    packer_(buffers.inputs[1], buffers.scratch + packed_feed_.offset);
    return packed_feed_.in(buffers);
  }

 private:
  Epilogue epilogue_;
  Activation activation_;
  bool has_factors_;
  std::shared_ptr<std::byte> packed_constant_;
  Packer packer_;
  ScratchPart packed_feed_;
};

// A Method<float> or a Method<double>, as the result's type asks.
template <template <class> class Method, class... Arguments>
std::unique_ptr<Kernel> make_dense(const KernelRequest& request, const Arguments&... arguments) {
  return with_float(request.node.outputs[0].dtype, [&]<class T>(T) {
    return std::unique_ptr<Kernel>(new Method<T>(request, arguments...));
  });
}

// An input's strides, with 0 along its axes of extent 1, so that they broadcast.
Ints broadcast_strides(const Shape& shape, Ints strides);

// Whether the first operand has rank 4, and a type that the dense kernels compute in.
Supports has_four_float_axes;

// As SupportsPrologue and SupportsEpilogue.
bool supports_prologue(const Graph& graph, const Node& conv);
bool supports_epilogue(const Graph& graph, const Node& product, const Epilogue& epilogue);

Prepare prepare_matmul;
Supports supports_matmul;
ReadsStrided matmul_reads_strided;

Prepare prepare_quantized_matmul, prepare_byte_matmul;
Supports supports_quantized_matmul;

Prepare prepare_conv, prepare_input_grad, prepare_weight_grad;
Supports supports_conv, supports_input_grad;

Prepare prepare_group_norm;
Supports supports_group_norm;

Prepare prepare_interpolate;
Supports supports_interpolate;

Prepare prepare_max_pool, prepare_max_pool_grad, prepare_avg_pool;

Prepare prepare_attention, prepare_attention_grad;
Supports supports_attention, supports_attention_grad;
ReadsStrided attention_reads_strided;

}  // namespace mg::cpu
