// The nodes that the backend runs whole.
#pragma once

#include "cuda/loops/loops.h"
#include "graph/constant.h"

namespace mg::cuda {

// A tensor in C order, unless the op reads it through `strides`. It is aligned to its item size.
struct Operand : Strided {
  TensorType type;
  ConstantPtr constant = {};  // that it is a view of, if any
};

// In the task's workspace.
inline Operand contiguous_copy(Planner& planner, const Operand& operand) {
  const Strided copy{planner.workspace(operand.type.nbytes()),
                     contiguous_strides(operand.type.shape)};
  add_strided_copy(planner, operand.type, copy, operand);
  return {copy, operand.type};
}

// A loop over a node's result. It gets a kernel of its own, unless the node's epilogue takes it.
struct Follower {
  const Loop& loop;
  Locate locate;
  Value leader;           // the result
  bool is_leader_needed;  // by anything else
  bool is_done = false;
};

struct Job {
  Planner& planner;
  const Node& node;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;  // aligned to kVectorBytes
  Follower* follower = nullptr;
};

void add_take(const Job& job);
void add_take_along_axis(const Job& job);
void add_scatter(const Job& job);
bool scatter_reads(const Node& node, size_t input, const TensorType& type, const Ints& strides);

void add_interpolate(const Job& job);
bool supports_interpolate(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs);

void add_scan(const Job& job);

void add_sort(const Job& job);
void add_top_k(const Job& job);

void add_fft(const Job& job);
void add_rfft(const Job& job);
void add_irfft(const Job& job);
// Whether the last two take real signals of this length.
bool has_small_factors(int64_t length);

void add_solve(const Job& job);
void add_triangular_solve(const Job& job);
void add_inverse(const Job& job);
void add_det(const Job& job);
void add_slogdet(const Job& job);
void add_cholesky(const Job& job);
void add_householder_qr(const Job& job);
void add_householder_product(const Job& job);
void add_svd(const Job& job);
void add_eigh(const Job& job);
void add_eig(const Job& job);
// What these decline runs on the host.
bool supports_svd(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs);
bool supports_eig(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs);

void add_matmul(const Job& job);
bool supports_matmul(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs);
bool matmul_reads(const Node& node, size_t input, const TensorType& type, const Ints& strides);

void add_quantized_matmul(const Job& job);
void add_byte_matmul(const Job& job);

void add_channel_moments(const Job& job);

void add_attention(const Job& job);
void add_attention_gradient(const Job& job);
bool supports_attention(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs);
bool attention_reads(const Node& node, size_t input, const TensorType& type, const Ints& strides);

// Convolutions and poolings have their channels last.
void add_conv(const Job& job);
void add_conv_input_gradient(const Job& job);
void add_conv_weight_gradient(const Job& job);
bool conv_reads(const Node& node, size_t input, const TensorType& type, const Ints& strides);

void add_max_pool(const Job& job);
void add_avg_pool(const Job& job);
void add_max_pool_gradient(const Job& job);

}  // namespace mg::cuda
