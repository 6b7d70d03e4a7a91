#include "cpu/kernels/linalg_lapack.h"

#include <atomic>

#include "cpu/dense/blas.h"
#include "cpu/pool.h"
#include "graph/error.h"

namespace mg::cpu {
namespace {

std::atomic<int> threaded_sessions = 0;

void set_openblas_threads(int count) {
  static void* const function = blas_symbol("openblas_set_num_threads");
  reinterpret_cast<void (*)(int)>(function)(count);
}

}  // namespace

// Accelerate's plain names are LAPACK 3.2, whose SVD is reported to give wrong results. NumPy and
// SciPy use the newer routines, which macOS has had since 13.3.
Routine::Routine(std::string_view name)
    : function_(blas_symbol(text(name, kBlasIsAccelerate ? "$NEWLAPACK" : "_"))) {}

LapackSession::LapackSession(bool shares_work) : has_threads_(shares_work && !kBlasIsAccelerate) {
  if (blas_is_lost()) {
    fail(ErrorKind::Device,
         "Apple's LAPACK cannot be used in a forked process; use the 'spawn' start method of "
         "multiprocessing");
  }
  if (!has_threads_) return;
  ++threaded_sessions;
  set_openblas_threads(thread_count());
}

LapackSession::~LapackSession() {
  if (has_threads_ && --threaded_sessions == 0) set_openblas_threads(1);
}

}  // namespace mg::cpu
