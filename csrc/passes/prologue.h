// Gathers the join, the scaling and the activation before a convolution into its node.
#pragma once

#include "passes/epilogue.h"

namespace mg {

// A `conv_nhwc` node convolves activation((x - centres) * factors + offsets), where x joins the
// channels of its parts. Input 0 is the first part. The other parts, and the vectors that are
// present, are the node's last inputs, in that order.
struct Prologue {
  size_t parts = 1;
  bool centres = false, factors = false, offsets = false;  // the factors may be for each image
  // The activation clips to low and high, or multiplies what is negative by the slope.
  Ramp ramp = {};

  bool is_leaky() const { return ramp.slope != 1; }
  bool clips() const { return ramp.low > -INFINITY || ramp.high < INFINITY; }
  bool computes() const { return centres || factors || offsets || is_leaky() || clips(); }
  bool is_empty() const { return parts == 1 && !computes(); }
  size_t added_inputs() const { return parts - 1 + centres + factors + offsets; }
};
Prologue prologue_of(const Node& conv);

// Whether the backend runs this `conv_nhwc` node of `graph`, which has a prologue.
using SupportsPrologue = bool (*)(const Graph& graph, const Node& conv);

// Run it after gather_epilogues.
Graph gather_prologues(Graph graph, SupportsPrologue supports);

}  // namespace mg
