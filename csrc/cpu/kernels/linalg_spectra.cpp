// Singular values and eigenvalues, by the routines that NumPy calls, so that the vectors have its
// signs and the eigenvalues its order.
#include "cpu/kernels/linalg.h"

namespace mg::cpu {
namespace {

// About how many multiplications an iteration to convergence takes, over those of a product.
constexpr double kIterations = 8;

template <class T>
std::unique_ptr<Kernel> svd_kernel(const KernelRequest& request) {
  using W = Wide<T>;
  const MatrixBatch a(request.input_type(0));
  const std::string& vectors = request.node.attrs.text("vectors");
  const char job = vectors == "none" ? 'N' : vectors == "full" ? 'A' : 'S';
  const int m = a.rows, n = a.columns, k = a.shorter;
  const int u_columns = job == 'A' ? m : job == 'S' ? k : 0;
  const int vh_rows = job == 'A' ? n : job == 'S' ? k : 0;
  const int64_t u_size = int64_t{m} * u_columns, vh_size = int64_t{vh_rows} * n;

  MatrixKernelBuilder builder(request);
  if (job != 'N') builder.check_order(k);
  const auto copy = builder.array<W>(a.size), u = builder.array<W>(u_size),
             vh = builder.array<W>(vh_size);
  const double real_size =
      job == 'N' ? 7.0 * k : k * std::max(5.0 * k + 7, 2.0 * std::max(m, n) + 2.0 * k + 1);
  const auto values = builder.array<double>(k),
             reals = builder.array<double>(kIsComplex<T> ? real_size : 0);
  const auto integers = builder.array<int>(8.0 * k);
  const auto gesdd = [=, call = routine<T>("dgesdd", "zgesdd")](W* x, double* s, W* left, W* right,
                                                                W* work, int size, double* rwork,
                                                                int* iwork) {
    if constexpr (kIsComplex<T>) {
      return call(job, m, n, x, m, s, left, m, right, std::max(vh_rows, 1), work, size, rwork,
                  iwork);
    } else {
      return call(job, m, n, x, m, s, left, m, right, std::max(vh_rows, 1), work, size, iwork);
    }
  };
  const auto work = builder.workspace<W>([&](W* answer, int size) {
    double real = 0;
    int integer = 0;
    gesdd(answer, &real, answer, answer, answer, size, &real, &integer);
  });

  const Failure failure(request);
  return builder.finish(kIterations * a.size * k, [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), m, n, copy(matrix));
    if (!is_all_finite(copy(matrix), a.size) ||
        gesdd(copy(matrix), values(matrix), u(matrix), vh(matrix), work(matrix), work.size,
              reals(matrix), integers(matrix)) != 0) {
      return failure.report(matrix);
    }
    copy_converted(values(matrix), k, matrix.output<RealOf<T>>(0, k));
    *matrix.output<int32_t>(job == 'N' ? 1 : 3) = 0;
    if (job == 'N') return;
    copy_transposed(u(matrix), u_columns, m, matrix.output<T>(1, u_size));
    copy_transposed(vh(matrix), n, vh_rows, matrix.output<T>(2, vh_size));
  });
}

template <class T>
std::unique_ptr<Kernel> eigh_kernel(const KernelRequest& request) {
  using W = Wide<T>;
  const MatrixBatch a(request.input_type(0));
  const bool has_vectors = request.node.attrs.flag("vectors");
  const int n = a.rows;

  MatrixKernelBuilder builder(request);
  if (has_vectors) builder.check_order(n);
  const auto copy = builder.array<W>(a.size);
  const auto values = builder.array<double>(n);
  const auto reals = builder.array<double>(!kIsComplex<T> ? 0
                                           : has_vectors  ? 1 + 5.0 * n + 2.0 * a.size
                                                          : n);
  const auto integers = builder.array<int>(3 + 5.0 * n);
  const auto heevd = [=, call = routine<T>("dsyevd", "zheevd")](W* x, double* w, W* work, int size,
                                                                double* rwork, int* iwork) {
    const char job = has_vectors ? 'V' : 'N';
    if constexpr (kIsComplex<T>) {
      return call(job, 'L', n, x, n, w, work, size, rwork, reals.size, iwork, integers.size);
    } else {
      return call(job, 'L', n, x, n, w, work, size, iwork, integers.size);
    }
  };
  const auto work = builder.workspace<W>([&](W* answer, int size) {
    double real = 0;
    int integer = 0;
    heevd(answer, &real, answer, size, &real, &integer);
  });

  const Failure failure(request);
  return builder.finish(kIterations * a.size * n, [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), n, n, copy(matrix));
    for (int64_t j = 0; j < n; ++j) {
      if (!is_all_finite(copy(matrix) + j * n + j, n - j)) return failure.report(matrix);
    }
    if (heevd(copy(matrix), values(matrix), work(matrix), work.size, reals(matrix),
              integers(matrix)) != 0) {
      return failure.report(matrix);
    }
    copy_converted(values(matrix), n, matrix.output<RealOf<T>>(0, n));
    if (has_vectors) copy_transposed(copy(matrix), n, n, matrix.output<T>(1, a.size));
    *matrix.output<int32_t>(1 + has_vectors) = 0;
  });
}

