// Makes a recorded graph concrete for one set of argument shapes.
#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>

#include "graph/expr.h"
#include "graph/gradient.h"
#include "passes/counted_loops.h"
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

Graph resolve(const Graph& graph, const std::vector<Argument>& arguments, bool is_region = true);

// Constants are passed by value, so that they fold inside; a loop's carries change and cannot be.
RegionPtr resolve_region(const Node& node, const Graph& region, const Exprs& inputs) {
  const size_t sliced = node.is("loop") ? node.attrs.integer("sliced") : 0;
  const size_t carries = is_loop(node) ? carry_count(node) : 0;
  const size_t first = inputs.size() - region.parameters.size();
  const std::vector<bool> is_size = size_parameters(region);
  std::vector<Argument> arguments;
  for (size_t i = 0; i < region.parameters.size(); ++i) {
    const Expr input = inputs[first + i];
    Argument& argument = arguments.emplace_back(Argument{input.type()});
    if (i >= carries + sliced) {
      argument.value = is_size[i] ? force(input) : input.constant();
    } else if (i >= carries) {
      if (input.rank() == 0) fail(ErrorKind::Value, "a tensor that is scanned over needs an axis");
      argument.type.shape.erase(argument.type.shape.begin());
    }
  }
  return std::make_shared<Graph>(resolve(region, arguments));
}

bool can_wait(const Error& error) {
  return error.kind == ErrorKind::Index || error.kind == ErrorKind::Value;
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
  const bool repeats = node.is("while");
  if (double holds; is_uniform(inputs[0], holds)) {
    if (repeats && !holds) return Exprs(&inputs[1], &inputs[1] + node.outputs.size());
    const char* name = repeats ? "body" : holds ? "then" : "else";
    const RegionPtr taken = resolve_region(node, *attrs.object<Graph>(name), inputs);
    for (const auto& named : regions) attrs.set({named.first, taken});
    return builder.add(*node.op, inputs, std::move(attrs));
  }
  std::optional<std::pair<std::string, Error>> failed;
  std::vector<TensorType> types;
  if (repeats) {
    for (size_t i = 0; i <= node.outputs.size(); ++i) types.push_back(inputs[i].type());
  }
  for (const auto& [name, region] : regions) {
    try {
      const RegionPtr resolved = resolve_region(node, *region, inputs);
      types = result_types(*resolved);
      attrs.set({name, resolved});
    } catch (const Error& error) {
      if (failed || !can_wait(error)) throw;
      failed = {name, error};
    }
  }
  if (failed) attrs.set({failed->first, failing_region(failed->second, inputs, types)});
  return builder.add(*node.op, inputs, std::move(attrs));
}

// The body of a loop that has no turns need not suit its inputs. What it would have stacked then
// has the recorded shape, with 0 for an unknown extent.
Exprs without_turns(Builder& builder, const Node& node, const Exprs& inputs) {
  Exprs outputs(inputs.begin(), inputs.begin() + carry_count(node));
  for (size_t i = outputs.size(); i < node.outputs.size(); ++i) {
    Shape shape = node.outputs[i].ranked ? node.outputs[i].shape : Shape{0};
    for (int64_t& extent : shape) extent = std::max<int64_t>(extent, 0);
    outputs.push_back(full(builder, {node.outputs[i].dtype, shape}, 0));
  }
  return outputs;
}

Exprs resolve_counted(Builder& builder, Node node, const Exprs& inputs) {
  const bool has_turns = node.attrs.integer("length") > 0;
  if (!has_turns && node.outputs.size() == carry_count(node) && !node.attrs.integer("sliced")) {
    return without_turns(builder, node, inputs);
  }
  try {
    node.attrs.set({"body", resolve_region(node, *node.attrs.object<Graph>("body"), inputs)});
  } catch (const Error& error) {
    if (has_turns || !can_wait(error)) throw;
    return without_turns(builder, node, inputs);
  }
  builder.add(*node.op, inputs, node.attrs);  // for its rule, which OpenLoop relies on
  Builder body;
  return OpenLoop(builder, body, node, inputs).close();
}

// The first release recorded a counted loop as a `while` with `trips`.
Exprs resolve_trips(Builder& builder, Node node, const Exprs& inputs) {
  Graph body = *node.attrs.object<Graph>("body");
  body.results.erase(body.results.begin());
  node.op = &op_named("loop");
  node.attrs = {{"body", std::make_shared<Graph>(body.pruned())},
                {"carries", node.outputs.size()},
                {"sliced", 0},
                {"length", node.attrs.integer("trips")}};
  return resolve_counted(builder, std::move(node), {inputs.begin() + 1, inputs.end()});
}

