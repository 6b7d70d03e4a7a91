#include "passes/heads_inside.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "passes/rewriter.h"

namespace mg {
namespace {

// If the node swaps the heads and the positions of a result of attention: that result.
std::optional<Value> swapped_by(const Graph& graph, const Node& node) {
  if (!node.is("transpose") || node.outputs[0].rank() < 3) return {};
  Ints axes = node.attrs.ints("axes");
  std::swap(axes.end()[-3], axes.end()[-2]);
  Value value = node.inputs[0];
  const Shape& shape = graph.type(value).shape;
  while (graph.producer(value).is("reshape")) value = graph.producer(value).inputs[0];
  const Node& producer = graph.producer(value);
  const bool is_of_heads = producer.is("attention")
                               ? value.index == 0
                               : producer.is("attention_grad") && value.index < 3;
  const bool is_swapped =
      is_of_heads && std::is_sorted(axes.begin(), axes.end()) &&
      std::equal(shape.end() - 3, shape.end(), graph.type(value).shape.end() - 3);
  return is_swapped ? std::optional(value) : std::nullopt;
}

}  // namespace

Graph with_heads_inside(Graph graph) {
  std::unordered_set<uint64_t> swapped;
  for (const Node& node : graph.nodes) {
    if (const std::optional<Value> value = swapped_by(graph, node)) swapped.insert(value->key());
  }
  if (swapped.empty()) return graph;
  Rewriter out(graph);
  std::vector<Values> copies;  // by node and output
  const auto copied = [&](Values values) {
    for (Value& value : values) value = copies[value.node][value.index];
    return values;
  };
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    Node node = graph.nodes[id];
    if (const std::optional<Value> value = swapped_by(graph, node)) {
      const Value stored = out.transpose(copied({*value})[0], kHeadsInside);
      copies.push_back({out.reshape(stored, node.outputs[0].shape)});
      continue;
    }
    node.inputs = copied(node.inputs);
    Ints inside(node.outputs.size());
    for (uint32_t i = 0; i < inside.size(); ++i) {
      inside[i] = swapped.contains(Value{id, i}.key());
      if (inside[i]) node.outputs[i].shape = permuted(node.outputs[i].shape, kHeadsInside);
    }
    if (std::ranges::count(inside, 1) > 0) node.attrs.set({"heads_inside", inside});
    const uint32_t added = out.add(std::move(node)).node;
    Values& outputs = copies.emplace_back();
    for (uint32_t i = 0; i < inside.size(); ++i) {
      outputs.push_back(inside[i] ? out.transpose({added, i}, kHeadsInside) : Value{added, i});
    }
  }
  return out.finish(copied(graph.parameters), copied(graph.results));
}

}  // namespace mg
