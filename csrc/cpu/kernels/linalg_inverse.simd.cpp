#include "cpu/kernels/linalg_inverse.h"

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {
namespace {

// Goes from `j` on in strips of N values of type V, and returns where it stopped.
template <class V, int N>
MG_INLINE int64_t add_strips(double* row, const double* factors, const double* others,
                             int64_t count, int64_t length, int64_t j) {
  constexpr int kWidth = sizeof(V) / 8;
  for (; j + N * kWidth <= length; j += N * kWidth) {
    V sums[N];
    MG_UNROLL
    for (int i = 0; i < N; ++i) sums[i] = load<V>(row + j + i * kWidth);
    for (int64_t k = 0; k < count; ++k) {
      MG_UNROLL
      for (int i = 0; i < N; ++i)
        sums[i] += factors[k] * load<V>(others + k * length + j + i * kWidth);
    }
    MG_UNROLL
    for (int i = 0; i < N; ++i) store(row + j + i * kWidth, sums[i]);
  }
  return j;
}

}  // namespace

void add_rows(double* row, const double* factors, const double* others, int64_t count,
              int64_t length) {
  int64_t j = add_strips<Vec<double>, 8>(row, factors, others, count, length, 0);
  j = add_strips<Vec<double>, 2>(row, factors, others, count, length, j);
  add_strips<double, 1>(row, factors, others, count, length, j);
}

}  // namespace mg::cpu::MG_ISA
