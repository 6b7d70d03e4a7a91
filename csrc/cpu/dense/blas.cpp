#include "cpu/dense/blas.h"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <complex>

#include "graph/error.h"
#include "runtime/ticket.h"

namespace mg::cpu {
namespace {

// The values of CBLAS's enumerations.
constexpr int kRowMajor = 101, kAsStored = 111, kTransposed = 112;

// The library adds a product's terms one by one in a few lanes for a vector, in one for a small
// result, and by blocks of a few hundred otherwise.
constexpr int64_t kLongestVectorSum = 4096, kLongestSmallSum = 1024, kLongestBlockedSum = 1 << 15;
constexpr int64_t kSmallResult = 1024;

std::string library_path() {
  if (kBlasIsAccelerate) return "/System/Library/Frameworks/Accelerate.framework/Accelerate";
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&library_path), &info);
  const std::string module = info.dli_fname ? info.dli_fname : "";
  return module.substr(0, module.rfind('/') + 1) + "openblas/libscipy_openblas.so";
}

// As it loads, OpenBLAS starts a thread for each further processor that the loading thread may use,
// and they spin for a while. While one of these lives, this thread may use only one.
class OneProcessor {
#ifdef __linux__
 public:
  OneProcessor() {
    const int current = sched_getcpu();
    if (current < 0 || sched_getaffinity(0, sizeof before_, &before_) != 0) return;
    cpu_set_t one{};
    CPU_SET(current, &one);
    is_narrowed_ = sched_setaffinity(0, sizeof one, &one) == 0;
  }
  ~OneProcessor() {
    if (is_narrowed_) sched_setaffinity(0, sizeof before_, &before_);
  }

 private:
  cpu_set_t before_;
  bool is_narrowed_ = false;
#endif
};

void* symbol_in(void* library, std::string_view name) {
  const std::string symbol = text(kBlasIsAccelerate ? "" : "scipy_", name);
  void* address = dlsym(library, symbol.c_str());
  if (!address) fail(ErrorKind::Device, "the BLAS at ", library_path(), " lacks ", symbol);
  return address;
}

void* open_library() {
  [[maybe_unused]] const OneProcessor while_loading;
  // Its symbols stay local, so NumPy's own copy is left as it is.
  void* library = dlopen(library_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(ErrorKind::Device, "cannot open the BLAS; reinstall mpsgraph: ", dlerror());
  if (!kBlasIsAccelerate)
    reinterpret_cast<void (*)(int)>(symbol_in(library, "openblas_set_num_threads"))(1);
  return library;
}

template <class Function>
void look_up(std::string_view name, Function*& function) {
  function = reinterpret_cast<Function*>(blas_symbol(name));
}

// How BLAS is told of a matrix.
struct Stored {
  int transpose, stride;
};

template <class T>
Stored stored(const Matrix<T>& matrix, int64_t rows, int64_t columns) {
  // The stride along an extent of 1 means nothing, but BLAS checks it.
  if (matrix.column_stride == 1 || columns == 1) {
    return {kAsStored, static_cast<int>(std::max(matrix.row_stride, columns))};
  }
  return {kTransposed, static_cast<int>(std::max(matrix.column_stride, rows))};
}

template <class T>
void multiply_by_loops(const Matrix<T>& a, const Matrix<T>& b, int64_t depth,
                       const Block<T>& result) {
  for (int64_t row = 0; row < result.rows; ++row) {
    T* const sums = result.data + row * result.stride;
    std::fill_n(sums, result.columns, T{0});
    for (int64_t k = 0; k < depth; ++k) {
      const T factor = *a.from(row, k).data;
      const T* const line = b.from(k, 0).data;
      for (int64_t j = 0; j < result.columns; ++j) sums[j] += factor * line[j * b.column_stride];
    }
  }
}

}  // namespace

void* blas_symbol(std::string_view name) {
  static void* const library = open_library();
  return symbol_in(library, name);
}

bool blas_is_lost() { return kBlasIsAccelerate && fork_count() > 0; }

template <class T>
Blas<T>::Blas(int64_t rows, int64_t columns, int64_t depth)
    : longest_sum_(rows == 1 || columns == 1        ? kLongestVectorSum
                   : rows * columns <= kSmallResult ? kLongestSmallSum
                                                    : kLongestBlockedSum) {
  for (; depth > longest_sum_; depth -= depth / 2) ++spare_blocks_;
  const std::string_view prefix =
      kIsReal ? (sizeof(T) == 4 ? "cblas_s" : "cblas_d") : (sizeof(T) == 8 ? "cblas_c" : "cblas_z");
  look_up(text(prefix, "gemm"), gemm_);
  look_up(text(prefix, "gemv"), gemv_);
  look_up(text(prefix, kIsReal ? "dot" : "dotu_sub"), dot_);
}

template <class T>
auto Blas<T>::scalar(const T& value) -> Scalar {
  if constexpr (kIsReal) {
    return value;
  } else {
    return &value;
  }
}

template <class T>
void Blas<T>::times_vector(const Matrix<T>& a, int64_t rows, int64_t depth, const T* x,
                           int64_t x_stride, T* y, int64_t y_stride) const {
  const auto [transpose, stride] = stored(a, rows, depth);
  // Some libraries scale the old contents by 0, which would keep a NaN.
  for (int64_t i = 0; i < rows; ++i) y[i * y_stride] = 0;
  const bool as_stored = transpose == kAsStored;
  gemv_(kRowMajor, transpose, as_stored ? rows : depth, as_stored ? depth : rows, scalar(1), a.data,
        stride, x, std::max<int64_t>(x_stride, 1), scalar(1), y, y_stride);
}

template <class T>
void Blas<T>::multiply_at_once(const Matrix<T>& a, const Matrix<T>& b, int64_t depth,
                               const Block<T>& result) const {
  if (blas_is_lost()) return multiply_by_loops(a, b, depth, result);
  const auto [c, rows, columns, stride] = result;
  if (rows == 1 && columns == 1) {
    if constexpr (kIsReal) {
      *c = dot_(depth, a.data, a.column_stride, b.data, b.row_stride);
    } else {
      dot_(depth, a.data, a.column_stride, b.data, b.row_stride, c);
    }
  } else if (columns == 1) {
    times_vector(a, rows, depth, b.data, b.row_stride, c, stride);
  } else if (rows == 1) {
    times_vector({b.data, b.column_stride, b.row_stride}, columns, depth, a.data, a.column_stride,
                 c, 1);
  } else {
    const Stored left = stored(a, rows, depth), right = stored(b, depth, columns);
    gemm_(kRowMajor, left.transpose, right.transpose, rows, columns, depth, scalar(1), a.data,
          left.stride, b.data, right.stride, scalar(0), c, stride);
  }
}

template <class T>
void Blas<T>::multiply(const Matrix<T>& a, const Matrix<T>& b, int64_t depth,
                       const Block<T>& result, T* spare) const {
  if (depth <= longest_sum_) return multiply_at_once(a, b, depth, result);
  const auto [sums, rows, columns, stride] = result;
  const int64_t half = depth / 2;
  multiply(a, b, half, result, spare);
  multiply(a.from(0, half), b.from(half, 0), depth - half, {spare, rows, columns, columns},
           spare + rows * columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) sums[row * stride + i] += spare[row * columns + i];
  }
}

template class Blas<float>;
template class Blas<double>;
template class Blas<std::complex<float>>;
template class Blas<std::complex<double>>;

}  // namespace mg::cpu