// A real matrix's complex vectors come in conjugate pairs, each stored as two real columns.
template <class C>
void unpack_pairs(const double* packed, const double* imaginary_values, int64_t n, C* vectors) {
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      const bool is_pair = imaginary_values[j] != 0 && j + 1 < n;
      const Complex element(packed[j * n + i], is_pair ? packed[(j + 1) * n + i] : 0);
      vectors[i * n + j] = C(element);
      if (is_pair) vectors[i * n + ++j] = C(std::conj(element));
    }
  }
}

template <class T>
std::unique_ptr<Kernel> eig_kernel(const KernelRequest& request) {
  using W = Wide<T>;
  using C = std::complex<RealOf<T>>;
  const MatrixBatch a(request.input_type(0));
  const bool has_vectors = request.node.attrs.flag("vectors");
  const int n = a.rows;

  MatrixKernelBuilder builder(request);
  const auto copy = builder.array<W>(a.size), values = builder.array<W>(n);
  const auto vectors = builder.array<W>(has_vectors ? a.size : 0);
  // The complex routine's workspace, or the real one's imaginary parts.
  const auto reals = builder.array<double>(2.0 * n);
  const auto geev = [=, call = routine<T>("dgeev", "zgeev")](W* x, W* w, double* real, W* right,
                                                             W* work, int size) {
    const char job = has_vectors ? 'V' : 'N';
    if constexpr (kIsComplex<T>) {
      return call('N', job, n, x, n, w, right, 1, right, n, work, size, real);
    } else {
      return call('N', job, n, x, n, w, real, right, 1, right, n, work, size);
    }
  };
  const auto work = builder.workspace<W>([&](W* answer, int size) {
    double real = 0;
    geev(answer, answer, &real, answer, answer, size);
  });

  const Failure failure(request);
  return builder.finish(kIterations * a.size * n, [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), n, n, copy(matrix));
    if (!is_all_finite(copy(matrix), a.size) ||
        geev(copy(matrix), values(matrix), reals(matrix), vectors(matrix), work(matrix),
             work.size) != 0) {
      return failure.report(matrix);
    }
    C* const w = matrix.output<C>(0, n);
    if constexpr (kIsComplex<T>) {
      copy_converted(values(matrix), n, w);
      if (has_vectors) copy_transposed(vectors(matrix), n, n, matrix.output<C>(1, a.size));
    } else {
      for (int j = 0; j < n; ++j) w[j] = C(Complex(values(matrix)[j], reals(matrix)[j]));
      if (has_vectors) unpack_pairs(vectors(matrix), reals(matrix), n, matrix.output<C>(1, a.size));
    }
    *matrix.output<int32_t>(1 + has_vectors) = 0;
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare_svd(const KernelRequest& request) {
  return with_matrix_type(request, [&]<class T>(T) { return svd_kernel<T>(request); });
}

std::unique_ptr<Kernel> prepare_eigh(const KernelRequest& request) {
  return with_matrix_type(request, [&]<class T>(T) { return eigh_kernel<T>(request); });
}

std::unique_ptr<Kernel> prepare_eig(const KernelRequest& request) {
  return with_matrix_type(request, [&]<class T>(T) { return eig_kernel<T>(request); });
}

}  // namespace mg::cpu
