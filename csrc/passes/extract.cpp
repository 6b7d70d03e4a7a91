// Cuts closed graphs out of a recorded one: programs, and the regions of control flow.
#include <algorithm>
#include <set>
#include <unordered_map>

#include "graph/loop.h"
#include "passes/program.h"

namespace mg {
namespace {

// Passes recurse once for each level of control flow.
constexpr size_t kMaxNesting = 64;

void check_nesting(const std::vector<RegionPtr>& regions) {
  std::set<RegionPtr> level(regions.begin(), regions.end());
  for (size_t depth = 1; !level.empty(); ++depth) {
    if (depth > kMaxNesting) {
      fail(ErrorKind::Value, "branches and loops nest past the limit of ", kMaxNesting, " levels");
    }
    std::set<RegionPtr> inner;
    for (const RegionPtr& region : level) {
      for (const Node& node : region->nodes) {
        for (const auto& [name, found] : regions_of(node)) inner.insert(found);
      }
    }
    level = std::move(inner);
  }
}

// The nodes before a region that its gradients pass through. It must compute those again, since
// as parameters they would not depend on anything.
std::set<uint32_t> differentiated_before(const Graph& recorded, uint32_t first_node) {
  std::set<uint32_t> sources, found;
  for (size_t id = first_node; id < recorded.nodes.size(); ++id) {
    const Node& node = recorded.nodes[id];
    if (!node.is("gradients")) continue;
    for (size_t i = 1; i < node.inputs.size(); ++i) sources.insert(node.inputs[i].node);
  }
  for (uint32_t id = sources.empty() ? first_node : *sources.begin(); id < first_node; ++id) {
    for (Value input : recorded.nodes[id].inputs) {
      if (sources.contains(input.node) || found.contains(input.node)) found.insert(id);
    }
  }
  return found;
}

std::string describe(const Node& node) {
  return node.origin ? text(*node.origin) : text(node.name());
}

// In recorded order. The cost follows what is found, since a recorded graph may be far larger.
std::set<uint32_t> nodes_under(const Graph& graph, const Values& roots,
                               const std::function<bool(Value)>& is_boundary) {
  std::set<uint32_t> found;
  for (Values pending = roots; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (is_boundary(value) || !found.insert(value.node).second) continue;
    const Node& node = graph.producer(value);
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    for (const SizeInput& size : node.sizes) pending.push_back(size.value);
  }
  return found;
}

// Copies nodes into a closed graph.
struct Copier {
  const Graph& source;
  Graph graph = {};
  std::unordered_map<uint64_t, Value> moved = {};

  void add_parameter(Value value) {
    moved[value.key()] = graph.add_parameter(source.type(value), source.producer(value).origin);
  }

  void add_node(uint32_t id) {
    Node node = source.nodes[id];
    for (Value& input : node.inputs) input = moved.at(input.key());
    for (SizeInput& size : node.sizes) size.value = moved.at(size.value.key());
    const auto count = static_cast<uint32_t>(node.outputs.size());
    const uint32_t copy = graph.add_unchecked(std::move(node));
    for (uint32_t i = 0; i < count; ++i) moved[Value{id, i}.key()] = {copy, i};
  }

  void add_result(Value value) { graph.results.push_back(moved.at(value.key())); }
};

// The assignment that stands for each variable: a later one only replaces one that it builds on.
std::vector<uint32_t> last_assignments(const Graph& recorded, const std::set<uint32_t>& live) {
  std::vector<uint32_t> last;
  std::unordered_map<uint32_t, size_t> by_variable;
  for (uint32_t id : live) {
    const Node& node = recorded.nodes[id];
    if (!node.is("assign")) continue;
    if (!recorded.producer(node.inputs[0]).is("variable")) {
      fail(ErrorKind::Value, describe(node), ": only a variable can be assigned");
    }
    const auto [entry, is_first] = by_variable.emplace(node.inputs[0].node, last.size());
    if (is_first) {
      last.push_back(id);
      continue;
    }
    uint32_t& earlier = last[entry->second];
    if (!nodes_under(recorded, {{id}}, [&](Value v) {
           return v.node < earlier;
         }).contains(earlier)) {
      fail(ErrorKind::Value, describe(recorded.producer(node.inputs[0])),
           " is assigned twice in one run, by ", describe(recorded.nodes[earlier]), " and by ",
           describe(node), "; base the second on read(after=first)");
    }
    earlier = id;
  }
  return last;
}

}  // namespace

std::vector<bool> size_parameters(const Graph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    for (const SizeInput& size : node.sizes) needed[size.value.node] = true;
    if (needed[id] && !node.is("shape") && !node.is("extent")) {
      for (Value input : node.inputs) needed[input.node] = true;
    }
    for (const auto& [name, region] : regions_of(node)) {
      const std::vector<bool> inner = size_parameters(*region);
      for (size_t i = 0; i < inner.size(); ++i) {
        if (inner[i]) needed[node.inputs[node.inputs.size() - inner.size() + i].node] = true;
      }
    }
  }
  std::vector<bool> result;
  for (Value parameter : graph.parameters) result.push_back(needed[parameter.node]);
  return result;
}

