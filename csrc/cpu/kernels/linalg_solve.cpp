// Linear systems, inverses, determinants and Cholesky factors.
#include "cpu/kernels/linalg.h"

namespace mg::cpu {
namespace {

// Up to this order, a call into the library costs more than plain loops do.
constexpr int kSmallOrder = 8;

double magnitude(double value) { return std::abs(value); }
double magnitude(Complex value) { return std::abs(value.real()) + std::abs(value.imag()); }
double conjugate(double value) { return value; }
Complex conjugate(Complex value) { return std::conj(value); }

// Returns visit(T{}, order). The order is a constant where the compiler gains most from knowing it.
template <class Visit>
std::unique_ptr<Kernel> with_type_and_order(const KernelRequest& request, Visit visit) {
  const int order = MatrixBatch(request.input_type(0)).rows;
  return with_matrix_type(request, [&]<class T>(T zero) {
    if constexpr (!kIsComplex<T>) {
      if (order == 2) return visit(zero, std::integral_constant<int, 2>());
      if (order == 3) return visit(zero, std::integral_constant<int, 3>());
      if (order == 4) return visit(zero, std::integral_constant<int, 4>());
    }
    return visit(zero, order);
  });
}

// LU factorisation with row pivoting, of matrices stored by columns. Pivots count from 1.
template <class W>
class Lu {
 public:
  // False if a pivot is zero.
  bool factorise(auto n, W* a, int* pivots) const {
    if (n > kSmallOrder) return getrf_(int{n}, int{n}, a, int{n}, pivots) == 0;
    for (int k = 0; k < n; ++k) {
      W* const column = a + k * n;
      int best = k;
      for (int i = k + 1; i < n; ++i) {
        // A NaN is chosen, so that it is not mistaken for a zero pivot.
        const double size = magnitude(column[i]);
        best = size > magnitude(column[best]) || std::isnan(size) ? i : best;
      }
      pivots[k] = best + 1;
      for (int j = 0; j < n; ++j) std::swap(a[j * n + k], a[j * n + best]);
      if (column[k] == W(0)) return false;
      for (int i = k + 1; i < n; ++i) column[i] /= column[k];
      for (int j = k + 1; j < n; ++j) {
        for (int i = k + 1; i < n; ++i) a[j * n + i] -= column[i] * a[j * n + k];
      }
    }
    return true;
  }

  void solve(auto n, const W* a, const int* pivots, W* sides, int count) const {
    if (n > kSmallOrder) {
      getrs_('N', int{n}, count, a, int{n}, pivots, sides, int{n});
      return;
    }
    for (W* x = sides; x < sides + int64_t{count} * n; x += n) {
      for (int k = 0; k < n; ++k) std::swap(x[k], x[pivots[k] - 1]);
      for (int k = 0; k < n; ++k) {
        for (int i = k + 1; i < n; ++i) x[i] -= a[k * n + i] * x[k];
      }
      for (int k = n - 1; k >= 0; --k) {
        x[k] /= a[k * n + k];
        for (int i = 0; i < k; ++i) x[i] -= a[k * n + i] * x[k];
      }
    }
  }

 private:
  Routine getrf_ = routine<W>("dgetrf", "zgetrf"), getrs_ = routine<W>("dgetrs", "zgetrs");
};

// `solve`, or `inverse`, which solves for the identity.
template <class T>
std::unique_ptr<Kernel> solve_kernel(const KernelRequest& request, auto n) {
  using W = Wide<T>;
  const MatrixBatch a(request.input_type(0)), x(request.node.outputs[0]);
  const bool inverts = request.node.is("inverse");
  MatrixKernelBuilder builder(request);
  const auto factors = builder.array<W>(a.size), sides = builder.array<W>(x.size);
  const auto pivots = builder.array<int>(n);
  const Lu<W> lu;
  const Failure failure(request);
  return builder.finish(a.size * (n / 3.0 + x.columns), [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), n, n, factors(matrix));
    if (!lu.factorise(n, factors(matrix), pivots(matrix))) return failure.report(matrix);
    if (inverts) {
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < n; ++i) sides(matrix)[j * n + i] = i == j;
      }
    } else {
      copy_transposed(matrix.input<T>(1, x.size), n, x.columns, sides(matrix));
      *matrix.output<int32_t>(1) = 0;
    }
    lu.solve(n, factors(matrix), pivots(matrix), sides(matrix), x.columns);
    copy_transposed(sides(matrix), x.columns, n, matrix.output<T>(0, x.size));
  });
}

