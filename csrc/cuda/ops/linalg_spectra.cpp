// Singular values and eigenvalues, with their vectors.
#include <algorithm>

#include "cuda/ops/linalg_stacks.h"

namespace mg::cuda {
namespace {

using namespace linalg;

// Of the matrices that cuSOLVER's Jacobi routines for batches take.
constexpr int64_t kLargestJacobi = 32;

// Jacobi's method loses a digit more than the others, so it gets doubles.
DType jacobi_type(DType dtype) { return is_complex(dtype) ? DType::Complex128 : DType::Float64; }

Batched statuses_of(const Job& job) { return {job.outputs.back().start, kInfoBytes}; }

// a = u s v', where `a` has no more columns than rows.
struct Svd {
  void add_jacobi(Planner& planner) const {
    const DType dtype = a.dtype;
    const int m = a.rows, n = a.columns, mode = has_vectors ? kVectors : kNoVectors;
    int length = 0;
    const Workspace work(planner, [&](const Session& s, Workspace& w) {
      solver().gesvdj_batch_size[dtype](s.solver, mode, m, n, 0, m, 0, 0, m, 0, n, &length,
                                        s.svd_settings, std::min(a.count, kLargestBatch));
      w.device_bytes = length * itemsize(dtype);
    });
    add_calls(planner, "gesvdjBatched", a.count, kLargestBatch,
              {a, values, u, v, {work.device}, info},
              [=](const Session& s, const Address* at, int count) {
                solver().gesvdj_batch[dtype](s.solver, mode, m, n, at[0], m, at[1], at[2], m, at[3],
                                             n, at[4], length, at[5], s.svd_settings, count);
              });
  }

  // The polar method is several times as fast as QR iteration, but it perturbs a matrix that is
  // nearly singular, by far more than rounding would. It says so, and QR iteration then starts
  // over.
  void add_polar_or_qr(Planner& planner) const {
    constexpr int64_t kNarrowestPolar = 64;
    const bool tries_polar = a.columns >= kNarrowestPolar;
    const int m = a.rows, n = a.columns, type = data_type(a.dtype), real = data_type(values.dtype);
    const int mode = has_vectors ? kVectors : kNoVectors, is_reduced = u.columns == a.columns;
    const char job = !has_vectors ? 'N' : is_reduced ? 'S' : 'A';
    const Workspace work(planner, [&](const Session& s, Workspace& w) {
      solver().gesvd_size(s.solver, s.parameters, job, job, m, n, type, 0, m, real, 0, type, 0, m,
                          type, 0, n, type, &w.device_bytes, &w.host_bytes);
      if (!tries_polar) return;
      size_t device_bytes = 0, host_bytes = 0;
      solver().gesvdp_size(s.solver, s.parameters, mode, is_reduced, m, n, type, 0, m, real, 0,
                           type, 0, m, type, 0, n, type, &device_bytes, &host_bytes);
      w.need(device_bytes, host_bytes);
    });
    const size_t nbytes = a.matrix_bytes();
    const Batched copy{planner.workspace(tries_polar ? nbytes : 0)};
    add_calls(planner, tries_polar ? "gesvdp" : "gesvd", a.count, 1,
              {a, values, u, v, {work.device}, info, v_is_adjoint, copy},
              [=](const Session& s, const Address* at, int) {
                if (tries_polar) {
                  double perturbation = 0;
                  driver().copy(at[7], at[0], nbytes, s.stream);
                  solver().gesvdp(s.solver, s.parameters, mode, is_reduced, m, n, type, at[7], m,
                                  real, at[1], type, at[2], m, type, at[3], n, type, at[4],
                                  work.device_bytes, work.host.get(), work.host_bytes, at[5],
                                  &perturbation);
                  if (perturbation == 0) return;
                }
                solver().gesvd(s.solver, s.parameters, job, job, m, n, type, at[0], m, real, at[1],
                               type, at[2], m, type, at[3], n, type, at[4], work.device_bytes,
                               work.host.get(), work.host_bytes, at[5]);
                driver().fill(at[6], 1, sizeof(int32_t), s.stream);
              });
  }

