#include "cpu/dense/blas.h"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>

#include "graph/error.h"
#include "runtime/ticket.h"

namespace mg::cpu {
namespace {

// The values of CBLAS's enumerations.
constexpr int kRowMajor = 101, kAsStored = 111, kTransposed = 112;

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

Stored stored(const Matrix& matrix, int64_t rows, int64_t columns) {
  // The stride along an extent of 1 means nothing, but BLAS checks it.
  if (matrix.column_stride == 1 || columns == 1) {
    return {kAsStored, static_cast<int>(std::max(matrix.row_stride, columns))};
  }
  return {kTransposed, static_cast<int>(std::max(matrix.column_stride, rows))};
}

void multiply_plainly(const Matrix& a, const Matrix& b, int64_t depth, const Block& result) {
  for (int64_t row = 0; row < result.rows; ++row) {
    float* const sums = result.data + row * result.stride;
    std::fill_n(sums, result.columns, 0.0f);
    for (int64_t k = 0; k < depth; ++k) {
      const float factor = *a.from(row, k).data;
      const float* const line = b.from(k, 0).data;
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

Blas::Blas() {
  look_up("cblas_sgemm", sgemm_);
  look_up("cblas_sgemv", sgemv_);
  look_up("cblas_sdot", sdot_);
}

const Blas& Blas::get() {
  static const Blas blas;
  return blas;
}

void Blas::times_vector(const Matrix& a, int64_t rows, int64_t depth, const float* x,
                        int64_t x_stride, float* y, int64_t y_stride) const {
  const auto [transpose, stride] = stored(a, rows, depth);
  // Some libraries scale the old contents by 0, which would keep a NaN.
  for (int64_t i = 0; i < rows; ++i) y[i * y_stride] = 0;
  const bool as_stored = transpose == kAsStored;
  sgemv_(kRowMajor, transpose, as_stored ? rows : depth, as_stored ? depth : rows, 1, a.data,
         stride, x, std::max<int64_t>(x_stride, 1), 1, y, y_stride);
}

void Blas::multiply(const Matrix& a, const Matrix& b, int64_t depth, const Block& result) const {
  if (blas_is_lost()) return multiply_plainly(a, b, depth, result);
  const auto [c, rows, columns, stride] = result;
  if (rows == 1 && columns == 1) {
    *c = sdot_(depth, a.data, a.column_stride, b.data, b.row_stride);
  } else if (columns == 1) {
    times_vector(a, rows, depth, b.data, b.row_stride, c, stride);
  } else if (rows == 1) {
    times_vector({b.data, b.column_stride, b.row_stride}, columns, depth, a.data, a.column_stride,
                 c, 1);
  } else {
    const Stored left = stored(a, rows, depth), right = stored(b, depth, columns);
    sgemm_(kRowMajor, left.transpose, right.transpose, rows, columns, depth, 1, a.data, left.stride,
           b.data, right.stride, 0, c, stride);
  }
}

}  // namespace mg::cpu