double times_power_of_two(double value, int exponent) { return std::scalbn(value, exponent); }
Complex times_power_of_two(Complex value, int exponent) {
  return {std::scalbn(value.real(), exponent), std::scalbn(value.imag(), exponent)};
}

// A product as fraction * 2^exponent, which neither overflows nor underflows.
template <class W>
struct ScaledProduct {
  W fraction = 1;
  int exponent = 0;

  void multiply(W factor) { fraction = moderated(fraction * moderated(factor)); }
  W value() const { return exponent == 0 ? fraction : times_power_of_two(fraction, exponent); }

  W moderated(W number) {
    const double size = std::max(std::abs(std::real(number)), std::abs(std::imag(number)));
    if ((size > 1e-100 && size < 1e100) || size == 0 || !std::isfinite(size)) return number;
    exponent += std::ilogb(size);
    return times_power_of_two(number, -std::ilogb(size));
  }
};

template <class T>
std::unique_ptr<Kernel> determinant_kernel(const KernelRequest& request, auto n) {
  using W = Wide<T>;
  const MatrixBatch a(request.input_type(0));
  const bool is_logarithmic = request.node.is("slogdet");
  MatrixKernelBuilder builder(request);
  const auto factors = builder.array<W>(a.size);
  const auto pivots = builder.array<int>(n);
  const Lu<W> lu;
  return builder.finish(a.size * (n / 3.0), [=](const MatrixOperands& matrix) {
    copy_transposed(matrix.input<T>(0, a.size), n, n, factors(matrix));
    const bool is_regular = lu.factorise(n, factors(matrix), pivots(matrix));
    ScaledProduct<W> det{W(is_regular)};
    for (int64_t i = 0; is_regular && i < n; ++i) {
      det.multiply(factors(matrix)[i * n + i] * (pivots(matrix)[i] == i + 1 ? 1.0 : -1.0));
    }
    if (!is_logarithmic) {
      *matrix.output<T>(0) = T(det.value());
      return;
    }
    const double size = std::abs(det.fraction);
    if constexpr (kIsComplex<T>) {
      *matrix.output<T>(0) = is_regular ? T(det.fraction / size) : T(0);
    } else {
      *matrix.output<T>(0) = det.fraction < 0 ? -1 : is_regular;
    }
    *matrix.output<RealOf<T>>(1) = std::log(size) + det.exponent * std::log(2.0);
  });
}

// Of the lower triangle of a matrix stored by columns. False unless it is positive definite.
template <class W>
bool small_cholesky(auto n, W* a) {
  for (int k = 0; k < n; ++k) {
    W* const column = a + k * n;
    if (std::real(column[k]) <= 0) return false;
    const double root = std::sqrt(std::real(column[k]));
    column[k] = root;
    for (int i = k + 1; i < n; ++i) column[i] /= root;
    for (int j = k + 1; j < n; ++j) {
      for (int i = j; i < n; ++i) a[j * n + i] -= column[i] * conjugate(column[j]);
    }
  }
  return true;
}

