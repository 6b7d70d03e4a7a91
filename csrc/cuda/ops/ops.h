// The nodes that the backend runs whole.
#pragma once

#include "cuda/ops/loops.h"

namespace mg::cuda {

// A tensor in C order, unless the op reads it through `strides`. It is aligned to its item size.
struct Operand : Strided {
  TensorType type;
};

// In the task's workspace.
inline Operand contiguous_copy(Planner& planner, const Operand& operand) {
  const Strided copy{planner.workspace(operand.type.nbytes()),
                     contiguous_strides(operand.type.shape)};
  add_strided_copy(planner, operand.type, copy, operand);
  return {copy, operand.type};
}

struct Job {
  Planner& planner;
  const Node& node;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;  // aligned to kVectorBytes
};

void add_take(const Job& job);  // and take_along_axis
void add_scatter(const Job& job);
void add_scan(const Job& job);
void add_sort(const Job& job);  // and top_k
void add_fft(const Job& job);   // and rfft and irfft
void add_inverse(const Job& job);
void add_pool(const Job& job);
void add_max_pool_gradient(const Job& job);
void add_conv(const Job& job);  // and its gradients
void add_matmul(const Job& job);
void add_attention(const Job& job);  // it reads all but the mask through any strides

// Whether add_fft takes real signals of this length.
bool has_small_factors(int64_t length);
bool supports_attention(const Gpu& gpu, const std::vector<TensorType>& inputs);
// Whether add_matmul reads this input through these strides.
bool matmul_reads(const Shape& shape, const Ints& strides);

}  // namespace mg::cuda
