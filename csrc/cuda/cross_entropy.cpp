#include "cuda/cross_entropy.h"

#include <algorithm>

#include "graph/expr.h"

namespace mg::cuda {
namespace {

constexpr int kLongestChain = 5;

// Gathers first, and then casts or takes away what is the same along the axis.
Expr picked(Expr x, Expr indices, int64_t axis, int depth = 0) {
  if (depth < kLongestChain && x.is("cast")) {
    return cast(picked(x.input(0), indices, axis, depth + 1), x.dtype());
  }
  if (depth < kLongestChain && x.is("reshape") && x.input(0).is("cast")) {
    return cast(picked(reshape(x.input(0).input(0), x.shape()), indices, axis, depth + 1),
                x.dtype());
  }
  if (depth < kLongestChain && x.is("subtract") && x.input(0).shape() == x.shape() &&
      x.input(1).rank() == x.rank() && x.input(1).extent(axis) == 1) {
    return picked(x.input(0), indices, axis, depth + 1) - x.input(1);
  }
  return gather(x, indices, axis);
}

bool picks_one(const Node& node) {
  return node.is("take_along_axis") && node.outputs[0].shape[node.attrs.integer("axis")] == 1;
}

}  // namespace

Graph without_stored_logarithms(Graph graph) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), picks_one)) return graph;
  Builder builder;
  const Exprs parameters = parameters_like(builder, graph);
  return builder.finish(rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& in) {
    if (picks_one(node)) return Exprs{picked(in[0], in[1], node.attrs.integer("axis"))};
    return builder.add(*node.op, in, node.attrs);
  }));
}

}  // namespace mg::cuda
