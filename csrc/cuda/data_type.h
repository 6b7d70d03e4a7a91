// The numbers by which NVIDIA's libraries know our types.
#pragma once

#include "graph/types.h"

namespace mg::cuda {

constexpr int kFloat32 = 0;     // CUDA_R_32F
constexpr int kFloat64 = 1;     // CUDA_R_64F
constexpr int kFloat16 = 2;     // CUDA_R_16F
constexpr int kComplex64 = 4;   // CUDA_C_32F
constexpr int kComplex128 = 5;  // CUDA_C_64F
constexpr int kBFloat16 = 14;   // CUDA_R_16BF

// The cudaDataType of an inexact type.
inline int data_type(DType dtype) {
  if (is_complex(dtype)) return is_double(dtype) ? kComplex128 : kComplex64;
  if (is_half(dtype)) return dtype == DType::Float16 ? kFloat16 : kBFloat16;
  return is_double(dtype) ? kFloat64 : kFloat32;
}

// A factor such as BLAS's alpha, in host memory.
struct alignas(kMaxItemsize) Scalar {
  Scalar(double value, DType dtype) { store_bits(bytes, element_bits(value, dtype), dtype); }

  std::byte bytes[kMaxItemsize] = {};
};

}  // namespace mg::cuda
