// The system's or the bundled BLAS: Accelerate on macOS, OpenBLAS elsewhere.
#pragma once

#include <string_view>
#include <type_traits>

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

// Products of one shape, or of parts of it. T is float, double, or a std::complex of either.
template <class T>
class Blas {
 public:
  // Opens the library at first use. Raises DeviceError if it is missing.
  Blas(int64_t rows, int64_t columns, int64_t depth);

  // How many blocks as large as a result `multiply` needs for partial sums.
  int64_t spare_blocks() const { return spare_blocks_; }

  // result = a b. In each operand the rows or the columns are contiguous, and do not overlap. Long
  // sums are added pairwise, since the library's own would drift.
  void multiply(const Matrix<T>& a, const Matrix<T>& b, int64_t depth, const Block<T>& result,
                T* spare) const;

 private:
  void multiply_at_once(const Matrix<T>& a, const Matrix<T>& b, int64_t depth,
                        const Block<T>& result) const;
  void times_vector(const Matrix<T>& a, int64_t rows, int64_t depth, const T* x, int64_t x_stride,
                    T* y, int64_t y_stride) const;

  static constexpr bool kIsReal = std::is_floating_point_v<T>;
  using Scalar = std::conditional_t<kIsReal, T, const T*>;
  static Scalar scalar(const T& value);

  int64_t longest_sum_, spare_blocks_ = 0;
  void (*gemm_)(int order, int transpose_a, int transpose_b, int m, int n, int k, Scalar alpha,
                const T* a, int lda, const T* b, int ldb, Scalar beta, T* c, int ldc);
  void (*gemv_)(int order, int transpose, int m, int n, Scalar alpha, const T* a, int lda,
                const T* x, int incx, Scalar beta, T* y, int incy);
  // A complex one returns its result through a pointer.
  std::conditional_t<kIsReal, T (*)(int n, const T* x, int incx, const T* y, int incy),
                     void (*)(int n, const T* x, int incx, const T* y, int incy, T* result)>
      dot_;
};

}  // namespace mg::cpu
