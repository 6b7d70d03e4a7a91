#include "passes/vector_products.h"

#include <map>
#include <optional>

#include "passes/rewriter.h"

namespace mg {
namespace {

constexpr int64_t kLeastComputedMatrix = 1 << 15;
// A smaller matrix stays in a near cache, and several rows of a pair's must fit into one.
constexpr size_t kLeastPairedBytes = 2 << 20;
constexpr int64_t kShortestPairedRow = 32, kLongestPairedRow = 1 << 17, kFewestPairedRows = 64;

struct VectorProduct {
  Value given;   // the operand that is a matrix
  Value matrix;  // the same, before any transpose
  Value vector;
  bool is_per_row;  // whether the result has an element for each row of `matrix`
};

std::optional<VectorProduct> as_vector_product(const Graph& graph, const Node& node) {
  if (!node.is("matmul") || node.inputs.size() != 2) return {};
  const TensorType& result = node.outputs[0];
  if (result.rank() != 2 || !is_float(result.dtype) || is_half(result.dtype)) return {};
  const bool is_column = result.shape[1] == 1;
  if (is_column == (result.shape[0] == 1)) return {};
  const Value given = node.inputs[!is_column];
  const Node& producer = graph.producer(given);
  const bool is_turned = producer.is("transpose") && producer.attrs.ints("axes")[0] == 1;
  return VectorProduct{given, is_turned ? producer.inputs[0] : given, node.inputs[is_column],
                       is_column != is_turned};
}

Value before_reshapes(const Graph& graph, Value value) {
  while (graph.producer(value).is("reshape")) value = graph.producer(value).inputs[0];
  return value;
}

bool suits_a_pair(const Graph& graph, Value matrix) {
  const TensorType& type = graph.type(matrix);
  const Node& producer = graph.producer(before_reshapes(graph, matrix));
  return type.nbytes() >= kLeastPairedBytes && type.shape[0] >= kFewestPairedRows &&
         type.shape[1] >= kShortestPairedRow && type.shape[1] <= kLongestPairedRow &&
         !producer.is("constant") && !producer.is("slice") && !producer.is("broadcast_to") &&
         !producer.is("transpose");
}

// By the earlier node of each pair, the later. That needs the earlier's result, or nothing after
// it.
std::map<uint32_t, uint32_t> find_pairs(const Graph& graph) {
  std::map<uint32_t, uint32_t> pairs;
  std::map<std::pair<uint64_t, bool>, uint32_t> waiting;  // by matrix and direction
  for (uint32_t id = 0; id < graph.nodes.size(); ++id) {
    const auto product = as_vector_product(graph, graph.nodes[id]);
    if (!product || !suits_a_pair(graph, product->matrix)) continue;
    const uint32_t source = before_reshapes(graph, product->vector).node;
    const auto other = waiting.find({product->matrix.key(), !product->is_per_row});
    if (other != waiting.end() &&
        (graph.nodes[source].inputs.empty() || source + product->is_per_row <= other->second)) {
      pairs[other->second] = id;
      waiting.erase(other);
    } else {
      waiting[{product->matrix.key(), product->is_per_row}] = id;
    }
  }
  return pairs;
}

}  // namespace

const Op kProductPair{"product_pair"};

Graph with_computed_products_as_sums(Graph graph) {
  std::vector<uint32_t> uses;
  std::vector<bool> is_computed(graph.nodes.size());
  bool has_any = false;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const auto product = as_vector_product(graph, graph.nodes[id]);
    if (!product || graph.type(product->matrix).size() < kLeastComputedMatrix ||
        !(graph.producer(product->matrix).op->traits & kElementwise)) {
      continue;
    }
    if (uses.empty()) uses = graph.use_counts();
    is_computed[id] = uses[product->matrix.node] == 1 && uses[product->given.node] == 1;
    has_any |= is_computed[id];
  }
  if (!has_any) return graph;
  return rewrite(graph, [&](Rewriter& out, uint32_t id, Node node) {
    if (!is_computed[id]) return out.add(std::move(node));
    const VectorProduct product = *as_vector_product(out.graph, node);
    const TensorType whole = out.graph.type(product.matrix);
    const int64_t axis = product.is_per_row;
    TensorType sums = whole;
    Shape along = whole.shape;
    sums.shape[axis] = along[1 - axis] = 1;
    const Value terms =
        out.apply("multiply", {product.matrix, out.reshape(product.vector, along)}, {}, whole);
    return out.reshape(out.apply("sum", {terms}, {{"axes", Ints{axis}}}, sums),
                       node.outputs[0].shape);
  });
}

Graph with_paired_products(Graph graph) {
  const std::map<uint32_t, uint32_t> pairs = find_pairs(graph);
  if (pairs.empty()) return graph;
  Values copies;
  std::map<uint32_t, Value> made_early;
  const auto copy_of = [&](Value value) {
    return Value{copies[value.node].node, copies[value.node].index + value.index};
  };
  const auto add_pair = [&](Rewriter& out, uint32_t id, uint32_t later) {
    VectorProduct rows = *as_vector_product(graph, graph.nodes[id]);
    VectorProduct columns = *as_vector_product(graph, graph.nodes[later]);
    const bool is_swapped = !rows.is_per_row;
    if (is_swapped) std::swap(rows, columns);
    const TensorType& type = graph.type(rows.matrix);
    Node pair{.op = &kProductPair,
              .inputs = {copy_of(rows.matrix)},
              .outputs = {{type.dtype, {type.shape[0]}}, {type.dtype, {type.shape[1]}}},
              .origin = graph.nodes[id].origin};
    for (Value vector : {rows.vector, columns.vector}) {
      vector = before_reshapes(graph, vector);
      if (vector.node > id && !made_early.contains(vector.node)) {  // it has no inputs
        made_early[vector.node] = out.add(graph.nodes[vector.node]);
      }
      if (vector.node == id) continue;
      pair.inputs.push_back(vector.node > id ? made_early[vector.node] : copy_of(vector));
    }
    const uint32_t node = out.add(std::move(pair)).node;
    made_early[later] = {node, !is_swapped};
    return Value{node, is_swapped};
  };
  return rewrite(graph, [&](Rewriter& out, uint32_t id, Node node) {
    if (pairs.contains(id)) made_early[id] = add_pair(out, id, pairs.at(id));
    const auto made = made_early.find(id);
    return copies.emplace_back(made == made_early.end()
                                   ? out.add(std::move(node))
                                   : out.reshape(made->second, node.outputs[0].shape));
  });
}

}  // namespace mg
