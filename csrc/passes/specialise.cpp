// Makes a recorded graph concrete for one set of argument shapes.
#include <optional>
#include <set>
#include <unordered_map>

#include "graph/expr.h"
#include "graph/gradient.h"
#include "graph/region.h"
#include "passes/patterns.h"
#include "passes/program.h"

namespace mg {
namespace {

// The value of something that a size depends on, even if it was too large to fold.
ConstantPtr force(Expr x) {
  if (x.is("constant")) return x.constant();
  const Builder& builder = x.builder();
  std::set<uint32_t> needed;
  for (Values pending = {x.value()}; !pending.empty();) {
    const uint32_t id = pending.back().node;
    pending.pop_back();
    if (!needed.insert(id).second) continue;
    const Node& node = builder.node(id);
    if (node.is("parameter")) {
      fail(ErrorKind::Value, builder.origin ? text(*builder.origin, ": ") : "",
           "a size cannot depend on a value that changes in a loop; use dynamic_slice");
    }
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  Graph graph;
  std::unordered_map<uint32_t, uint32_t> moved;
  for (uint32_t id : needed) {
    Node node = builder.node(id);
    for (Value& input : node.inputs) input.node = moved[input.node];
    moved[id] = graph.add_unchecked(std::move(node));
  }
  graph.results = {{moved[x.value().node], x.value().index}};
  return Constant::copy_of(x.type(), evaluate(graph).get());
}

Attrs with_sizes(const Node& node, const Exprs& sizes) {
  Attrs attrs = node.attrs;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const SizeInput& size = node.sizes[i];
    if (sizes[i].size() != 1) {
      fail(ErrorKind::Value, node.name(), ": '", size.attr, "' takes single integers, not ",
           sizes[i].type());
    }
    const int64_t value = integer_value(force(sizes[i])->bytes().get(), sizes[i].dtype());
    for (Attr attr : attrs.all()) {
      if (attr.name != size.attr) continue;
      attr.ints.at(size.position) = std::max(value, kDeferred + 1);
      attrs.set(std::move(attr));
      break;
    }
  }
  return attrs;
}

Graph resolve(const Graph& graph, const std::vector<Argument>& arguments);

// Constants are passed by value, so that they fold inside; a loop's carries change and cannot be.
RegionPtr resolve_region(const Node& node, const Graph& region, const Exprs& inputs) {
  const size_t carries = node.is("while") ? region.results.size() - 1 : 0;
  const std::vector<bool> is_size = size_parameters(region);
  std::vector<Argument> arguments;
  for (size_t i = 0; i < region.parameters.size(); ++i) {
    const Expr input = inputs[i + 1];
    arguments.push_back({input.type()});
    if (i >= carries) arguments[i].value = is_size[i] ? force(input) : input.constant();
  }
  return std::make_shared<Graph>(resolve(region, arguments));
}

// Stands for a region that cannot be built for these shapes, and fails when it runs. Its results
// depend on its parameters, so that its gradient fails too.
RegionPtr failing_region(const Error& error, const Exprs& inputs,
                         const std::vector<TensorType>& types) {
  Builder builder;
  const Expr poison = checked(scalar(builder, 0, DType::Float32), scalar(builder, 1, DType::Bool),
                              error.kind, error.what());
  Expr total = poison;
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Expr x = builder.parameter(inputs[i].type());
    if (!is_inexact(x.dtype())) continue;
    total = total + reshape(sum(cast(x, poison.dtype()) * poison, all_axes(x.rank())), {});
  }
  Exprs results;
  for (const TensorType& type : types) {
    const Expr result = broadcast_to(cast(total, type.dtype), type.shape);
    results.push_back(checked(result, full_like(total > 0, 1), error.kind, error.what()));
  }
  return std::make_shared<Graph>(builder.finish(results));
}

std::vector<TensorType> result_types(const Graph& graph) {
  std::vector<TensorType> types;
  for (Value result : graph.results) types.push_back(graph.type(result));
  return types;
}

// A region may be there for other shapes than these, like one that reads x[0] if x is not empty. So
// a bad index or shape in it is raised by a run that reaches it, unless every run does.
Exprs resolve_control(const Node& node, const Exprs& inputs, Attrs attrs) {
  Builder& builder = inputs[0].builder();
  const auto regions = regions_of(node);
  const bool is_loop = node.is("while");
  if (double holds; is_uniform(inputs[0], holds)) {
    if (is_loop && !holds) return Exprs(&inputs[1], &inputs[1] + node.outputs.size());
    const char* name = is_loop ? "body" : holds ? "then" : "else";
    const RegionPtr taken = resolve_region(node, *attrs.object<Graph>(name), inputs);
    for (const auto& named : regions) attrs.set({named.first, taken});
    return builder.add(*node.op, inputs, std::move(attrs));
  }
  std::optional<std::pair<std::string, Error>> failed;
  std::vector<TensorType> types;
  if (is_loop) {
    for (size_t i = 0; i <= node.outputs.size(); ++i) types.push_back(inputs[i].type());
  }
  for (const auto& [name, region] : regions) {
    try {
      const RegionPtr resolved = resolve_region(node, *region, inputs);
      types = result_types(*resolved);
      attrs.set({name, resolved});
    } catch (const Error& error) {
      const bool can_wait = error.kind == ErrorKind::Index || error.kind == ErrorKind::Value;
      if (failed || !can_wait) throw;
      failed = {name, error};
    }
  }
  if (failed) attrs.set({failed->first, failing_region(failed->second, inputs, types)});
  return builder.add(*node.op, inputs, std::move(attrs));
}

// Resolves sizes and expands gradients. `watch` and `stop_gradient` stay, for outer gradients.
Graph resolve(const Graph& graph, const std::vector<Argument>& arguments) {
  Builder builder;
  Exprs parameters;
  for (size_t i = 0; i < arguments.size(); ++i) {
    builder.origin = graph.producer(graph.parameters[i]).origin;
    const Expr parameter = builder.parameter(arguments[i].type);
    parameters.push_back(arguments[i].value ? builder.constant(arguments[i].value) : parameter);
  }

  std::unordered_map<uint64_t, Expr> watched;
  for (const Node& node : graph.nodes) {
    if (!node.is("gradients")) continue;
    for (size_t i = 1; i < node.inputs.size(); ++i) watched[node.inputs[i].key()];
  }

  return builder.finish(
      rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& all) {
        Exprs inputs(all.begin(), all.begin() + node.inputs.size());
        for (size_t i = 0; i < inputs.size(); ++i) {
          const auto found = watched.find(node.inputs[i].key());
          if (found == watched.end()) continue;
          if (!found->second) found->second = watch(inputs[i]);
          inputs[i] = found->second;
        }
        Attrs attrs = with_sizes(node, Exprs(all.begin() + inputs.size(), all.end()));
        if (!regions_of(node).empty()) return resolve_control(node, inputs, std::move(attrs));
        return builder.add(*node.op, inputs, std::move(attrs));
      }));
}

// Rebuilds a concrete graph and its regions, without what only gradients needed.
Graph without_markers(const Graph& graph) {
  Builder builder;
  const Exprs parameters = parameters_like(builder, graph);
  return builder.finish(rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& in) {
    if (node.is("watch") || node.is("stop_gradient")) return in;
    Attrs attrs = node.attrs;
    for (const auto& [name, region] : regions_of(node)) {
      attrs.set({name, std::make_shared<Graph>(apply_patterns(without_markers(*region)))});
    }
    return builder.add(*node.op, in, std::move(attrs));
  }));
}

bool has_markers_or_regions(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op->traits & kOpaque) return true;
  }
  return false;
}

}  // namespace

Graph specialise(const Graph& graph, const std::vector<Argument>& arguments) {
  Graph concrete = resolve(graph, arguments);
  if (has_markers_or_regions(concrete)) concrete = without_markers(concrete);
  return apply_patterns(std::move(concrete));
}

}  // namespace mg
