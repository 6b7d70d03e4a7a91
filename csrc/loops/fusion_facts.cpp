#include "loops/fusion_facts.h"

#include <algorithm>

#include "graph/op.h"

namespace mg {
namespace {

constexpr int kHighCost = 100;
constexpr int64_t kWideBroadcast = 16;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), node.name()) != names.end();
}

Role role_by_name(const Node& node) {
  if (node.op->traits & kElementwise) return Role::Elementwise;
  if (is_one_of(node, {"parameter", "constant"})) return Role::Leaf;
  if (is_one_of(node, {"reshape", "broadcast_to", "transpose", "slice"})) return Role::View;
  if (is_one_of(node, {"sum", "prod", "max", "min", "argmax", "argmin"})) return Role::Reduction;
  if (node.is("iota")) return Role::Iota;
  if (node.is("concatenate")) return Role::Concatenate;
  return node.is("slice_update") ? Role::SliceUpdate : Role::Whole;
}

Role role_of(const Graph& graph, const Node& node) {
  const Role role = role_by_name(node);
  if (node.is("constant") && node.outputs[0].size() == 1 &&
      node.outputs[0].nbytes() <= sizeof(Instruction::bits)) {
    return Role::Literal;
  }
  if (role != Role::View && role != Role::Reduction) return role;
  if (graph.type(node.inputs[0]).size() != node.outputs[0].size()) return role;
  if (role == Role::View) return input_view(graph, node).is_contiguous() ? Role::Alias : role;
  return is_one_of(node, {"argmax", "argmin"}) ? Role::Iota : Role::Alias;
}

bool is_simple(const Node& node) {
  return is_one_of(
      node, {"add",         "subtract",   "multiply",   "divide",     "negative",   "abs",
             "maximum",     "minimum",    "relu",       "square",     "equal",      "not_equal",
             "less",        "less_equal", "isnan",      "where",      "cast",       "bitcast",
             "real",        "imag",       "complex",    "invert",     "bitwise_or", "bitwise_and",
             "bitwise_xor", "floor",      "left_shift", "right_shift"});
}

int64_t contiguous_row_length(const Graph& graph, const Node& node) {
  const TensorType& input = graph.type(node.inputs[0]);
  size_t last = input.rank() - 1;
  while (input.shape[last] == 1) --last;
  return node.outputs[0].shape[last] == 1 ? input.size() / node.outputs[0].size() : 0;
}

View sliced(const Shape& whole, const Shape& part, const Attrs& attrs) {
  View view{part, 0, contiguous_strides(whole)};
  const Ints &starts = attrs.ints("starts"), &steps = attrs.ints("steps");
  for (size_t d = 0; d < part.size(); ++d) {
    view.offset += starts[d] * view.strides[d];
    view.strides[d] *= part[d] == 1 ? 0 : steps[d];
  }
  return view;
}

}  // namespace

std::vector<NodeFacts> gather_facts(const Graph& graph) {
  std::vector<NodeFacts> all(graph.nodes.size());
  for (size_t id = 0; id < all.size(); ++id) {
    const Node& node = graph.nodes[id];
    NodeFacts& facts = all[id];
    facts.role = role_of(graph, node);
    facts.operations = facts.role == Role::Iota;
    facts.loads = facts.role != Role::Literal && facts.role != Role::Iota;
    if (facts.role == Role::Reduction) facts.row_length = contiguous_row_length(graph, node);
    if (facts.role == Role::Alias) {
      const NodeFacts& input = all[node.inputs[0].node];
      facts.source = input.role == Role::Alias ? input.source : node.inputs[0];
    }
    if (facts.role != Role::Alias && facts.role != Role::View && facts.role != Role::Elementwise) {
      continue;
    }
    facts.loads = 0;
    facts.operations = facts.role != Role::Elementwise ? 0 : is_simple(node) ? 1 : kHighCost;
    for (Value input : node.inputs) {
      if (graph.type(input).size() * kWideBroadcast > node.outputs[0].size() ||
          facts.role == Role::View) {
        facts.loads = std::min(facts.loads + all[input.node].loads, kHighCost);
        facts.operations = std::min(facts.operations + all[input.node].operations, kHighCost);
      }
      if (graph.type(input).size() == node.outputs[0].size()) {
        facts.row_length = std::max(facts.row_length, all[input.node].row_length);
      }
    }
  }
  return all;
}

View input_view(const Graph& graph, const Node& node, size_t input) {
  const Shape& shape = node.outputs[0].shape;
  View view{shape, 0, Ints(shape.size(), 0)};
  if (is_one_of(node, {"iota", "argmax", "argmin"})) {
    view.strides[node.attrs.integer("axis")] = 1;
    return view;
  }
  const Shape& from = graph.type(node.inputs[input]).shape;
  if (node.is("slice")) return sliced(from, shape, node.attrs);
  if (node.is("reshape")) return {shape, 0, contiguous_strides(shape)};
  const Ints strides = contiguous_strides(from);
  if (node.is("transpose")) {
    const Ints& axes = node.attrs.ints("axes");
    for (size_t d = 0; d < shape.size(); ++d) view.strides[d] = strides[axes[d]];
    return view;
  }
  for (size_t d = 0; d < from.size(); ++d) {
    if (from[d] != 1) view.strides[d + shape.size() - from.size()] = strides[d];
  }
  return view;
}

View reduction_view(const Graph& graph, const Node& node) {
  const Shape &from = graph.type(node.inputs[0]).shape, &kept = node.outputs[0].shape;
  View view{kept, 0, contiguous_strides(from)};
  for (size_t d = 0; d < from.size(); ++d) {
    view.shape.push_back(from[d] / kept[d]);
    view.strides.push_back(view.strides[d]);
  }
  return view;
}

View update_view(const Graph& graph, const Node& node) {
  return sliced(node.outputs[0].shape, graph.type(node.inputs[1]).shape, node.attrs);
}

}  // namespace mg
