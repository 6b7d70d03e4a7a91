#include "metal/masks.h"

#include <algorithm>
#include <cmath>

#include "graph/expr.h"
#include "graph/region.h"

namespace mg::metal {
namespace {

// Low enough that the weight is zero, with -inf lower still, since it must lose to any number.
Expr finite_mask(Expr mask, Expr row_maximum) {
  if (mask.dtype() == DType::Float16) {
    // It has no room below its lowest number, so each row is first raised to end at zero.
    constexpr double kExcluded = -6e4, kLowest = -65504;
    return maximum(mask - maximum(row_maximum, kLowest), kExcluded);
  }
  constexpr double kExcluded = -1e30;
  // A row that lies wholly near or below that is raised first, so that it keeps its order.
  const Expr raised = where(row_maximum < kExcluded / 2, mask - row_maximum + kExcluded / 2, mask);
  return where(equal(mask, -INFINITY), 2 * kExcluded, maximum(raised, kExcluded));
}

// The mask keeps its own size on every axis but that of the keys.
Expr masked_attention(const Node& node, const Exprs& inputs, bool fast_math) {
  Builder& builder = inputs[0].builder();
  const bool has_mask = inputs.size() > 3;
  const int64_t queries = inputs[0].extent(2), keys = inputs[1].extent(2);
  Expr mask = has_mask ? inputs[3] : scalar_like(inputs[0], 0);
  if (mask.is("broadcast_to")) mask = mask.input(0);
  if (node.attrs.flag("causal")) {
    mask = where(iota(builder, {1, keys}, 1) <= iota(builder, {queries, 1}, 0), mask, -INFINITY);
  }
  Shape shape = mask.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  shape[3] = keys;
  mask = broadcast_to(mask, shape);

  const Expr row_maximum = has_mask ? reduce("max", mask, {3}) : scalar_like(mask, 0);
  const Expr result =
      apply("attention", {inputs[0], inputs[1], inputs[2], finite_mask(mask, row_maximum)},
            node.attrs.with({"causal", false}));
  // A row that is masked everywhere has no softmax.
  return has_mask && !fast_math ? where(equal(row_maximum, -INFINITY), NAN, result) : result;
}

Graph with_finite_attention(const Graph& graph, const Target& target) {
  Builder builder([&](const Node& node, const std::vector<TensorType>& inputs) {
    return !regions_of(node).empty() || supports_among_others(node, inputs, target);
  });
  const auto translate = [&](const Node& node, const Exprs& inputs) {
    if (node.is("attention") && (inputs.size() > 3 || node.attrs.flag("causal"))) {
      return Exprs{masked_attention(node, inputs, target.fast_math)};
    }
    return builder.add(*node.op, inputs, node.attrs);
  };
  return builder.finish(rebuild(builder, graph, parameters_like(builder, graph), translate));
}

bool makes_a_mask(const Node& node) {
  return node.is("equal") || node.is("not_equal") || node.is("less") || node.is("less_equal") ||
         node.is("where") || node.is("band_part");
}

// The nodes that make a mask and depend on no parameter.
Values constant_masks(const Graph& graph) {
  Values masks;
  std::vector<bool> varies(graph.nodes.size());
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    varies[id] = node.is("parameter") || !regions_of(node).empty() ||
                 std::any_of(node.inputs.begin(), node.inputs.end(),
                             [&](Value input) { return varies[input.node]; });
    if (!varies[id] && makes_a_mask(node)) masks.push_back({id});
  }
  return masks;
}

// The shared passes fold only what is no larger than its inputs, which leaves out these.
Graph with_host_masks(Graph graph) {
  const Values masks = constant_masks(graph);
  const std::vector<bool> is_needed = graph.live_nodes(masks);
  std::vector<std::vector<ConstantPtr>> values(graph.nodes.size());
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    if (!is_needed[id]) continue;
    const Node& node = graph.nodes[id];
    std::vector<ConstantPtr> inputs;
    for (Value input : node.inputs) inputs.push_back(values[input.node][input.index]);
    for (uint32_t i = 0; i < node.outputs.size(); ++i) {
      values[id].push_back(node.is("constant") ? constant_of(graph, {id})
                                               : Constant::folded(node, i, inputs));
    }
  }
  for (Value mask : masks) {
    Node& node = graph.nodes[mask.node];
    node.op = &op_named("constant");
    node.inputs.clear();
    node.attrs = {{"value", values[mask.node][0]}};
  }
  return graph.pruned();
}

}  // namespace

Graph with_plain_masks(const Graph& lowered, const Target& target) {
  const bool has_attention = std::any_of(lowered.nodes.begin(), lowered.nodes.end(),
                                         [](const Node& node) { return node.is("attention"); });
  Graph graph = with_host_masks(has_attention ? with_finite_attention(lowered, target) : lowered);
  for (Node& node : graph.nodes) {
    for (const auto& [name, region] : regions_of(node)) {
      node.attrs.set({name, std::make_shared<Graph>(with_plain_masks(*region, target))});
    }
  }
  return graph;
}

}  // namespace mg::metal
