// Copies a lowered graph node by node, for passes that bring in ops of a backend's own.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace mg {

// Unlike a Builder, it neither checks nor simplifies what it is given.
class Rewriter {
 public:
  explicit Rewriter(const Graph& source) : source_(source) {}

  Value add(Node node) { return {graph.add_unchecked(std::move(node)), 0}; }
  // A node of one output, or a constant if all its inputs are constants.
  Value apply(std::string_view op, Values inputs, Attrs attrs, TensorType type);
  // These give `x` itself where they would change nothing, and a constant for a constant.
  Value reshape(Value x, Shape shape);
  Value transpose(Value x, const Ints& axes);

  // Ends the copy, given the new value of each of the source's parameters and results.
  Graph finish(Values parameters, const Values& results);

  Graph graph;

 private:
  Value add_view(std::string_view op, Value x, Attrs attrs, Shape shape);
  const Graph& source_;
};

// A copy in which `translate` adds what stands for each node, given that node's number in `source`
// and the node with its new inputs.
Graph rewrite(const Graph& source,
              const std::function<Value(Rewriter& out, uint32_t id, Node node)>& translate);

}  // namespace mg
