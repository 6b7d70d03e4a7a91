// QR factors and least squares.
#include "cpu/kernels/linalg.h"

namespace mg::cpu {
namespace {

template <class T>
std::unique_ptr<Kernel> householder_qr_kernel(const KernelRequest& request) {
  using W = Wide<T>;
  const MatrixBatch a(request.input_type(0));
  const int m = a.rows, n = a.columns, k = a.shorter;
  MatrixKernelBuilder builder(request);
  const Routine geqrf = routine<T>("dgeqrf", "zgeqrf");
  const auto packed = builder.array<W>(a.size), tau = builder.array<W>(k);
  const auto work = builder.workspace<W>(
      [&](W* answer, int size) { geqrf(m, n, answer, m, answer, answer, size); });
  return builder.finish(2.0 * a.size * k, [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), m, n, packed(matrix));
    geqrf(m, n, packed(matrix), m, tau(matrix), work(matrix), work.size);
    copy_transposed(packed(matrix), n, m, matrix.output<T>(0, a.size));
    copy_converted(tau(matrix), k, matrix.output<T>(1, k));
  });
}

template <class T>
std::unique_ptr<Kernel> householder_product_kernel(const KernelRequest& request) {
  using W = Wide<T>;
  const MatrixBatch a(request.input_type(0)), q(request.node.outputs[0]);
  const int m = a.rows, k = a.shorter;
  MatrixKernelBuilder builder(request);
  const Routine ungqr = routine<T>("dorgqr", "zungqr");
  const auto product = builder.array<W>(q.size), tau = builder.array<W>(k);
  const auto work = builder.workspace<W>(
      [&](W* answer, int size) { ungqr(m, q.columns, k, answer, m, answer, answer, size); });
  return builder.finish(2.0 * q.size * k, [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), m, k, product(matrix), a.columns, m);
    copy_converted(matrix.input<T>(1, k), k, tau(matrix));
    ungqr(m, q.columns, k, product(matrix), m, tau(matrix), work(matrix), work.size);
    copy_transposed(product(matrix), q.columns, m, matrix.output<T>(0, q.size));
  });
}

template <class T>
std::unique_ptr<Kernel> lstsq_kernel(const KernelRequest& request) {
  using W = Wide<T>;
  const MatrixBatch a(request.input_type(0)), b(request.input_type(1));
  const DType cutoff_type = request.input_type(2).dtype;
  const int m = a.rows, n = a.columns, longer = std::max(m, n);
  const auto gelsd = [=, call = routine<T>("dgelsd", "zgelsd")](
                         W* left, W* right, double* s, double cutoff, int* rank, W* work, int size,
                         double* rwork, int* iwork) {
    if constexpr (kIsComplex<T>) {
      return call(m, n, b.columns, left, m, right, longer, s, cutoff, rank, work, size, rwork,
                  iwork);
    } else {
      return call(m, n, b.columns, left, m, right, longer, s, cutoff, rank, work, size, iwork);
    }
  };

  MatrixKernelBuilder builder(request);
  if (m < n) builder.check_order(m);
  const auto copy = builder.array<W>(a.size), sides = builder.array<W>(1.0 * longer * b.columns);
  const auto values = builder.array<double>(a.shorter);
  const auto is_spoilt = builder.array<bool>(b.columns);
  double real_count = 0;
  int integer_count = 0;
  const auto work = builder.workspace<W>([&](W* answer, int size) {
    double value = 0;
    int rank = 0;
    gelsd(answer, answer, &value, 0, &rank, answer, size, &real_count, &integer_count);
  });
  const auto reals = builder.array<double>(real_count);
  const auto integers = builder.array<int>(integer_count);

  const Failure failure(request);
  return builder.finish(a.size * (4.0 * a.shorter + b.columns), [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), m, n, copy(matrix));
    if (!is_all_finite(copy(matrix), a.size)) return failure.report(matrix);
    if (m < n) std::fill_n(sides(matrix), sides.size, W(0));
    copy_transposed(matrix.input<T>(1, b.size), m, b.columns, sides(matrix), b.columns, longer);
    const auto side = [&](int64_t j) { return sides(matrix) + j * longer; };
    // LAPACK scales all the sides alike, so one that is not finite would spoil the others.
    for (int j = 0; j < b.columns; ++j) {
      is_spoilt(matrix)[j] = !is_all_finite(side(j), m);
      if (is_spoilt(matrix)[j]) std::fill_n(side(j), m, W(0));
    }
    const double cutoff = element_value(matrix.inputs[2], cutoff_type);
    *matrix.output<int32_t>(2) =
        gelsd(copy(matrix), sides(matrix), values(matrix), cutoff > 0 ? cutoff : 0,
              matrix.output<int32_t>(1), work(matrix), work.size, reals(matrix), integers(matrix));
    for (int j = 0; j < b.columns; ++j) {
      if (is_spoilt(matrix)[j]) std::fill_n(side(j), n, W(NAN));
    }
    T* const x = matrix.output<T>(0, int64_t{n} * b.columns);
    copy_transposed(sides(matrix), b.columns, n, x, longer, b.columns);
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare_householder_qr(const KernelRequest& request) {
  return with_matrix_type(request, [&]<class T>(T) { return householder_qr_kernel<T>(request); });
}

std::unique_ptr<Kernel> prepare_householder_product(const KernelRequest& request) {
  return with_matrix_type(request,
                          [&]<class T>(T) { return householder_product_kernel<T>(request); });
}

std::unique_ptr<Kernel> prepare_lstsq(const KernelRequest& request) {
  return with_matrix_type(request, [&]<class T>(T) { return lstsq_kernel<T>(request); });
}

}  // namespace mg::cpu
