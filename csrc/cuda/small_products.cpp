#include "cuda/small_products.h"

#include <algorithm>

#include "graph/op.h"
#include "passes/rewriter.h"

namespace mg::cuda {
namespace {

constexpr int64_t kMostRows = 32, kMostTerms = 1 << 21;

bool is_small_product(const Graph& graph, const Node& node) {
  if (!node.is("matmul") && !node.is("conv_nhwc")) return false;
  const TensorType &x = graph.type(node.inputs[0]), &w = graph.type(node.inputs[1]);
  const int64_t depth = x.shape.back(), columns = node.outputs[0].shape.back();
  const int64_t rows = node.outputs[0].size() / columns;
  if (node.is("conv_nhwc") && (x.shape[0] != rows || w.shape.back() != depth)) return false;
  return is_half(x.dtype) && x.size() == rows * depth && w.size() == depth * columns &&
         (node.is("matmul") || node.attrs.ints("before") == Ints(x.rank() - 2, 0)) &&
         rows <= kMostRows && rows * w.size() <= kMostTerms;
}

Value as_sum(Rewriter& out, const Node& node) {
  const TensorType& result = node.outputs[0];
  const int64_t columns = result.shape.back(), rows = result.size() / columns;
  const int64_t depth = out.graph.type(node.inputs[0]).shape.back();
  // Not folded, since wide weights would take twice as long to read.
  const auto widened = [&](Value x, const Shape& shape) {
    return out.add({.op = &op_named("cast"),
                    .inputs = {out.reshape(x, shape)},
                    .attrs = {{"dtype", DType::Float32}},
                    .outputs = {{DType::Float32, shape}}});
  };
  Value w = node.inputs[1];
  if (node.is("matmul")) w = out.transpose(out.reshape(w, {depth, columns}), {1, 0});
  const Values factors = {widened(node.inputs[0], {rows, 1, depth}),
                          widened(w, {1, columns, depth})};
  const Value terms = out.apply("multiply", factors, {}, {DType::Float32, {rows, columns, depth}});
  const TensorType sums{DType::Float32, {rows, columns, 1}};
  Value total = out.apply("sum", {terms}, {{"axes", Ints{2}}}, sums);
  if (node.inputs.size() > 2) {
    total = out.apply("add", {total, widened(node.inputs[2], {1, columns, 1})}, {}, sums);
  }
  total = out.apply("cast", {total}, {{"dtype", result.dtype}}, {result.dtype, sums.shape});
  return out.reshape(total, result.shape);
}

}  // namespace

Graph with_small_products_as_sums(Graph graph) {
  const auto is_small = [&](const Node& node) { return is_small_product(graph, node); };
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_small)) return graph;
  return rewrite(graph, [&](Rewriter& out, uint32_t id, Node node) {
    return is_small(graph.nodes[id]) ? as_sum(out, node) : out.add(std::move(node));
  });
}

}  // namespace mg::cuda
