// What the dense kernels share, and how each is prepared.
#pragma once

#include <functional>
#include <optional>

#include "cpu/dense/gemm.h"
#include "cpu/kernel.h"
#include "passes/epilogue.h"

namespace mg::cpu {

// The memory of one run.
struct Buffers {
  const std::byte* const* inputs;
  float* result;
  float* scratch;

  const float* input(size_t i) const { return reinterpret_cast<const float*>(inputs[i]); }
};

// A part of the scratch memory, once or once per worker.
struct ScratchPart {
  int64_t offset = 0, stride = 0;

  float* in(const Buffers& buffers, int worker = 0) const {
    return buffers.scratch + offset + worker * stride;
  }
};

// A kernel with one result.
class DenseKernel : public Kernel {
 public:
  void run(const std::byte* const* inputs, std::byte* const* outputs,
           std::byte* scratch) const final;
  virtual void compute(const Buffers& buffers) const = 0;

  // For constructors only.
  ScratchPart reserve(int64_t floats, int64_t workers = 1);

 protected:
  void describe(const KernelRequest& request, std::string_view op, std::string_view method);
};

// A matmul or a convolution: a kernel with an epilogue, and weights as its input 1.
class ProductKernel : public DenseKernel {
 protected:
  using Packer = std::function<void(const float* from, float* to)>;

  explicit ProductKernel(const KernelRequest& request);
  // For the whole result.
  Finish finish(const Buffers& buffers) const;
  size_t epilogue_input_count() const { return epilogue_.bias + epilogue_.residual; }

  // Constant weights are packed now, once for all plans, and others in each run. `form` names
  // what `packer` does. With an `unpacker`, which may outlive the kernel, the packed form takes
  // the constant's place.
  void pack_weights(const KernelRequest& request, std::string_view form, int64_t floats,
                    Packer packer, Packer unpacker = nullptr);
  void pack_weights_in_each_run(int64_t floats, Packer packer);
  const float* packed_weights(const Buffers& buffers) const;

 private:
  Epilogue epilogue_;
  Activation activation_;
  std::shared_ptr<std::byte> packed_constant_;
  Packer packer_;
  ScratchPart packed_feed_;
};

// An input's strides, with 0 along its axes of extent 1, so that they broadcast.
Ints broadcast_strides(const Shape& shape, Ints strides);

// Whether the first operand has rank 4, and a type that the dense kernels compute in.
Supports has_four_float_axes;

Prepare prepare_matmul;
ReadsStrided matmul_reads_strided;

Prepare prepare_conv, prepare_weight_grad;
Supports supports_conv, supports_weight_grad;

Prepare prepare_max_pool, prepare_max_pool_grad, prepare_avg_pool;

Prepare prepare_attention;
Supports supports_attention;
ReadsStrided attention_reads_strided;

}  // namespace mg::cpu
