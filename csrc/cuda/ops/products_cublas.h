// Matrix products through cuBLASLt.
#pragma once

#include "cuda/ops/epilogue.h"

namespace mg::cuda {

// cuBLASLt adds most of a product's terms in turn, so its error grows with their number. From this
// many on, they are added in a tree instead, unless rounding to 16 bits would hide the difference.
constexpr int64_t kDeepProduct = 1 << 16;

struct Matrices {
  Ref start;
  bool is_transposed = false;  // its columns are contiguous, not its rows
  int64_t leading = 1;         // from one row, or column, to the next
  int64_t batch_stride = 0;
};

// out = relu(a b + bias + residual), for (m, k) and (k, n) matrices. `residual` lies as `out` does.
struct Gemm {
  DType dtype;
  int64_t batch, m, n, k;
  Matrices a, b;
  Ref out;
  int64_t out_stride = m * n;  // from one matrix to the next
  int64_t out_leading = n;     // and from one row
  Finish finish = {};
};

// Adds it without the job's epilogue.
void add_plain_gemm(const Job& job, const Gemm& gemm);
// Adds a product that has no `finish` yet, with the job's epilogue.
void add_product(const Job& job, const Gemm& plain);

}  // namespace mg::cuda
