#include "graph/graph.h"

#include "graph/pruning.h"
#include "graph/rule.h"

namespace mg {

void append(std::string& out, const Origin& origin) {
  out += origin.op;
  if (!origin.name.empty()) out += text(" '", origin.name, "'");
  if (!origin.source.empty()) out += text(" (", origin.source, ")");
}

std::string_view Node::name() const { return op->name; }

Graph::Graph() = default;
Graph::Graph(const Graph&) = default;
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

uint32_t Graph::add(Node node) {
  auto type_of = [&](Value value) {
    if (value.node >= nodes.size() || value.index >= nodes[value.node].outputs.size()) {
      fail(ErrorKind::Value, node.name(), ": an input is not a tensor of this graph");
    }
    return type(value);
  };
  std::vector<TensorType> inputs;
  for (Value input : node.inputs) inputs.push_back(type_of(input));
  for (const SizeInput& size : node.sizes) {
    const TensorType given = type_of(size.value);
    if (!is_integer(given.dtype) || (given.size() != 1 && given.size() != kUnknown)) {
      fail(ErrorKind::Type, node.name(), ": '", size.attr, "' takes single integers, not ", given);
    }
  }
  infer(inputs, node);
  return add_unchecked(std::move(node));
}

uint32_t Graph::add_unchecked(Node node) {
  nodes.push_back(std::move(node));
  return static_cast<uint32_t>(nodes.size() - 1);
}

Value Graph::add_parameter(TensorType type, OriginPtr origin) {
  const Value value{add_unchecked(
      {.op = &op_named("parameter"), .outputs = {std::move(type)}, .origin = std::move(origin)})};
  parameters.push_back(value);
  return value;
}

std::vector<bool> Graph::live_nodes(const Values& roots) const {
  std::vector<bool> live(nodes.size());
  for (Value root : roots) live[root.node] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (Value input : nodes[id].inputs) live[input.node] = true;
    for (const SizeInput& size : nodes[id].sizes) live[size.value.node] = true;
  }
  return live;
}

std::vector<uint32_t> Graph::use_counts() const {
  std::vector<uint32_t> counts(nodes.size());
  for (const Node& node : nodes) {
    for (Value input : node.inputs) ++counts[input.node];
  }
  for (Value result : results) ++counts[result.node];
  return counts;
}

Graph Graph::pruned() const {
  Graph copy = *this;
  drop_dead_nodes(copy);
  return copy;
}

void drop_dead_nodes(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  std::vector<bool> live = graph.live_nodes(graph.results);
  for (Value parameter : graph.parameters) live[parameter.node] = true;
  std::vector<uint32_t> moved(nodes.size());
  uint32_t count = 0;
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (!live[id]) continue;
    for (Value& input : nodes[id].inputs) input.node = moved[input.node];
    for (SizeInput& size : nodes[id].sizes) size.value.node = moved[size.value.node];
    if (count != id) nodes[count] = std::move(nodes[id]);
    moved[id] = count++;
  }
  nodes.resize(count);
  for (Value& value : graph.parameters) value.node = moved[value.node];
  for (Value& value : graph.results) value.node = moved[value.node];
}

}  // namespace mg
