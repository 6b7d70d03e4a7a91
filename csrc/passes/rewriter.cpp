#include "passes/rewriter.h"

#include <algorithm>
#include <unordered_set>

#include "graph/constant.h"
#include "graph/op.h"
#include "graph/pruning.h"

namespace mg {

Value Rewriter::apply(std::string_view op, Values inputs, Attrs attrs, TensorType type) {
  Node node{.op = &op_named(op),
            .inputs = inputs,
            .attrs = std::move(attrs),
            .outputs = {std::move(type)},
            .origin = graph.producer(inputs[0]).origin};
  std::vector<ConstantPtr> constants;
  for (Value input : inputs) constants.push_back(constant_of(graph, input));
  if (std::count(constants.begin(), constants.end(), nullptr) == 0) {
    node.attrs = {{"value", Constant::folded(node, 0, std::move(constants))}};
    node.op = &op_named("constant");
    node.inputs = {};
  }
  return add(std::move(node));
}

Value Rewriter::add_view(std::string_view op, Value x, Attrs attrs, Shape shape) {
  return apply(op, {x}, std::move(attrs), {graph.type(x).dtype, std::move(shape)});
}

Value Rewriter::reshape(Value x, Shape shape) {
  if (graph.producer(x).is("reshape") && graph.type(x).shape != shape) {
    x = graph.producer(x).inputs[0];
  }
  if (graph.type(x).shape == shape) return x;
  return add_view("reshape", x, {{"shape", shape}}, shape);
}

Value Rewriter::transpose(Value x, const Ints& axes) {
  Ints order = axes;
  while (graph.producer(x).is("transpose")) {
    order = permuted(graph.producer(x).attrs.ints("axes"), order);
    x = graph.producer(x).inputs[0];
  }
  const Shape shape = graph.type(x).shape;
  Ints moved = order;
  std::erase_if(moved, [&](int64_t axis) { return shape[axis] == 1; });
  if (std::is_sorted(moved.begin(), moved.end())) return reshape(x, permuted(shape, order));
  return add_view("transpose", x, {{"axes", order}}, permuted(shape, order));
}

Graph Rewriter::finish(Values parameters, const Values& results) {
  graph.parameters = std::move(parameters);
  std::unordered_set<uint64_t> seen;
  for (size_t i = 0; i < results.size(); ++i) {
    Value result = results[i];
    // Views that cancel can leave a result that is another result, or a parameter.
    if (!seen.insert(result.key()).second || graph.producer(result).is("parameter")) {
      const Shape& shape = source_.type(source_.results[i]).shape;
      result = add_view("reshape", result, {{"shape", shape}}, shape);
    }
    graph.results.push_back(result);
  }
  drop_dead_nodes(graph);
  return std::move(graph);
}

Graph rewrite(const Graph& source,
              const std::function<Value(Rewriter& out, uint32_t id, Node node)>& translate) {
  Rewriter out(source);
  Values copies;  // by source node
  const auto copied = [&](Values values) {
    for (Value& value : values) {
      value = {copies[value.node].node, copies[value.node].index + value.index};
    }
    return values;
  };
  for (uint32_t id = 0; id < source.nodes.size(); ++id) {
    Node node = source.nodes[id];
    node.inputs = copied(node.inputs);
    copies.push_back(translate(out, id, std::move(node)));
  }
  return out.finish(copied(source.parameters), copied(source.results));
}

}  // namespace mg
