// Loops with their bodies open, for the code that makes or rewrites them.
#pragma once

#include "graph/builder.h"
#include "graph/region.h"

namespace mg {

bool is_loop(const Node& node);  // a `loop` or a `while`
size_t carry_count(const Node& loop);
// Carry i is parameter i of the body and output i of the node. It is also the node's input and the
// body's result at this position plus i, since a `while` has its predicate first.
size_t first_carry(const Node& loop);

// A `loop`, or a `while` if it has a predicate. docs/primitives.md gives their forms.
struct OpenLoop {
  struct Operand {
    Expr outside;  // in the outer graph
    Expr inside;   // any value of the body, which then stands for that
  };

  OpenLoop(Builder& outer, Builder& body) : outer(outer), body(body) {}
  // Copies the node's body into `body`. `inputs` are the node's, in `outer`.
  OpenLoop(Builder& outer, Builder& body, const Node& node, const Exprs& inputs);

  // These add an operand, and return what stands for it in the body.
  Expr carry(Expr initial);
  Expr slice(Expr rows);
  Expr capture(Expr x);

  // Adds it to the outer graph, with what does not change moved out of the body, and returns the
  // last carries and then the stacked outputs. Nothing that can fail is moved out of a `while`,
  // whose body must be lowered already.
  Exprs close() const;
  // Adds a copy of the body for each turn instead.
  Exprs unroll() const;

  Builder& outer;
  Builder& body;
  std::vector<Operand> carries, sliced, captures;
  Exprs next, stacked;  // in the body
  int64_t length = 0;
  bool reverse = false;
  bool has_status = false;  // the last carry is a status word, and a fault ends the loop
  Operand predicate;        // for the first turn, and for the next one
};

// The nodes that `results` need, in order, not counting those behind `boundary`.
std::vector<uint32_t> nodes_between(const Exprs& boundary, const Exprs& results);
// Those nodes as a closed graph, with a parameter for each value of the boundary.
Graph graph_between(const Exprs& boundary, const Exprs& results);

// Whether x is known to be all zeros.
bool is_all_zeros(Expr x);

// The gradient rule of `loop`.
Exprs reverse_loop(Vjp& vjp);

}  // namespace mg