// The gradient of a recurrent layer needs its loop, so that gives the layer's results too.
Exprs as_its_loop(const Exprs& outputs) {
  if (!outputs[0].is("recurrent")) return outputs;
  const Node& node = outputs[0].node();
  Exprs inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(widened(outputs[0].input(i)));
  Call call{outputs[0].builder(), *node.op, inputs, node.attrs, node.outputs};
  Exprs results = node.op->decompose(call);
  for (Expr& result : results) result = cast(result, outputs[0].dtype());
  return results;
}

// Resolves sizes and expands gradients. `watch` and `stop_gradient` stay, for outer gradients.
Graph resolve(const Graph& graph, const std::vector<Argument>& arguments, bool is_region) {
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
  const std::vector<bool> is_differentiated = differentiated_nodes(graph);

  return builder.finish(
      rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& all) {
        if (watched.empty() && !is_region && node.is("stop_gradient")) return all;
        Exprs inputs(all.begin(), all.begin() + node.inputs.size());
        for (size_t i = 0; i < inputs.size(); ++i) {
          const auto found = watched.find(node.inputs[i].key());
          if (found == watched.end()) continue;
          if (!found->second) found->second = watch(inputs[i]);
          inputs[i] = found->second;
        }
        Attrs attrs = with_sizes(node, Exprs(all.begin() + inputs.size(), all.end()));
        if (node.is("loop") || (node.is("while") && attrs.has("trips"))) {
          Node sized = node;
          sized.attrs = std::move(attrs);
          return (node.is("loop") ? resolve_counted : resolve_trips)(builder, sized, inputs);
        }
        if (!regions_of(node).empty()) return resolve_control(node, inputs, std::move(attrs));
        const bool varies = is_differentiated[&node - graph.nodes.data()];
        Exprs outputs = builder.add(*node.op, inputs, std::move(attrs));
        if (!varies) return outputs;
        return node.is("recurrent") ? as_its_loop(outputs) : recognised_for_gradient(outputs);
      }));
}

// Rebuilds a concrete graph and its regions, without what only gradients needed.
Graph without_markers(const Graph& graph) {
  Builder builder;
  const Exprs parameters = parameters_like(builder, graph);
  const auto finished = [](const Graph& region) { return apply_patterns(without_markers(region)); };
  const bool has_loops = std::any_of(graph.nodes.begin(), graph.nodes.end(), is_loop);
  const auto needed = has_loops ? needed_values(graph) : std::unordered_set<uint64_t>{};
  return builder.finish(rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& in) {
    if (node.is("watch") || node.is("stop_gradient")) return in;
    if (node.is("loop")) {
      const auto id = static_cast<uint32_t>(&node - graph.nodes.data());
      const auto is_needed = [&](uint32_t i) { return needed.contains(Value{id, i}.key()); };
      return add_needed_part(builder, node, in, is_needed, finished);
    }
    Attrs attrs = node.attrs;
    for (const auto& [name, region] : regions_of(node)) {
      attrs.set({name, std::make_shared<Graph>(finished(*region))});
    }
    return builder.add(*node.op, in, std::move(attrs));
  }));
}

bool has_markers_or_regions(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op->traits & kOpaque && !node.is("parameter")) return true;
  }
  return false;
}

}  // namespace

std::vector<bool> differentiated_nodes(const Graph& graph) {
  std::vector<bool> varies(graph.nodes.size());
  Values losses;
  for (const Node& node : graph.nodes) {
    if (!node.is("gradients")) continue;
    losses.push_back(node.inputs[0]);
    for (size_t i = 1; i < node.inputs.size(); ++i) varies[node.inputs[i].node] = true;
  }
  if (losses.empty()) return varies;
  const std::vector<bool> is_live = graph.live_nodes(losses);
  for (size_t id = 0; id < varies.size(); ++id) {
    for (const Value input : graph.nodes[id].inputs) {
      if (is_live[id] && varies[input.node]) varies[id] = true;
    }
  }
  return varies;
}

Graph specialise(const Graph& graph, const std::vector<Argument>& arguments) {
  Graph concrete = resolve(graph, arguments, false);
  if (has_markers_or_regions(concrete)) concrete = without_markers(concrete);
  return apply_patterns(std::move(concrete));
}

}  // namespace mg
