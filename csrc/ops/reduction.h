// What variances and normalisations share.
#pragma once

#include "graph/expr.h"

namespace mg {

// Deviations from the mean along some axes. The rounding error of a large mean is measured and
// taken out, in the same pass as the squares, so equal values deviate by exactly 0.
struct Deviations {
  // `rough` is x less its rounded mean.
  Deviations(Expr rough, const Ints& axes);

  Expr values;
  Expr sum_of_squares;  // real; the axes stay
};

// The mean, from a sum that cannot overflow. It is less accurate than the op's.
Expr rough_mean(Expr x, const Ints& axes);

}  // namespace mg
