// Linear systems, determinants, and Cholesky and QR factors.
#include "cuda/ops/linalg_stacks.h"

namespace mg::cuda {
namespace {

using namespace linalg;

// The LU factors of the job's first input, with row pivoting.
struct Lu {
  Lu(const Job& job, Ref info_start)
      : factors(in_column_order(job.planner, Stack::of_matrices(job.inputs[0]))),
        is_batch(suits_batches(factors)),
        pivots(Stack::make(job.planner, is_batch ? DType::Int32 : DType::Int64, factors.count,
                           factors.rows)),
        info{info_start, kInfoBytes} {
    factorise(job.planner);
    const int64_t parts = factors.matrix_bytes() / itemsize(real_type(factors.dtype));
    job.planner.add_kernel(source_for(factors.dtype), "spread_nan",
                           Grid::covering(factors.count * parts),
                           {factors.start, info.start, job.inputs[0].start, Ref::number(parts),
                            Ref::number(factors.count)});
  }

  void factorise(Planner& planner) {
    const DType dtype = factors.dtype;
    const int n = factors.rows, type = data_type(dtype);
    if (is_batch) {
      addresses = addresses_of(planner, factors);
      add_calls(planner, "getrfBatched", factors.count, kLargestBatch, {addresses, pivots, info},
                [=](const Session& s, const Address* at, int count) {
                  blas().getrf_batch[dtype](s.blas, n, at[0], n, at[1], at[2], count);
                });
      return;
    }
    const Workspace work(planner, [&](const Session& s, Workspace& w) {
      solver().getrf_size(s.solver, s.parameters, n, n, type, 0, n, type, &w.device_bytes,
                          &w.host_bytes);
    });
    add_calls(planner, "getrf", factors.count, 1, {factors, pivots, info, {work.device}},
              [=](const Session& s, const Address* at, int) {
                solver().getrf(s.solver, s.parameters, n, n, type, at[0], n, at[1], type, at[3],
                               work.device_bytes, work.host.get(), work.host_bytes, at[2]);
              });
  }

  // `x` has the right-hand sides in column order, and is overwritten.
  void solve(Planner& planner, const Stack& x, const Operand& result) const {
    const DType dtype = x.dtype;
    const int n = x.rows, sides = x.columns, type = data_type(dtype);
    if (is_batch) {
      add_calls(planner, "getrsBatched", x.count, kLargestBatch,
                {addresses, pivots, addresses_of(planner, x)},
                [=](const Session& s, const Address* at, int count) {
                  int unread_info = 0;
                  blas().getrs_batch[dtype](s.blas, kAsItIs, n, sides, at[0], n, at[1], at[2], n,
                                            &unread_info, count);
                });
    } else {
      const Batched unread_info{planner.workspace(kInfoBytes)};
      add_calls(planner, "getrs", x.count, 1, {factors, pivots, x, unread_info},
                [=](const Session& s, const Address* at, int) {
                  solver().getrs(s.solver, s.parameters, kAsItIs, n, sides, type, at[0], n, at[1],
                                 type, at[2], n, at[3]);
                });
    }
    convert(planner, Stack::of_matrices(result), x, "unless_failed", info.start);
  }

