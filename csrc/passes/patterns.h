// Recognises larger ops that were written as small ones, so that backends get them whole.
#pragma once

#include "graph/builder.h"

namespace mg {

// A node about to be added, whose inputs have been rewritten already.
struct Match {
  const Node& node;
  const Exprs& inputs;
  const std::vector<uint32_t>& uses;  // per node of the new graph
  bool is_differentiated = false;

  Expr operator[](size_t i) const { return inputs[i]; }
  // Whether a rewrite that absorbs x would leave its work to be done twice.
  bool is_shared(Expr x) const { return x.value().node < uses.size() && uses[x.value().node] > 1; }
};

struct Pattern {
  std::string_view op;  // the last of the small ops
  // The same value in other terms, or none.
  Expr (*rewrite)(const Match&);
  bool has_better_gradient = false;  // so that it is tried before gradients are expanded, too
};

// Each file in passes/patterns/ defines `Patterns <file name>_patterns()`; the build lists them.
using Patterns = std::vector<Pattern>;

// Runs once, after gradients are expanded and before any op is decomposed.
Graph apply_patterns(Graph graph);

// The outputs of a node whose gradient will be taken, from a larger op if the node ends one.
Exprs recognised_for_gradient(const Exprs& outputs);

}  // namespace mg
