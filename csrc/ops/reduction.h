// What variances and normalisations share.
#pragma once

#include "graph/expr.h"

namespace mg {

// Deviations from the mean along some axes, times `scale`. The rounding error of a large mean is
// measured and taken out, in the same pass as the squares, so equal values deviate by exactly 0.
struct Deviations {
  Deviations(Expr x, const Ints& axes, bool magnifies_small = false);

  Expr values;
  // These two are real, and keep the axes. The scale is a power of 2 that keeps the squares from
  // overflowing and, on request, from vanishing.
  Expr scale, sum_of_squares;
};

}  // namespace mg
