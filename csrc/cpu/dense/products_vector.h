// Products of a matrix and a vector, which read the matrix once, in the order in which it lies.
#pragma once

#include "cpu/dense/dense_kernel.h"

namespace mg::cpu {

// result[i] = the sum over k of matrix[i * row_stride + k * column_stride] * vector[k * stride]
struct MatrixTimesVector {
  size_t matrix_input;  // the other one is the vector
  int64_t rows, depth, row_stride, column_stride, stride;

  bool has_contiguous_rows() const { return column_stride == 1 && stride == 1; }
  bool is_streamable() const { return rows > 1 && (has_contiguous_rows() || row_stride == 1); }
};

std::unique_ptr<Kernel> prepare_matrix_times_vector(const KernelRequest& request,
                                                    const MatrixTimesVector& product);
// For kProductPair.
Prepare prepare_product_pair;

}  // namespace mg::cpu
