#include "passes/columns.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "passes/rewriter.h"

namespace mg {
namespace {

constexpr int64_t kFewestColumns = 8, kShortestColumn = 256;

bool takes_part(const Node& node) { return node.is("slice") || node.is("slice_update"); }

// How a tensor is used, together with all that slice_update makes of it.
struct Traffic {
  int64_t columns = 0, in_columns = 0, otherwise = 0;
};

// The keys of the tensors that are better turned before their first use.
std::unordered_set<uint64_t> worth_turning(const Graph& graph) {
  std::unordered_map<uint64_t, Traffic> traffic;
  std::unordered_map<uint64_t, uint64_t> originals;  // of updated tensors
  const auto use_whole = [&](Value value) {
    const auto original = originals.find(value.key());
    if (original != originals.end())
      traffic[original->second].otherwise += graph.type(value).size();
  };
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool is_partial = takes_part(node) && node.outputs[0].rank() > 1;
    for (size_t i = is_partial; i < node.inputs.size(); ++i) use_whole(node.inputs[i]);
    if (!is_partial) continue;
    const auto found = originals.find(node.inputs[0].key());
    const uint64_t original = found == originals.end() ? node.inputs[0].key() : found->second;
    const bool updates = node.inputs.size() > 1;
    if (updates) originals[Value{id, 0}.key()] = original;
    const TensorType& part = updates ? graph.type(node.inputs[1]) : node.outputs[0];
    const bool is_column = part.shape.back() == 1 && part.size() >= kShortestColumn;
    Traffic& sums = traffic[original];
    sums.columns += is_column;
    (is_column ? sums.in_columns : sums.otherwise) += part.size();
  }
  for (Value result : graph.results) use_whole(result);
  std::unordered_set<uint64_t> chosen;
  for (const auto& [key, sums] : traffic) {
    const TensorType& type = graph.type(Value::from_key(key));
    if (sums.columns >= kFewestColumns && type.shape.back() >= kFewestColumns &&
        2 * sums.in_columns > type.size() + 2 * sums.otherwise) {
      chosen.insert(key);
    }
  }
  return chosen;
}

// The axes of a transpose that moves the first `count` to the end.
Ints rotation(size_t rank, size_t count) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin(), axes.begin() + count, axes.end());
  return axes;
}

}  // namespace

Graph with_columns_contiguous(Graph graph) {
  if (std::count_if(graph.nodes.begin(), graph.nodes.end(), takes_part) < kFewestColumns) {
    return graph;
  }
  const std::unordered_set<uint64_t> chosen = worth_turning(graph);
  if (chosen.empty()) return graph;
  std::unordered_map<uint64_t, Value> turned;  // by the keys of the source's values
  return rewrite(graph, [&](Rewriter& out, uint32_t id, Node node) {
    const uint64_t whole = takes_part(node) ? graph.nodes[id].inputs[0].key() : UINT64_MAX;
    if (!chosen.contains(whole) && !turned.contains(whole)) return out.add(std::move(node));
    const size_t rank = node.outputs[0].rank();
    const Ints forth = rotation(rank, rank - 1);
    if (!turned.contains(whole)) {
      // A transpose is a view, and this has it stored.
      const Value view = out.transpose(node.inputs[0], forth);
      turned[whole] = out.apply("concatenate", {view}, {{"axis", 0}}, out.graph.type(view));
    }
    const bool updates = node.inputs.size() > 1;
    node.inputs[0] = turned[whole];
    if (updates) node.inputs[1] = out.transpose(node.inputs[1], forth);
    for (const Attr& attr : graph.nodes[id].attrs.all()) {
      node.attrs.set({attr.name, permuted(attr.ints, forth)});
    }
    node.outputs[0].shape = permuted(node.outputs[0].shape, forth);
    const Value made = out.add(std::move(node));
    if (updates) turned[Value{id, 0}.key()] = made;
    return out.transpose(made, rotation(rank, 1));
  });
}

}  // namespace mg
