// The system's or the bundled BLAS: Accelerate on macOS, OpenBLAS elsewhere.
#pragma once

#include <string_view>

#include "cpu/dense/routines.h"

namespace mg::cpu {

// Accelerate has its own threads and reaches matrix units that we cannot. OpenBLAS is held to one
// thread, and is called from ours.
#ifdef __APPLE__
constexpr bool kBlasIsAccelerate = true;
#else
constexpr bool kBlasIsAccelerate = false;
#endif

// The address of a routine of the BLAS or of LAPACK, such as "cblas_sgemm" or "dgetrf_". Their
// integers have 32 bits. It opens the library at first use, and raises DeviceError if either is
// missing.
void* blas_symbol(std::string_view name);

// Accelerate's threads do not survive a fork, and calling it then ends the process.
bool blas_is_lost();

class Blas {
 public:
  // Opens the library at first use. Raises DeviceError if it is missing.
  static const Blas& get();

  // result = a b. In each operand the rows or the columns are contiguous, and do not overlap.
  void multiply(const Matrix& a, const Matrix& b, int64_t depth, const Block& result) const;

 private:
  Blas();
  void times_vector(const Matrix& a, int64_t rows, int64_t depth, const float* x, int64_t x_stride,
                    float* y, int64_t y_stride) const;

  void (*sgemm_)(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                 const float* a, int lda, const float* b, int ldb, float beta, float* c, int ldc);
  void (*sgemv_)(int order, int transpose, int m, int n, float alpha, const float* a, int lda,
                 const float* x, int incx, float beta, float* y, int incy);
  float (*sdot_)(int n, const float* x, int incx, const float* y, int incy);
};

}  // namespace mg::cpu
