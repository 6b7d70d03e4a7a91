#include "passes/tables.h"

#include <algorithm>
#include <cmath>

#include "graph/op.h"
#include "graph/pruning.h"

namespace mg {
namespace {

constexpr size_t kConstantBytesPerTableByte = 8;
// Of any value on the way to a table, which bounds the time that the host takes.
constexpr size_t kLargestStepBytes = 8 << 20;
// In elements of an elementwise op. Less would not repay the compile.
constexpr double kLeastSparedWork = 1 << 17;
constexpr double kWorkOfOtherOps = 4;

bool is_fixed_by_inputs(const Node& node) {
  // Quantised weights stay packed.
  if (node.is("parameter") || node.is("dequantize")) return false;
  if ((node.op->traits & kOpaque) && !node.is("check")) return false;
  return node.is("constant") || (node.outputs.size() == 1 && node.outputs[0].size() > 0 &&
                                 node.outputs[0].nbytes() <= kLargestStepBytes);
}

double own_work(const Node& node) {
  for (const char* name : {"constant", "reshape", "broadcast_to", "transpose", "slice", "check"}) {
    if (node.is(name)) return 0;
  }
  return double(node.outputs[0].size()) * (node.op->traits & kElementwise ? 1 : kWorkOfOtherOps);
}

// Per node, about how much work it takes from constants alone, or infinity if it needs more.
std::vector<double> work_from_constants(const Graph& graph) {
  std::vector<double> work;
  for (const Node& node : graph.nodes) {
    double total = is_fixed_by_inputs(node) ? own_work(node) : INFINITY;
    for (Value input : node.inputs) total += work[input.node];
    work.push_back(total);
  }
  return work;
}

// The last values on each path from the constants that are worth their room.
Values chosen_tables(const Graph& graph) {
  size_t room = 0;
  for (const Node& node : graph.nodes) {
    if (node.is("constant")) room += node.outputs[0].nbytes() / kConstantBytesPerTableByte;
  }
  const std::vector<double> work = work_from_constants(graph);
  std::vector<bool> is_wanted(graph.nodes.size());
  for (Value result : graph.results) is_wanted[result.node] = true;
  Values tables;
  for (uint32_t id = uint32_t(graph.nodes.size()); id-- > 0;) {
    if (!is_wanted[id]) continue;
    const Node& node = graph.nodes[id];
    if (work[id] < INFINITY && !node.is("broadcast_to") && node.outputs[0].nbytes() <= room &&
        work[id] >= kLeastSparedWork + 2 * double(node.outputs[0].size())) {
      room -= node.outputs[0].nbytes();
      tables.push_back({id});
      continue;
    }
    for (Value input : node.inputs) is_wanted[input.node] = true;
  }
  return tables;
}

}  // namespace

Graph with_tables(Graph concrete, EvaluateAll evaluate_all) {
  const Values tables = chosen_tables(concrete);
  if (tables.empty()) return concrete;
  Graph recipe = concrete;
  recipe.parameters = {};
  recipe.results = tables;
  drop_dead_nodes(recipe);
  std::vector<Bytes> values;
  try {
    values = evaluate_all(recipe);
  } catch (const Error& error) {
    const bool is_fault = std::ranges::any_of(recipe.nodes, [&](const Node& node) {
      return node.is("check") && node.attrs.integer("kind") == int64_t(error.kind);
    });
    if (!is_fault) throw;
    return concrete;  // a run raises it, in its turn
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    Node& node = concrete.nodes[tables[i].node];
    node.op = &op_named("constant");
    node.inputs = {};
    node.attrs = {{"value", Constant::copy_of(node.outputs[0], values[i].get())}};
  }
  drop_dead_nodes(concrete);
  return concrete;
}

}  // namespace mg
