// The passes of a softmax over one row. For *.simd.cpp files.
#pragma once

#include "cpu/simd/lanes.h"
#include "cpu/simd/math.h"

namespace mg::cpu::MG_ISA {

// Weights are exp(x - peak) times this. That keeps the smallest ones normal until they are divided
// by their total, so subnormal results need no slower path.
constexpr float kWeightScale = 0x1p32f;

// Any number, if the row has a NaN.
MG_INLINE float row_peak(const float* row, int64_t count) {
  const Floats lowest = splat(-kInfinity);
  Floats peaks[] = {lowest, lowest, lowest, lowest};
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    MG_UNROLL
    for (int k = 0; k < 4; ++k) peaks[k] = at_least(load(row + i + k * kLanes), peaks[k]);
  }
  for_lanes(count - i, [&](Lanes lanes) MG_INLINE_LAMBDA {
    peaks[0] = at_least(lanes.keep(lanes.read(row + i), lowest), peaks[0]);
  });
  return fold_lanes(at_least(at_least(peaks[0], peaks[1]), at_least(peaks[2], peaks[3])),
                    [](Floats a, Floats b) { return at_least(a, b); });
}

// For x <= 0, or NaN. At the lower bound the power of two has no bits set, so the weight is zero.
template <int N>
MG_INLINE void to_weights(Floats (&x)[N]) {
  constexpr float kBias = 127 + 32;
  Floats biased[N];
  MG_UNROLL
  for (int i = 0; i < N; ++i) {
    x[i] = at_least(x[i], splat(-kBias * kLn2));
    biased[i] = fma(x[i], kLog2E, kRounder + kBias);
  }
  MG_UNROLL
  for (int i = 0; i < N; ++i) x[i] = minus_ln2_times(x[i], biased[i] - (kRounder + kBias));
  MG_UNROLL
  for (int i = 0; i < N; ++i)
    x[i] = reduced_exp(x[i]) * bits_as<Floats>(bits_as<UInt32s>(biased[i]) << 23);
}

// Sums term(lanes, x - peak, weight) over the row, and meanwhile fetches as many floats at `next`.
template <class Term>
MG_INLINE double sum_over_weights(const float* row, int64_t count, float peak, const float* next,
                                  Term term) {
  constexpr int kVectors = 4, kStep = kVectors * kLanes, kRun = 16 * kStep;
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = i + kRun < count ? i + kRun : count;
    Floats sums = {};
    for (; i + kStep <= end; i += kStep) {
      Floats x[kVectors], w[kVectors];
      MG_UNROLL
      for (int k = 0; k < kStep; k += 16) __builtin_prefetch(next + i + k, 0, 2);
      MG_UNROLL
      for (int k = 0; k < kVectors; ++k) w[k] = x[k] = load(row + i + k * kLanes) - peak;
      to_weights(w);
      MG_UNROLL
      for (int k = 0; k < kVectors; ++k) w[k] = term(Lanes{i + k * kLanes, kLanes}, x[k], w[k]);
      sums += (w[0] + w[1]) + (w[2] + w[3]);
    }
    for_lanes(end - i, [&](Lanes lanes) MG_INLINE_LAMBDA {
      lanes.start += i;
      const Floats x = lanes.keep(lanes.read(row) - peak, splat(-kInfinity));
      Floats w[] = {x};
      to_weights(w);
      sums += term(lanes, x, w[0]);
    });
    i = end;
    total += sum_lanes(sums);
  }
  return total;
}

// Returns their total. `weights` may be `row`.
MG_INLINE double write_weights(const float* row, float* weights, int64_t count, float peak,
                               const float* next) {
  return sum_over_weights(row, count, peak, next,
                          [&](Lanes lanes, Floats, Floats weight) MG_INLINE_LAMBDA {
                            lanes.write(weights, weight);
                            return weight;
                          });
}

MG_INLINE void scale_row(float* row, int64_t count, float factor) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    MG_UNROLL
    for (int k = 0; k < 4; ++k) store(row + i + k * kLanes, load(row + i + k * kLanes) * factor);
  }
  for_lanes(count - i, [&](Lanes lanes) MG_INLINE_LAMBDA {
    lanes.write(row + i, lanes.read(row + i) * factor);
  });
}

}  // namespace mg::cpu::MG_ISA
