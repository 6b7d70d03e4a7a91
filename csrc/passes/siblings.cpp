#include "passes/siblings.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "graph/constant.h"
#include "graph/op.h"
#include "passes/epilogue.h"
#include "passes/rewriter.h"

namespace mg {
namespace {

using Family = std::vector<uint32_t>;  // nodes, in order

// Parts of this many bytes keep the slices after them aligned for vectors.
constexpr int64_t kAlignment = 16;

Value zeros(Rewriter& out, const TensorType& type) {
  const std::vector<std::byte> bytes(type.nbytes());
  return out.add({.op = &op_named("constant"),
                  .attrs = {{"value", Constant::copy_of(type, bytes.data())}},
                  .outputs = {type}});
}

Attrs box(size_t rank, size_t axis, int64_t start) {
  Ints starts(rank);
  starts[axis] = start;
  return {{"starts", starts}, {"steps", Ints(rank, 1)}};
}

Value part_of(Rewriter& out, Value whole, size_t axis, int64_t start, const TensorType& type) {
  if (out.graph.type(whole) == type) return whole;
  return out.apply("slice", {whole}, box(type.rank(), axis, start).with({"shape", type.shape}),
                   type);
}

Value joined(Rewriter& out, const Values& parts, size_t axis) {
  TensorType type = out.graph.type(parts[0]);
  for (size_t i = 1; i < parts.size(); ++i)
    type.shape[axis] += out.graph.type(parts[i]).shape[axis];
  return out.apply("concatenate", parts, {{"axis", axis}}, type);
}

// Equal for products that can be merged, and empty for any other node.
std::string product_key(const Graph& graph, const Node& node) {
  const bool is_conv = node.is("conv_nhwc");
  if (is_conv ? node.attrs.integer("groups") != 1 : !node.is("matmul")) return {};
  const TensorType& result = node.outputs[0];
  const auto is_constant = [&](Value value) { return graph.producer(value).is("constant"); };
  if (epilogue_of(node).residual ||
      result.shape.back() * itemsize(result.dtype) % kAlignment != 0 ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant)) {
    return {};
  }
  Attrs attrs = node.attrs;
  attrs.set({"bias", false});
  Shape weights = graph.type(node.inputs[1]).shape;
  (is_conv ? weights.front() : weights.back()) = 0;
  return text(node.name(), " ", node.inputs[0].key(), " ", weights, " ", attrs.key());
}

Value merged_product(Rewriter& out, const Graph& source, const Family& family, Node merged) {
  Values weights, biases;
  bool has_bias = false;
  merged.outputs[0].shape.back() = 0;
  for (uint32_t id : family) {
    const Node& node = source.nodes[id];
    const TensorType row{node.outputs[0].dtype, {node.outputs[0].shape.back()}};
    weights.push_back(out.add(source.producer(node.inputs[1])));
    biases.push_back(node.inputs.size() > 2 ? out.add(source.producer(node.inputs[2]))
                                            : zeros(out, row));
    has_bias |= node.inputs.size() > 2;
    merged.outputs[0].shape.back() += row.size();
  }
  const size_t axis = merged.is("matmul") ? out.graph.type(weights[0]).rank() - 1 : 0;
  merged.inputs = {merged.inputs[0], joined(out, weights, axis)};
  merged.attrs.set({"bias", has_bias});
  if (has_bias) merged.inputs.push_back(joined(out, biases, 0));
  return out.add(std::move(merged));
}

// How many of its first inputs a concatenation has from this earlier one, or 0 if it does not
// extend it.
size_t inherited_inputs(const Graph& graph, const Node& node, uint32_t earlier) {
  const Node& before = graph.nodes[earlier];
  if (before.attrs.integer("axis") != node.attrs.integer("axis")) return 0;
  if (node.inputs[0].node == earlier) return 1;
  const bool extends = before.inputs.size() < node.inputs.size() &&
                       std::equal(before.inputs.begin(), before.inputs.end(), node.inputs.begin());
  return extends ? before.inputs.size() : 0;
}

}  // namespace

