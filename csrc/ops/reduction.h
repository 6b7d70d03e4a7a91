// What variances and normalisations share.
#pragma once

#include "graph/expr.h"

namespace mg {

// A power of 2 that keeps sums of squares along the axes from overflowing and, on request, from
// vanishing.
Expr scale_for_squares(Expr x, const Ints& axes, bool magnifies_small = false);

// Deviations from the mean along some axes, times `scale`. The rounding error of a large mean is
// measured and taken out, in the same pass as the squares, so equal values deviate by exactly 0.
struct Deviations {
  Deviations(Expr x, const Ints& axes, bool magnifies_small = false);

  Expr values;
  Expr scale, sum_of_squares;  // real, and they keep the axes
};

}  // namespace mg
