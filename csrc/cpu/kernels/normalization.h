// Means and variances of floats, in one pass. Their squares neither overflow nor vanish in doubles,
// which also have the digits to measure deviations from the first element rather than the mean.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

struct Moments {
  double mean, sum_of_squares;  // of the deviations from it
};

// The routines take lines up to this long, and blocks up to this wide.
constexpr int64_t kLongestLine = 1 << 14, kWidestBlock = 512;

// Of `count` contiguous rows, each `stride` elements after the last.
MG_DECLARE_PER_ISA(void row_moments(const float* from, int64_t count, int64_t length,
                                    int64_t stride, Moments* to))
// Of `count` neighbouring columns, whose elements are `stride` apart.
MG_DECLARE_PER_ISA(void column_moments(const float* from, int64_t count, int64_t length,
                                       int64_t stride, Moments* to))

// Contiguous rows of a layer norm or, if they are not centred, of an RMS norm.
struct NormRows {
  const float *x, *weight;
  int64_t count, length;
  double eps;
  bool is_centred;
};
// Only rows that are centred have a bias.
MG_DECLARE_PER_ISA(void normalise_rows(const NormRows& rows, const float* bias, float* to))
// The last two results are sums over these rows.
MG_DECLARE_PER_ISA(void differentiate_rows(const NormRows& rows, const float* grad, float* of_x,
                                           float* of_weight, float* of_bias))

}  // namespace mg::cpu
