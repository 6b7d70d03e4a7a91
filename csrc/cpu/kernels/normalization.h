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
MG_DECLARE_PER_ISA(void layer_norm_rows(const float* from, const float* weight, const float* bias,
                                        float* to, int64_t rows, int64_t length, double eps))

}  // namespace mg::cpu
