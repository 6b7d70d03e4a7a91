// The gradient of a tensor that is read in many small parts, as by the steps of an unrolled loop.
// Giving each part a whole tensor of zeros would cost the square of the loop's length.
#pragma once

#include "graph/builder.h"

namespace mg {

struct PartGradient {
  Expr part;  // a slice or a take
  Expr grad;
};

// Whether x is a part of its first input that `gradient_of_whole` can use.
bool is_small_part(Expr x);
// The parts are all of `whole`.
Expr gradient_of_whole(Expr whole, const std::vector<PartGradient>& parts);

}  // namespace mg
