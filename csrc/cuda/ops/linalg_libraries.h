// The parts of cuBLAS and cuSOLVER that factorisations use. Their matrices are in column order.
#pragma once

#include <mutex>

#include "cuda/data_type.h"
#include "cuda/planner.h"

namespace mg::cuda::linalg {

using BlasHandle = struct BlasContext*;
using SolverHandle = struct SolverContext*;
using Parameters = struct SolverParameters*;
using SvdSettings = struct JacobiSvdSettings*;
using EighSettings = struct JacobiEighSettings*;

constexpr int kLower = 0;              // CUBLAS_FILL_MODE_LOWER
constexpr int kUpper = 1;              // CUBLAS_FILL_MODE_UPPER
constexpr int kAsItIs = 0;             // CUBLAS_OP_N
constexpr int kTransposed = 1;         // CUBLAS_OP_T
constexpr int kLeft = 0;               // CUBLAS_SIDE_LEFT
constexpr int kAnyDiagonal = 0;        // CUBLAS_DIAG_NON_UNIT
constexpr int kUnitDiagonal = 1;       // CUBLAS_DIAG_UNIT
constexpr int kNoVectors = 0;          // CUSOLVER_EIG_MODE_NOVECTOR
constexpr int kVectors = 1;            // CUSOLVER_EIG_MODE_VECTOR
constexpr int kBlasHasNoMemory = 3;    // CUBLAS_STATUS_ALLOC_FAILED
constexpr int kSolverHasNoMemory = 2;  // CUSOLVER_STATUS_ALLOC_FAILED

// A routine's versions for float32, float64, complex64 and complex128.
template <class... Arguments>
struct ByType {
  ByType(const Library& library, const char* s, const char* d, const char* c, const char* z)
      : versions{{library, s}, {library, d}, {library, c}, {library, z}} {}

  const Entry<Arguments...>& operator[](DType dtype) const {
    return versions[2 * is_complex(dtype) + is_double(dtype)];
  }

  Entry<Arguments...> versions[4];
};

void raise_blas_error(const char* function, int status);
void raise_solver_error(const char* function, int status);

// The members have LAPACK's names. A batch of matrices is a list of their addresses.
struct Blas {
  Library library{"libcublas.so.13", kToolkitFolder, raise_blas_error};

  Entry<BlasHandle*> create{library, "cublasCreate_v2"};
  Entry<BlasHandle, StreamHandle> set_stream{library, "cublasSetStream_v2"};

  ByType<BlasHandle, int, int, int, int, int, int, const Scalar*, Address, int, Address, int> trsm{
      library, "cublasStrsm_v2", "cublasDtrsm_v2", "cublasCtrsm_v2", "cublasZtrsm_v2"};
  ByType<BlasHandle, int, int, int, int, int, int, const Scalar*, Address, int, Address, int, int>
      trsm_batch{library, "cublasStrsmBatched", "cublasDtrsmBatched", "cublasCtrsmBatched",
                 "cublasZtrsmBatched"};
  ByType<BlasHandle, int, Address, int, Address, Address, int> getrf_batch{
      library, "cublasSgetrfBatched", "cublasDgetrfBatched", "cublasCgetrfBatched",
      "cublasZgetrfBatched"};
  ByType<BlasHandle, int, int, int, Address, int, Address, Address, int, int*, int> getrs_batch{
      library, "cublasSgetrsBatched", "cublasDgetrsBatched", "cublasCgetrsBatched",
      "cublasZgetrsBatched"};
  ByType<BlasHandle, int, int, Address, int, Address, int*, int> geqrf_batch{
      library, "cublasSgeqrfBatched", "cublasDgeqrfBatched", "cublasCgeqrfBatched",
      "cublasZgeqrfBatched"};
};

struct Solver {
  // A routine that takes its types as arguments, and the one that says how many bytes of the
  // device's and the host's memory it needs.
  template <class... Arguments>
  using Routine =
      Entry<SolverHandle, Parameters, Arguments..., Address, size_t, void*, size_t, Address>;
  template <class... Arguments>
  using Sizer = Entry<SolverHandle, Parameters, Arguments..., size_t*, size_t*>;

  Library library{"libcusolver.so.12", kToolkitFolder, raise_solver_error};

  Entry<SolverHandle*> create{library, "cusolverDnCreate"};
  Entry<SolverHandle, StreamHandle> set_stream{library, "cusolverDnSetStream"};
  Entry<Parameters*> create_parameters{library, "cusolverDnCreateParams"};
  Entry<SvdSettings*> create_svd_settings{library, "cusolverDnCreateGesvdjInfo"};
  Entry<EighSettings*> create_eigh_settings{library, "cusolverDnCreateSyevjInfo"};

  Sizer<int64_t, int64_t, int, Address, int64_t, int> getrf_size{library,
                                                                 "cusolverDnXgetrf_bufferSize"};
  Routine<int64_t, int64_t, int, Address, int64_t, Address, int> getrf{library, "cusolverDnXgetrf"};
  Entry<SolverHandle, Parameters, int, int64_t, int64_t, int, Address, int64_t, Address, int,
        Address, int64_t, Address>
      getrs{library, "cusolverDnXgetrs"};

  Sizer<int, int64_t, int, Address, int64_t, int> potrf_size{library,
                                                             "cusolverDnXpotrf_bufferSize"};
  Routine<int, int64_t, int, Address, int64_t, int> potrf{library, "cusolverDnXpotrf"};
  ByType<SolverHandle, int, int, Address, int, Address, int> potrf_batch{
      library, "cusolverDnSpotrfBatched", "cusolverDnDpotrfBatched", "cusolverDnCpotrfBatched",
      "cusolverDnZpotrfBatched"};