Program extract(const Graph& recorded, const Values& feeds, const Values& targets,
                const Values& operations) {
  Copier copier{recorded};
  for (Value feed : feeds) {
    const Node& node = recorded.producer(feed);
    if (!node.is("placeholder")) {
      fail(ErrorKind::Value, "only placeholders can be fed, not ", describe(node));
    }
    if (copier.moved.contains(feed.key())) fail(ErrorKind::Value, describe(node), " is fed twice");
    copier.add_parameter(feed);
  }

  Values roots = targets;
  roots.insert(roots.end(), operations.begin(), operations.end());
  const std::set<uint32_t> live = nodes_under(recorded, roots, [](Value) { return false; });

  Program program;
  for (Value feed : feeds) program.is_used.push_back(live.contains(feed.node));
  std::unordered_map<uint32_t, size_t> variable_index;
  for (uint32_t id : live) {
    const Node& node = recorded.nodes[id];
    if (node.is("variable")) {
      variable_index[id] = program.variables.size();
      program.variables.push_back(node.attrs.object<Payload>("state"));
      program.is_used.push_back(true);
      copier.add_parameter({id});
    } else if (node.is("parameter")) {
      fail(ErrorKind::Value, "a tensor made in the body of ", describe(node),
           " is used outside it");
    } else if (!node.is("placeholder")) {
      copier.add_node(id);
    } else if (!copier.moved.contains(Value{id}.key())) {
      fail(ErrorKind::Value, describe(node), " of type ", node.outputs[0],
           " is needed by the targets but is not fed");
    }
  }
  for (Value target : targets) copier.add_result(target);
  for (uint32_t id : last_assignments(recorded, live)) {
    copier.add_result({id});
    program.assigned.push_back(variable_index.at(recorded.nodes[id].inputs[0].node));
  }

  program.graph = std::move(copier.graph);
  program.feed_count = feeds.size();
  program.target_count = targets.size();
  program.is_size = size_parameters(program.graph);
  for (size_t i = feeds.size(); i < program.is_size.size(); ++i) {
    if (!program.is_size[i]) continue;
    fail(ErrorKind::Value, "a size depends on ",
         describe(program.graph.producer(program.graph.parameters[i])),
         ", but sizes may depend on shapes, constants and feeds only");
  }
  return program;
}

ClosedRegions close_regions(const Graph& recorded, uint32_t first_node, const Values& parameters,
                            const std::vector<Values>& results) {
  Values all_parameters = parameters;
  std::set<uint64_t> seen;
  for (Value parameter : parameters) seen.insert(parameter.key());
  const std::set<uint32_t> repeated = differentiated_before(recorded, first_node);
  auto is_outside = [&](Value value) {
    const Node& node = recorded.producer(value);
    const bool is_assign = node.is("assign");
    if (is_assign && value.node >= first_node && !node.attrs.flag("unconditional")) {
      fail(ErrorKind::Value, describe(node),
           ": a branch or a loop body cannot assign a variable; return the new value instead");
    }
    const bool is_earlier = value.node < first_node && !repeated.contains(value.node);
    const bool outside = is_earlier || is_assign || node.is("parameter") ||
                         node.is("placeholder") || node.is("variable");
    if (outside && seen.insert(value.key()).second) all_parameters.push_back(value);
    return outside;
  };
  std::vector<std::set<uint32_t>> bodies;
  for (const Values& roots : results) bodies.push_back(nodes_under(recorded, roots, is_outside));

  ClosedRegions closed;
  closed.captures.assign(all_parameters.begin() + parameters.size(), all_parameters.end());
  for (size_t i = 0; i < results.size(); ++i) {
    Copier copier{recorded};
    for (Value parameter : all_parameters) copier.add_parameter(parameter);
    for (uint32_t id : bodies[i]) copier.add_node(id);
    for (Value result : results[i]) copier.add_result(result);
    closed.regions.push_back(std::make_shared<Graph>(std::move(copier.graph)));
  }
  check_nesting(closed.regions);
  return closed;
}

std::vector<std::pair<std::string, RegionPtr>> regions_of(const Node& node) {
  if (is_loop(node)) return {{"body", node.attrs.object<Graph>("body")}};
  if (!node.is("cond")) return {};
  return {{"then", node.attrs.object<Graph>("then")}, {"else", node.attrs.object<Graph>("else")}};
}

}  // namespace mg
