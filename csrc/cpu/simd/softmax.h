// The passes of a softmax over one row. For *.simd.cpp files.
#pragma once

#include "cpu/simd/lanes.h"
#include "cpu/simd/math.h"
#include "cpu/sums.h"

namespace mg::cpu::MG_ISA {

// Weights are exp(x - peak) times this. That keeps the smallest ones normal until they are divided
// by their total, so subnormal results need no slower path.
template <class T>
constexpr T kWeightScale = sizeof(T) == 4 ? 0x1p32 : 0x1p64;

// Any number, if the row has a NaN.
template <class T>
MG_INLINE T row_peak(const T* row, int64_t count) {
  const Vec<T> lowest = splat(-kInfinity<T>);
  Vec<T> peaks[] = {lowest, lowest, lowest, lowest};
  int64_t i = 0;
  for (; i + 4 * kLanesOf<T> <= count; i += 4 * kLanesOf<T>) {
    MG_UNROLL
    for (int k = 0; k < 4; ++k)
      peaks[k] = at_least(load<Vec<T>>(row + i + k * kLanesOf<T>), peaks[k]);
  }
  for_lanes<T>(count - i, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    peaks[0] = at_least(lanes.keep(lanes.read(row + i), lowest), peaks[0]);
  });
  return fold_lanes(at_least(at_least(peaks[0], peaks[1]), at_least(peaks[2], peaks[3])),
                    [](Vec<T> a, Vec<T> b) { return at_least(a, b); });
}

// For x <= 0, or NaN. At the lower bound the power of two has no bits set, so the weight is zero.
template <class V, int N, class T = ElementOf<V>>
MG_INLINE void to_weights(V (&x)[N]) {
  using Limits = std::numeric_limits<T>;
  constexpr T kBias = Limits::max_exponent - 1 + 8 * sizeof(T);
  V biased[N];
  MG_UNROLL
  for (int i = 0; i < N; ++i) {
    x[i] = at_least(x[i], splat(-kBias * kLn2<T>));
    biased[i] = fma(x[i], kLog2E<T>, kRounder<T> + kBias);
  }
  MG_UNROLL
  for (int i = 0; i < N; ++i) x[i] = minus_ln2_times(x[i], biased[i] - (kRounder<T> + kBias));
  MG_UNROLL
  for (int i = 0; i < N; ++i)
    x[i] = reduced_exp(x[i]) * bits_as<V>(bits_as<BitsOf<V>>(biased[i]) << (Limits::digits - 1));
}

// Sums term(lanes, x - peak, weight) over the row, and meanwhile fetches as many elements at
// `next`.
template <class T, class Term>
MG_INLINE double sum_over_weights(const T* row, int64_t count, T peak, const T* next, Term term) {
  constexpr int kVectors = 4, kStep = kVectors * kLanesOf<T>, kRun = 16 * kStep;
  Total<T> total = {};
  for (int64_t i = 0; i < count;) {
    const int64_t end = i + kRun < count ? i + kRun : count;
    Vec<T> sums = {};
    for (; i + kStep <= end; i += kStep) {
      Vec<T> x[kVectors], w[kVectors];
      MG_UNROLL
      for (int k = 0; k < kStep; k += 64 / sizeof(T)) __builtin_prefetch(next + i + k, 0, 2);
      MG_UNROLL
      for (int k = 0; k < kVectors; ++k)
        w[k] = x[k] = load<Vec<T>>(row + i + k * kLanesOf<T>) - peak;
      to_weights(w);
      MG_UNROLL
      for (int k = 0; k < kVectors; ++k)
        w[k] = term(Lanes<T>{i + k * kLanesOf<T>, kLanesOf<T>}, x[k], w[k]);
      sums += (w[0] + w[1]) + (w[2] + w[3]);
    }
    for_lanes<T>(end - i, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      lanes.start += i;
      const Vec<T> x = lanes.keep(lanes.read(row) - peak, splat(-kInfinity<T>));
      Vec<T> w[] = {x};
      to_weights(w);
      sums += term(lanes, x, w[0]);
    });
    i = end;
    total += sum_lanes(sums);
  }
  return total;
}

// Returns their total. `weights` may be `row`.
template <class T>
MG_INLINE double write_weights(const T* row, T* weights, int64_t count, T peak, const T* next) {
  return sum_over_weights(row, count, peak, next,
                          [&](Lanes<T> lanes, Vec<T>, Vec<T> weight) MG_INLINE_LAMBDA {
                            lanes.write(weights, weight);
                            return weight;
                          });
}

template <class T>
MG_INLINE void scale_row(T* row, int64_t count, T factor) {
  int64_t i = 0;
  for (; i + 4 * kLanesOf<T> <= count; i += 4 * kLanesOf<T>) {
    MG_UNROLL
    for (int k = 0; k < 4; ++k)
      store(row + i + k * kLanesOf<T>, load<Vec<T>>(row + i + k * kLanesOf<T>) * factor);
  }
  for_lanes<T>(count - i, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    lanes.write(row + i, lanes.read(row + i) * factor);
  });
}

}  // namespace mg::cpu::MG_ISA
