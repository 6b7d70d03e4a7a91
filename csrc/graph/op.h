// The declaration of an op: its one shape and type rule, and how it is rewritten.
#pragma once

#include "graph/graph.h"

namespace mg {

class Rule;   // graph/rule.h
struct Call;  // graph/builder.h
struct Vjp;   // graph/builder.h
class Expr;
using Exprs = std::vector<Expr>;

enum OpTraits : unsigned {
  // Each result element depends on the same element of the broadcast inputs.
  kElementwise = 1,
  // Its decomposition suits 16-bit floats. Other ops that a backend declines go through float32.
  kKeepsPrecision = 2,
  // Never folded, merged with an equal node (CSE) or answered for empty inputs.
  kOpaque = 4,
  // A backend that declines it leaves it to a step on the host.
  kHostFallback = 8,
};

struct Op {
  // Declared with the attributes that it may have, as in "softmax(axis)". The table of ops moves
  // them to `attributes`.
  std::string_view name;
  // Checks a node and sets its outputs. Runs at recording and again when all is concrete.
  void (*rule)(Rule&) = nullptr;
  unsigned traits = 0;

  // The rest see concrete shapes only.

  // Applied on every backend: an equal, simpler or canonical form, or {} to keep the node. It also
  // answers empty inputs; failing that the op is decomposed, or gives zeros.
  Exprs (*simplify)(Call&) = nullptr;
  // The op in terms of others, for a backend that declines it, or {} if this case has none.
  Exprs (*decompose)(Call&) = nullptr;
  // One gradient per input. If null, the decomposition is differentiated.
  Exprs (*gradient)(Vjp&) = nullptr;

  std::vector<std::string_view> attributes = {};
};

// Each file in ops/ defines `Ops <file name>_ops()`; the build lists them.
using Ops = std::vector<Op>;

// Raises ValueError for an unknown name.
const Op& op_named(std::string_view name);
std::vector<const Op*> all_ops();

}  // namespace mg
