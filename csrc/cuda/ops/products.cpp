#include <algorithm>
#include <utility>

#include "cuda/ops/ops.h"
#include "cuda/ops/products_cublas.h"
#include "cuda/ops/products_tiled.h"
#include "cuda/ops/products_vector.h"

namespace mg::cuda {
namespace {

// How the last two axes lie, if BLAS can read them.
std::optional<Matrices> matrix_of(const Shape& shape, const Ints& strides) {
  const size_t rank = shape.size();
  for (bool is_transposed : {false, true}) {
    const size_t fast = rank - 1 - is_transposed, slow = rank - 2 + is_transposed;
    const int64_t leading = shape[slow] == 1 ? shape[fast] : strides[slow];
    if ((shape[fast] == 1 || strides[fast] == 1) && leading >= shape[fast]) {
      return Matrices{{}, is_transposed, leading};
    }
  }
  return std::nullopt;
}

// The one stride that walks the operand's matrices over the result's batch axes, if there is one.
std::optional<int64_t> batch_stride_of(const Shape& shape, const Ints& strides,
                                       const Shape& result) {
  std::optional<int64_t> step;
  int64_t walked = 1;
  for (size_t d = shape.size() - 2; d-- > 0; walked *= result[d]) {
    if (result[d] == 1) continue;
    const int64_t stride = shape[d] == 1 ? 0 : strides[d];
    if (!step) step = stride;
    if (stride < 0 || stride != *step * walked) return std::nullopt;
  }
  return step.value_or(0);
}

// An operand that is broadcast along only some batch axes is first copied out in full.
Matrices matrices_of(const Job& job, size_t input) {
  Operand operand = job.inputs[input];
  Shape& shape = operand.type.shape;
  const Shape& result = job.outputs[0].type.shape;
  if (!batch_stride_of(shape, operand.strides, result)) {
    for (size_t d = 0; d + 2 < shape.size(); ++d) {
      if (shape[d] == 1) operand.strides[d] = 0;
      shape[d] = result[d];
    }
    check_limits("matmul: an operand, broadcast over the batch", operand.type);
    operand = contiguous_copy(job.planner, operand);
  }
  Matrices matrices = *matrix_of(shape, operand.strides);
  matrices.start = operand.start;
  matrices.batch_stride = *batch_stride_of(shape, operand.strides, result);
  return matrices;
}

}  // namespace

// A deep product with a vector is left to a fused loop, which is as fast and adds in a tree.
bool supports_matmul(const Gpu&, const Node& node, const std::vector<TensorType>& inputs) {
  const TensorType& result = node.outputs[0];
  const int64_t k = inputs[0].shape.back();
  const bool has_vector = result.shape.back() == 1 || result.shape[result.rank() - 2] == 1;
  const bool broadcasts = result.size() * k > std::max(inputs[0].size(), inputs[1].size());
  return k < kDeepProduct || !has_vector || broadcasts || is_half(result.dtype);
}

bool matmul_reads(const Node&, size_t input, const TensorType& type, const Ints& strides) {
  return input < 2 && matrix_of(type.shape, strides).has_value();
}

void add_matmul(const Job& job) {
  const TensorType& result = job.outputs[0].type;
  const int64_t m = result.shape[result.rank() - 2], n = result.shape.back();
  Gemm plain{.dtype = result.dtype,
             .batch = result.size() / m / n,
             .m = m,
             .n = n,
             .k = job.inputs[0].type.shape.back(),
             .a = matrices_of(job, 0),
             .b = matrices_of(job, 1),
             .out = job.outputs[0].start};
  if (plain.b.batch_stride == 0 && !plain.a.is_transposed &&
      plain.a.batch_stride == m * plain.a.leading) {
    plain.m *= std::exchange(plain.batch, 1);
    plain.out_stride = plain.m * n;
  }
  if (add_dense_vector_product(job, plain)) return;
  const TiledProduct tiled{.rows = plain.m,
                           .columns = n,
                           .channels = plain.k,
                           .left = {plain.a.start, plain.a.leading},
                           .right = {plain.b.start, plain.b.leading},
                           .is_right_by_rows = !plain.b.is_transposed};
  if (plain.batch == 1 && !plain.a.is_transposed && suits_tiles(job, tiled)) {
    return add_tiled_product(job, tiled);
  }
  add_product(job, plain);
}

}  // namespace mg::cuda