  bool has_vectors;
  Stack a, values, u, v;
  Stack v_is_adjoint;  // a flag for each matrix
  Batched info;
};

// These leave the vectors in `a`.
void add_jacobi_eigh(const Job& job, const Stack& a, const Stack& values, int mode) {
  const int n = a.rows;
  int length = 0;
  const Workspace work(job.planner, [&](const Session& s, Workspace& w) {
    solver().syevj_batch_size[a.dtype](s.solver, mode, kLower, n, 0, n, 0, &length, s.eigh_settings,
                                       std::min(a.count, kLargestBatch));
    w.device_bytes = length * itemsize(a.dtype);
  });
  add_calls(job.planner, "syevjBatched", a.count, kLargestBatch,
            {a, values, {work.device}, statuses_of(job)},
            [=](const Session& s, const Address* at, int count) {
              solver().syevj_batch[a.dtype](s.solver, mode, kLower, n, at[0], n, at[1], at[2],
                                            length, at[3], s.eigh_settings, count);
            });
}

void add_divide_and_conquer_eigh(const Job& job, const Stack& a, const Stack& values, int mode) {
  // It asks for half a megabyte a matrix at the least, and several times the size of a large one.
  constexpr int64_t kMostMatrices = 256, kMostBytes = 64 << 20;
  const int64_t at_once =
      std::clamp<int64_t>(kMostBytes / a.matrix_bytes(), 1, std::min(a.count, kMostMatrices));
  const int n = a.rows, type = data_type(a.dtype), real = data_type(values.dtype);
  const Workspace work(job.planner, [&](const Session& s, Workspace& w) {
    for (const int64_t count : {at_once, (a.count - 1) % at_once + 1}) {
      size_t device_bytes = 0, host_bytes = 0;
      solver().syev_batch_size(s.solver, s.parameters, mode, kLower, n, type, 0, n, real, 0, type,
                               &device_bytes, &host_bytes, count);
      w.need(device_bytes, host_bytes);
    }
  });
  add_calls(job.planner, "syevBatched", a.count, at_once,
            {a, values, {work.device}, statuses_of(job)},
            [=](const Session& s, const Address* at, int count) {
              solver().syev_batch(s.solver, s.parameters, mode, kLower, n, type, at[0], n, real,
                                  at[1], type, at[2], work.device_bytes, work.host.get(),
                                  work.host_bytes, at[3], count);
            });
}

}  // namespace

// A call for each matrix takes about a millisecond, in which LAPACK finishes a small one.
bool supports_svd(const Gpu&, const Node&, const std::vector<TensorType>& inputs) {
  constexpr double kLeastWork = 64 * 64 * 64;
  const Stack a = Stack::of_matrices({{}, inputs[0]});
  return a.count == 1 || std::max(a.rows, a.columns) <= kLargestJacobi || a.work() >= kLeastWork;
}

// A wide matrix is factorised through its adjoint, which swaps the two sets of vectors.
void add_svd(const Job& job) {
  Planner& planner = job.planner;
  const Stack given = Stack::of_matrices(job.inputs[0]);
  const auto [n, m] = std::minmax(given.rows, given.columns);
  const bool is_wide = given.rows < given.columns, is_small = m <= kLargestJacobi;
  const std::string& vectors = job.node.attrs.text("vectors");
  const DType dtype = is_small ? jacobi_type(given.dtype) : given.dtype;
  const Svd svd{
      .has_vectors = vectors != "none",
      .a = Stack::make(planner, dtype, given.count, m, n),
      .values = Stack::make(planner, real_type(dtype), given.count, n),
      .u = Stack::make(planner, dtype, given.count, m, is_small || vectors == "full" ? m : n),
      .v = Stack::make(planner, dtype, given.count, n, n),
      .v_is_adjoint = Stack::make(planner, DType::Int32, given.count, 1),
      .info = statuses_of(job)};
  Scaling scaling;
  scaling.normalise(planner, svd.a, given, is_wide ? "adjoint" : "copy");
  const Ref flags = svd.v_is_adjoint.start;
  planner.add_clear(flags, given.count * sizeof(int32_t));
  is_small ? svd.add_jacobi(planner) : svd.add_polar_or_qr(planner);
  scaling.restore(planner, Stack::of_vectors(job.outputs[0]), svd.values);
  if (!svd.has_vectors) return;
  const Stack u = Stack::of_matrices(job.outputs[1]), vh = Stack::of_matrices(job.outputs[2]);
  convert(planner, is_wide ? vh : u, svd.u, is_wide ? "adjoint" : "copy");
  convert(planner, is_wide ? u : vh, svd.v, is_wide ? "right_vectors" : "right_vectors_adjoint",
          flags);
}

void add_eigh(const Job& job) {
  Planner& planner = job.planner;
  const Stack given = Stack::of_matrices(job.inputs[0]);
  const bool is_small = given.rows <= kLargestJacobi, has_vectors = job.node.attrs.flag("vectors");
  const DType dtype = is_small ? jacobi_type(given.dtype) : given.dtype;
  const Stack a = Stack::make(planner, dtype, given.count, given.rows, given.rows);
  const Stack values = Stack::make(planner, real_type(dtype), given.count, given.rows);
  Scaling scaling;
  scaling.normalise(planner, a, given, "hermitian");
  (is_small ? add_jacobi_eigh : add_divide_and_conquer_eigh)(job, a, values,
                                                             has_vectors ? kVectors : kNoVectors);
  scaling.restore(planner, Stack::of_vectors(job.outputs[0]), values);
  if (has_vectors) convert(planner, Stack::of_matrices(job.outputs[1]), a);
}

// cuSOLVER does much of the work on the host itself, and for smaller matrices LAPACK is faster.
bool supports_eig(const Gpu&, const Node&, const std::vector<TensorType>& inputs) {
  constexpr int64_t kLeastOrder = 256;
  return inputs[0].shape.back() >= kLeastOrder;
}

void add_eig(const Job& job) {
  Planner& planner = job.planner;
  const Stack given = Stack::of_matrices(job.inputs[0]);
  const bool has_vectors = job.node.attrs.flag("vectors");
  const int n = given.rows, mode = has_vectors ? kVectors : kNoVectors;
  const Stack a = Stack::make(planner, given.dtype, given.count, n, n);
  const Stack values = Stack::make(planner, complex_type(a.dtype), a.count, n);
  const Stack vectors = Stack::make(planner, a.dtype, a.count, n, has_vectors ? n : 0);
  // Balancing gives weight to elements far below the largest, so these must not vanish needlessly.
  Scaling scaling{.slack = info_of(a.dtype).max_exponent / 4};
  scaling.normalise(planner, a, given, "copy");
  const int type = data_type(a.dtype), complex = data_type(values.dtype);
  const Workspace work(planner, [&](const Session& s, Workspace& w) {
    solver().geev_size(s.solver, s.parameters, kNoVectors, mode, n, type, 0, n, complex, 0, type, 0,
                       n, type, 0, n, type, &w.device_bytes, &w.host_bytes);
  });
  add_calls(planner, "geev", a.count, 1, {a, values, vectors, {work.device}, statuses_of(job)},
            [=](const Session& s, const Address* at, int) {
              solver().geev(s.solver, s.parameters, kNoVectors, mode, n, type, at[0], n, complex,
                            at[1], type, 0, n, type, at[2], n, type, at[3], work.device_bytes,
                            work.host.get(), work.host_bytes, at[4]);
            });
  scaling.restore(planner, Stack::of_vectors(job.outputs[0]), values);
  if (!has_vectors) return;
  convert(planner, Stack::of_matrices(job.outputs[1]), vectors,
          is_complex(a.dtype) ? "copy" : "paired_eigenvectors", values.start);
}

}  // namespace mg::cuda