Graph merge_sibling_products(Graph graph) {
  std::vector<bool> feeds_elementwise(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (!(node.op->traits & kElementwise)) continue;
    for (Value input : node.inputs) {
      const Node& producer = graph.producer(input);
      feeds_elementwise[producer.is("reshape") ? producer.inputs[0].node : input.node] = true;
    }
  }
  std::map<std::string, Family> families;
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    const std::string key = feeds_elementwise[id] ? "" : product_key(graph, graph.nodes[id]);
    if (!key.empty()) families[key].push_back(id);
  }
  std::unordered_map<uint32_t, const Family*> by_first;
  for (const auto& [key, family] : families) {
    int64_t results = 0, weights = 0;
    for (uint32_t id : family) {
      results += graph.nodes[id].outputs[0].size();
      weights += graph.type(graph.nodes[id].inputs[1]).size();
    }
    if (family.size() > 1 && std::max(results, weights) <= kMaxElements)
      by_first[family[0]] = &family;
  }
  if (by_first.empty()) return graph;

  std::unordered_map<uint32_t, Value> parts;
  return rewrite(graph, [&](Rewriter& out, uint32_t id, Node node) {
    if (const auto first = by_first.find(id); first != by_first.end()) {
      const Value whole = merged_product(out, graph, *first->second, node);
      int64_t start = 0;
      for (uint32_t sibling : *first->second) {
        const TensorType& type = graph.nodes[sibling].outputs[0];
        parts[sibling] = part_of(out, whole, type.rank() - 1, start, type);
        start += type.shape.back();
      }
    }
    return parts.contains(id) ? parts[id] : out.add(std::move(node));
  });
}

Graph share_growing_concatenations(Graph graph) {
  constexpr size_t kShortestChain = 3;
  std::vector<Family> chains;
  std::unordered_map<uint32_t, size_t> chain_of, inherited;  // by node
  std::unordered_map<uint64_t, size_t> by_first_input;
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.is("concatenate")) continue;
    const Value first = node.inputs[0];
    size_t chain = chain_of.contains(first.node)          ? chain_of[first.node]
                   : by_first_input.contains(first.key()) ? by_first_input[first.key()]
                                                          : chains.size();
    inherited[id] = chain < chains.size() ? inherited_inputs(graph, node, chains[chain].back()) : 0;
    if (inherited[id] == 0) chain = chains.size(), chains.emplace_back();
    chains[chain].push_back(id);
    chain_of[id] = by_first_input[first.key()] = chain;
  }
  // The scheduler updates an array in place only if nothing reads its earlier state any more.
  std::vector<uint32_t> last_reader(graph.nodes.size());
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    for (Value input : graph.nodes[id].inputs) last_reader[input.node] = id;
  }
  for (Value result : graph.results) last_reader[result.node] = UINT32_MAX;
  const auto is_shared = [&](const Family& chain) {
    const auto outlasts = [&](uint32_t id, uint32_t next) { return last_reader[id] > next; };
    return chain.size() >= kShortestChain &&
           std::adjacent_find(chain.begin(), chain.end(), outlasts) == chain.end();
  };
  std::vector<bool> shares;
  for (const Family& chain : chains) shares.push_back(is_shared(chain));
  if (std::count(shares.begin(), shares.end(), true) == 0) return graph;

  struct Filling {
    Value array;
    int64_t end = 0;
  };
  std::vector<Filling> fillings(chains.size());
  return rewrite(graph, [&](Rewriter& out, uint32_t id, Node node) {
    if (!node.is("concatenate") || !shares[chain_of[id]]) return out.add(std::move(node));
    const TensorType& whole = graph.nodes[chains[chain_of[id]].back()].outputs[0];
    const size_t axis = node.attrs.integer("axis");
    auto& [array, end] = fillings[chain_of[id]];
    if (inherited[id] == 0) {
      array = out.add({.op = &op_named("broadcast_to"),
                       .inputs = {zeros(out, {whole.dtype, {}})},
                       .attrs = {{"shape", whole.shape}},
                       .outputs = {whole}});
    }
    for (size_t i = inherited[id]; i < node.inputs.size(); ++i) {
      array =
          out.apply("slice_update", {array, node.inputs[i]}, box(whole.rank(), axis, end), whole);
      end += out.graph.type(node.inputs[i]).shape[axis];
    }
    return part_of(out, array, axis, 0, node.outputs[0]);
  });
}

}  // namespace mg
