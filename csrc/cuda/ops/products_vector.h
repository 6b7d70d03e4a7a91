// Products of a few rows with a matrix, which take as long as it takes to read the matrix.
#pragma once

#include "cuda/ops/ops.h"
#include "cuda/ops/products_cublas.h"

namespace mg::cuda {

constexpr int64_t kMostVectorRows = 4;  // that one block takes

// How device/products_vector.cu shares a matrix among the threads of a block.
struct VectorShare {
  int64_t own;     // columns for each thread
  int64_t across;  // threads along the columns
  int64_t down;    // and along the depth
  int64_t held;    // items that a thread reads at once
  bool is_down_first = false;
};

// Adds the job's product, whose rows of x are `row_stride` apart. `define_matrix` appends the
// definition of a Matrix, whose parameters are `matrix`.
void add_vector_product(const Job& job, Ref x, int64_t row_stride, const std::vector<Ref>& matrix,
                        VectorShare share, const std::function<void(Source&)>& define_matrix);

// False if the product does not suit it. `plain.dtype` is that of the matrix.
bool add_dense_vector_product(const Job& job, const Gemm& plain);

}  // namespace mg::cuda