template <class T>
std::unique_ptr<Kernel> cholesky_kernel(const KernelRequest& request, auto n) {
  using W = Wide<T>;
  constexpr int kLeastOrderByRows = 384;
  const MatrixBatch a(request.input_type(0));
  MatrixKernelBuilder builder(request);
  const auto factor = builder.array<W>(a.size);
  const Routine potrf = routine<T>("dpotrf", "zpotrf");
  const Failure failure(request);
  return builder.finish(a.size * (n / 6.0), [=](const MatrixOperands& matrix) {
    // LAPACK is a little slower on the upper triangle, but that needs no transposes.
    const bool by_rows = n >= kLeastOrderByRows;
    const auto copy = [&](const auto* from, auto* to) {
      by_rows ? copy_converted(from, a.size, to) : copy_transposed(from, n, n, to);
    };
    copy(matrix.input<T>(0, a.size), factor(matrix));
    const bool is_definite = n > kSmallOrder
                                 ? potrf(by_rows ? 'U' : 'L', int{n}, factor(matrix), int{n}) == 0
                                 : small_cholesky(n, factor(matrix));
    T* const lower = matrix.output<T>(0, a.size);
    *matrix.output<int32_t>(1) = 0;
    is_definite ? copy(factor(matrix), lower) : failure.report(matrix);
    for (int64_t i = 0; i < n; ++i) std::fill(lower + i * n + i + 1, lower + (i + 1) * n, T(0));
  });
}

// All are stored by rows.
template <class W>
void substitute(const W* a, int n, W* x, int64_t count, bool lower, bool has_unit_diagonal) {
  for (int step = 0; step < n; ++step) {
    const int i = lower ? step : n - 1 - step;
    W* const row = x + i * count;
    for (int k = lower ? 0 : i + 1; k < (lower ? i : n); ++k) {
      for (int64_t j = 0; j < count; ++j) row[j] -= a[i * n + k] * x[k * count + j];
    }
    for (int64_t j = 0; j < count && !has_unit_diagonal; ++j) row[j] /= a[i * n + i];
  }
}

// Read by columns, a x = b is x^T a^T = b^T, so nothing needs to be transposed.
template <class T>
std::unique_ptr<Kernel> triangular_solve_kernel(const KernelRequest& request) {
  using W = Wide<T>;
  constexpr bool kIsWide = std::is_same_v<T, W>;
  const MatrixBatch a(request.input_type(0)), b(request.input_type(1));
  const int n = a.rows;
  const bool lower = request.node.attrs.flag("lower");
  const bool has_unit_diagonal = request.node.attrs.flag("unit_diagonal");
  const char triangle = lower ? 'U' : 'L', diagonal = has_unit_diagonal ? 'U' : 'N';
  MatrixKernelBuilder builder(request);
  const auto widened = builder.array<W>(kIsWide ? 0 : a.size), sides = builder.array<W>(b.size);
  const Routine trsm = routine<T>("dtrsm", "ztrsm"), trsv = routine<T>("dtrsv", "ztrsv");
  return builder.finish(a.size * (b.columns / 2.0), [=](const MatrixOperands& matrix) {
    const W* factor = widened(matrix);
    if constexpr (kIsWide) {
      factor = matrix.input<T>(0, a.size);
    } else {
      copy_converted(matrix.input<T>(0, a.size), a.size, widened(matrix));
    }
    W* const x = sides(matrix);
    copy_converted(matrix.input<T>(1, b.size), b.size, x);
    if (n <= kSmallOrder) {
      substitute(factor, n, x, b.columns, lower, has_unit_diagonal);
    } else if (b.columns == 1) {
      trsv.call(triangle, 'T', diagonal, n, factor, n, x, 1);
    } else {
      trsm.call('R', triangle, 'N', diagonal, b.columns, n, W(1), factor, n, x, b.columns);
    }
    copy_converted(x, b.size, matrix.output<T>(0, b.size));
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare_solve(const KernelRequest& request) {
  return with_type_and_order(request,
                             [&]<class T>(T, auto n) { return solve_kernel<T>(request, n); });
}

std::unique_ptr<Kernel> prepare_determinant(const KernelRequest& request) {
  return with_type_and_order(request,
                             [&]<class T>(T, auto n) { return determinant_kernel<T>(request, n); });
}

std::unique_ptr<Kernel> prepare_cholesky(const KernelRequest& request) {
  return with_type_and_order(request,
                             [&]<class T>(T, auto n) { return cholesky_kernel<T>(request, n); });
}

std::unique_ptr<Kernel> prepare_triangular_solve(const KernelRequest& request) {
  return with_matrix_type(request, [&]<class T>(T) { return triangular_solve_kernel<T>(request); });
}

}  // namespace mg::cpu