  Sizer<int64_t, int64_t, int, Address, int64_t, int, Address, int> geqrf_size{
      library, "cusolverDnXgeqrf_bufferSize"};
  Routine<int64_t, int64_t, int, Address, int64_t, int, Address, int> geqrf{library,
                                                                            "cusolverDnXgeqrf"};
  ByType<SolverHandle, int, int, int, Address, int, Address, int*> orgqr_size{
      library, "cusolverDnSorgqr_bufferSize", "cusolverDnDorgqr_bufferSize",
      "cusolverDnCungqr_bufferSize", "cusolverDnZungqr_bufferSize"};
  ByType<SolverHandle, int, int, int, Address, int, Address, Address, int, Address> orgqr{
      library, "cusolverDnSorgqr", "cusolverDnDorgqr", "cusolverDnCungqr", "cusolverDnZungqr"};

  Sizer<char, char, int64_t, int64_t, int, Address, int64_t, int, Address, int, Address, int64_t,
        int, Address, int64_t, int>
      gesvd_size{library, "cusolverDnXgesvd_bufferSize"};
  Routine<char, char, int64_t, int64_t, int, Address, int64_t, int, Address, int, Address, int64_t,
          int, Address, int64_t, int>
      gesvd{library, "cusolverDnXgesvd"};
  Sizer<int, int, int64_t, int64_t, int, Address, int64_t, int, Address, int, Address, int64_t, int,
        Address, int64_t, int>
      gesvdp_size{library, "cusolverDnXgesvdp_bufferSize"};
  Entry<SolverHandle, Parameters, int, int, int64_t, int64_t, int, Address, int64_t, int, Address,
        int, Address, int64_t, int, Address, int64_t, int, Address, size_t, void*, size_t, Address,
        double*>
      gesvdp{library, "cusolverDnXgesvdp"};
  ByType<SolverHandle, int, int, int, Address, int, Address, Address, int, Address, int, int*,
         SvdSettings, int>
      gesvdj_batch_size{
          library, "cusolverDnSgesvdjBatched_bufferSize", "cusolverDnDgesvdjBatched_bufferSize",
          "cusolverDnCgesvdjBatched_bufferSize", "cusolverDnZgesvdjBatched_bufferSize"};
  ByType<SolverHandle, int, int, int, Address, int, Address, Address, int, Address, int, Address,
         int, Address, SvdSettings, int>
      gesvdj_batch{library, "cusolverDnSgesvdjBatched", "cusolverDnDgesvdjBatched",
                   "cusolverDnCgesvdjBatched", "cusolverDnZgesvdjBatched"};

  Entry<SolverHandle, Parameters, int, int, int64_t, int, Address, int64_t, int, Address, int,
        size_t*, size_t*, int64_t>
      syev_batch_size{library, "cusolverDnXsyevBatched_bufferSize"};
  Entry<SolverHandle, Parameters, int, int, int64_t, int, Address, int64_t, int, Address, int,
        Address, size_t, void*, size_t, Address, int64_t>
      syev_batch{library, "cusolverDnXsyevBatched"};
  ByType<SolverHandle, int, int, int, Address, int, Address, int*, EighSettings, int>
      syevj_batch_size{library, "cusolverDnSsyevjBatched_bufferSize",
                       "cusolverDnDsyevjBatched_bufferSize", "cusolverDnCheevjBatched_bufferSize",
                       "cusolverDnZheevjBatched_bufferSize"};
  ByType<SolverHandle, int, int, int, Address, int, Address, Address, int, Address, EighSettings,
         int>
      syevj_batch{library, "cusolverDnSsyevjBatched", "cusolverDnDsyevjBatched",
                  "cusolverDnCheevjBatched", "cusolverDnZheevjBatched"};

  Sizer<int, int, int64_t, int, Address, int64_t, int, Address, int, Address, int64_t, int, Address,
        int64_t, int>
      geev_size{library, "cusolverDnXgeev_bufferSize"};
  Routine<int, int, int64_t, int, Address, int64_t, int, Address, int, Address, int64_t, int,
          Address, int64_t, int>
      geev{library, "cusolverDnXgeev"};
};

const Blas& blas();
const Solver& solver();

// One GPU's handles, which one thread may use at a time. Never destroyed.
struct Session {
  std::mutex mutex;
  BlasHandle blas = nullptr;
  SolverHandle solver = nullptr;
  Parameters parameters = nullptr;
  SvdSettings svd_settings = nullptr;
  EighSettings eigh_settings = nullptr;
  StreamHandle stream = nullptr;  // of the latest call
  EventHandle latest_call = nullptr;
};

// What a routine needs besides its operands.
struct Workspace {
  // `ask` sets the sizes.
  Workspace(Planner& planner, const std::function<void(const Session&, Workspace&)>& ask);

  // Raises the sizes to these, for another call that shares it.
  void need(size_t on_device, size_t on_host);

  size_t device_bytes = 0, host_bytes = 0;
  Ref device;
  std::shared_ptr<std::byte[]> host;
};

// An argument with a part for each matrix of a batch, or one for them all.
struct Batched {
  Ref start;
  int64_t stride = 0;  // in bytes
};

// Of the status that a routine leaves for each matrix, which is 0 on success.
constexpr int64_t kInfoBytes = sizeof(int32_t);

// The most matrices that a routine for batches gets at once: some give each a row of a grid.
constexpr int64_t kLargestBatch = 65535;

// Has `call` take the `count` matrices in turn, up to `at_once` at a time. It gets the addresses of
// the first one's parts.
void add_calls(Planner& planner, std::string_view routine, int64_t count, int64_t at_once,
               std::vector<Batched> arguments,
               std::function<void(const Session&, const Address* at, int matrices)> call);

}  // namespace mg::cuda::linalg