  const Stack factors;
  const bool is_batch;
  const Stack pivots;
  const Batched info;
  Batched addresses;
};

Ref private_info(const Job& job) {
  return job.planner.workspace(Stack::of_matrices(job.inputs[0]).count * kInfoBytes);
}

void add_determinant(const Job& job, const char* entry) {
  const Lu lu(job, private_info(job));
  const int64_t lanes = lu.factors.rows >= 32 ? 32 : 1;
  Source source = source_for(lu.factors.dtype).number("kLanes", lanes);
  source.type("T", lu.factors.dtype).type("Pivot", lu.pivots.dtype);
  source.number("kCount", lu.factors.count).number("kOrder", lu.factors.rows);
  std::vector<Ref> arguments = {lu.factors.start, lu.pivots.start, lu.info.start};
  for (const Operand& output : job.outputs) arguments.push_back(output.start);
  job.planner.add_kernel(source.include("reduction").include("linalg_determinant"), entry,
                         Grid::covering(lu.factors.count * lanes), std::move(arguments));
}

}  // namespace

void add_solve(const Job& job) {
  const Lu lu(job, job.outputs[1].start);
  lu.solve(job.planner, in_column_order(job.planner, Stack::of_matrices(job.inputs[1])),
           job.outputs[0]);
}

void add_inverse(const Job& job) {
  const Lu lu(job, private_info(job));
  lu.solve(job.planner, in_column_order(job.planner, lu.factors, "identity"), job.outputs[0]);
}

void add_det(const Job& job) { add_determinant(job, "det"); }
void add_slogdet(const Job& job) { add_determinant(job, "slogdet"); }

// cuBLAS reads a matrix in C order as its transpose.
void add_triangular_solve(const Job& job) {
  Planner& planner = job.planner;
  const Stack a = Stack::of_matrices(job.inputs[0]);
  const Stack x = in_column_order(planner, Stack::of_matrices(job.inputs[1]));
  const int n = x.rows, sides = x.columns;
  const int triangle = job.node.attrs.flag("lower") ? kUpper : kLower;
  const int diagonal = job.node.attrs.flag("unit_diagonal") ? kUnitDiagonal : kAnyDiagonal;
  const Scalar one(1, a.dtype);
  if (suits_batches(a)) {
    add_calls(planner, "trsmBatched", a.count, kLargestBatch,
              {addresses_of(planner, a), addresses_of(planner, x)},
              [=](const Session& s, const Address* at, int count) {
                blas().trsm_batch[a.dtype](s.blas, kLeft, triangle, kTransposed, diagonal, n, sides,
                                           &one, at[0], n, at[1], n, count);
              });
  } else {
    add_calls(planner, "trsm", a.count, 1, {a, x}, [=](const Session& s, const Address* at, int) {
      blas().trsm[a.dtype](s.blas, kLeft, triangle, kTransposed, diagonal, n, sides, &one, at[0], n,
                           at[1], n);
    });
  }
  convert(planner, Stack::of_matrices(job.outputs[0]), x);
}

void add_cholesky(const Job& job) {
  Planner& planner = job.planner;
  const Stack a = in_column_order(planner, Stack::of_matrices(job.inputs[0]), "hermitian");
  const Batched info{job.outputs[1].start, kInfoBytes};
  const int n = a.rows, type = data_type(a.dtype);
  if (suits_batches(a)) {
    add_calls(planner, "potrfBatched", a.count, kLargestBatch, {addresses_of(planner, a), info},
              [=](const Session& s, const Address* at, int count) {
                solver().potrf_batch[a.dtype](s.solver, kLower, n, at[0], n, at[1], count);
              });
  } else {
    const Workspace work(planner, [&](const Session& s, Workspace& w) {
      solver().potrf_size(s.solver, s.parameters, kLower, n, type, 0, n, type, &w.device_bytes,
                          &w.host_bytes);
    });
    add_calls(planner, "potrf", a.count, 1, {a, info, {work.device}},
              [=](const Session& s, const Address* at, int) {
                solver().potrf(s.solver, s.parameters, kLower, n, type, at[0], n, type, at[2],
                               work.device_bytes, work.host.get(), work.host_bytes, at[1]);
              });
  }
  convert(planner, Stack::of_matrices(job.outputs[0]), a, "lower_unless_failed", info.start);
}

// Scaling a column scales that column of R, and leaves the reflectors as they are.
void add_householder_qr(const Job& job) {
  Planner& planner = job.planner;
  const Stack given = Stack::of_matrices(job.inputs[0]), tau = Stack::of_vectors(job.outputs[1]);
  const Stack a = Stack::make(planner, given.dtype, given.count, given.rows, given.columns);
  Scaling scaling{.by_column = true, .drops_infinite = false};
  scaling.normalise(planner, a, given, "copy");
  const int m = a.rows, n = a.columns, type = data_type(a.dtype);
  if (suits_batches(a)) {
    add_calls(planner, "geqrfBatched", a.count, kLargestBatch,
              {addresses_of(planner, a), addresses_of(planner, tau)},
              [=](const Session& s, const Address* at, int count) {
                int unread_info = 0;
                blas().geqrf_batch[a.dtype](s.blas, m, n, at[0], m, at[1], &unread_info, count);
              });
  } else {
    const Workspace work(planner, [&](const Session& s, Workspace& w) {
      solver().geqrf_size(s.solver, s.parameters, m, n, type, 0, m, type, 0, type, &w.device_bytes,
                          &w.host_bytes);
    });
    const Batched unread_info{planner.workspace(kInfoBytes)};
    add_calls(planner, "geqrf", a.count, 1, {a, tau, unread_info, {work.device}},
              [=](const Session& s, const Address* at, int) {
                solver().geqrf(s.solver, s.parameters, m, n, type, at[0], m, type, at[1], type,
                               at[3], work.device_bytes, work.host.get(), work.host_bytes, at[2]);
              });
  }
  scaling.restore(planner, Stack::of_matrices(job.outputs[0]), a, "upper_rescaled");
}

void add_householder_product(const Job& job) {
  constexpr int64_t kStepsPerCall =
      256;  // that a thread of our own makes while cuSOLVER makes one Q
  Planner& planner = job.planner;
  const Stack packed = Stack::of_matrices(job.inputs[0]), tau = Stack::of_vectors(job.inputs[1]);
  const Stack result = Stack::of_matrices(job.outputs[0]);
  const DType dtype = result.dtype;
  const int m = result.rows, n = result.columns, k = tau.rows;
  if (result.rows * k <= result.count * kStepsPerCall) {
    Source source = source_for(dtype);
    source.type("T", dtype).number("kCount", result.count).number("kRows", m).number("kColumns", n);
    source.number("kReflectors", k).number("kPackedColumns", packed.columns);
    return planner.add_kernel(source.include("linalg_reflect"), "reflect",
                              Grid::covering(result.count * n),
                              {result.start, packed.start, tau.start});
  }
  const Stack q = Stack::make(planner, dtype, result.count, m, n);
  convert(planner, q, packed, "padded");
  int length = 0;
  const Workspace work(planner, [&](const Session& s, Workspace& w) {
    solver().orgqr_size[dtype](s.solver, m, n, k, 0, m, 0, &length);
    w.device_bytes = length * itemsize(dtype);
  });
  const Batched unread_info{planner.workspace(kInfoBytes)};
  add_calls(planner, "orgqr", q.count, 1, {q, tau, {work.device}, unread_info},
            [=](const Session& s, const Address* at, int) {
              solver().orgqr[dtype](s.solver, m, n, k, at[0], m, at[1], at[2], length, at[3]);
            });
  convert(planner, result, q);
}

}  // namespace mg::cuda
