// The gradient of a tensor that is cut up, or read in many small parts, as by the steps of an
// unrolled loop. Giving each part a whole tensor of zeros would cost the square of their number.
#pragma once

#include "graph/builder.h"

namespace mg {

struct PartGradient {
  Expr part;  // a slice or a take
  Expr grad;
};

// The parts of one tensor whose gradients wait for each other.
struct WaitingParts {
  // False, with nothing done, if x is not a part that is worth the wait.
  bool add(Expr x, Expr grad);
  // None if the parts' own rules would do as well.
  Expr gradient_of(Expr whole) const;

  std::vector<PartGradient> parts;
  int64_t sliced = 0;  // the slices' total size
};

// Whether x is a part of its first input, of a kind that may wait.
bool is_part(Expr x);

}  // namespace mg
