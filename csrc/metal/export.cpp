#include "metal/export.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/region.h"
#include "metal/support.h"
#include "passes/host_fallback.h"
#include "runtime/region.h"

namespace mg::metal {
namespace {

bool package_supports(const Node& node, const std::vector<TensorType>& inputs) {
  return supports_among_others(node, inputs, kPackage);
}

// A package can hold an inverse, which is decomposed for it if it is complex.
bool needs_host(const Node& node) {
  return (node.op->traits & kHostFallback) && !node.is("inverse");
}

Lowered lower_for_oldest(const Graph& concrete) {
  const auto stays_whole = [](const Node& node, const std::vector<TensorType>& inputs) {
    return package_supports(node, inputs) ||
           (needs_host(node) && runs_on_host(node, inputs, package_supports));
  };
  return lower(concrete, stays_whole, {.unrolls = true, .has_runtime = false});
}

// Those of regions too.
std::vector<const Node*> all_nodes(const Graph& root) {
  std::vector<const Node*> nodes;
  std::vector<const Graph*> graphs = {&root};
  for (size_t next = 0; next < graphs.size(); ++next) {
    for (const Node& node : graphs[next]->nodes) {
      nodes.push_back(&node);
      for (const auto& [name, region] : regions_of(node)) graphs.push_back(region.get());
    }
  }
  return nodes;
}

std::string describe(const Node& node) {
  return node.origin ? text(*node.origin) : std::string(node.name());
}

// A sentence for each op of the user's that leaves the GPU.
std::vector<std::string> host_steps(const Graph& graph) {
  std::vector<std::string> found;
  for (const Node* node : all_nodes(graph)) {
    if (!needs_host(*node)) continue;
    const std::string sentence =
        text(describe(*node), ": MPSGraph has no '", node->name(),
             "', so it is a step on the host, which runs on a Mac but cannot be in a package");
    if (std::find(found.begin(), found.end(), sentence) == found.end()) found.push_back(sentence);
  }
  return found;
}

bool can_specialise(const Program& program, const std::vector<Argument>& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].type.is_concrete() || (program.is_size[i] && !arguments[i].value)) {
      return false;
    }
  }
  return true;
}

// The variables that are only read become constants. The assigned ones stay parameters.
Graph frozen(const Program& program, std::vector<Argument> arguments) {
  Builder builder;
  std::unordered_map<size_t, Expr> parameters;
  for (size_t i = 0; i < program.feed_count + program.assigned.size(); ++i) {
    const size_t first = program.feed_count;
    const size_t place = i < first ? i : first + program.assigned[i - first];
    parameters.emplace(place, builder.parameter(arguments[place].type));
    arguments[place].value = nullptr;
  }
  Exprs inputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    inputs.push_back(parameters.contains(i) ? parameters.at(i)
                                            : builder.constant(arguments[i].value));
  }
  return builder.finish(builder.inline_graph(specialise(program.graph, arguments), inputs));
}

}  // namespace

std::vector<std::string> obstacles(const Program& program, const std::vector<Argument>& arguments) {
  std::vector<std::string> found;
  for (const Node* node : all_nodes(program.graph)) {
    if (!node->is("kernel")) continue;
    const size_t buffers = node->inputs.size() + node->outputs.size();
    if (!node->attrs.object<KernelDefinition>("kernel")->runs_on("metal")) {
      found.push_back(text(describe(*node), ": this kernel has no metal= body"));
    } else if (buffers > kMaxKernelBuffers) {
      found.push_back(text(describe(*node), ": a Metal kernel takes at most ", kMaxKernelBuffers,
                           " buffers, and this one has ", buffers));
    }
  }
  try {
    const std::vector<std::string> steps =
        can_specialise(program, arguments)
            ? host_steps(lower_for_oldest(specialise(program.graph, arguments)).graph)
            : host_steps(program.graph);
    found.insert(found.end(), steps.begin(), steps.end());
  } catch (const Error& error) {
    found.push_back(error.what());
  }
  return found;
}

Lowered lower_for_package(const Program& program, const std::vector<Argument>& arguments) {
  for (const Node* node : all_nodes(program.graph)) {
    if (!node->is("kernel")) continue;
    fail(ErrorKind::Value, "export: a package cannot hold a custom kernel: ", describe(*node));
  }
  if (!can_specialise(program, arguments)) {
    fail(ErrorKind::Value, "export: a package has fixed shapes, so no size may depend on a feed");
  }

  Lowered lowered = lower_for_oldest(frozen(program, arguments));
  if (const std::vector<std::string> steps = host_steps(lowered.graph); !steps.empty()) {
    fail(ErrorKind::Value, "export: ", steps[0],
         "; export the parts before and after it, or write it with linalg.inv, which a package can "
         "hold up to order 1,024");
  }
  const auto is_empty = [](const TensorType& type) { return type.size() == 0; };
  // An empty feed, such as a cache before the first token, is answered by now and is no input.
  std::unordered_set<const Node*> left_out;
  const std::vector<uint32_t> uses = lowered.graph.use_counts();
  for (const Value parameter : lowered.graph.parameters) {
    if (uses[parameter.node] == 0) left_out.insert(&lowered.graph.producer(parameter));
  }
  for (const Node* node : all_nodes(lowered.graph)) {
    if (left_out.contains(node)) continue;
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_empty)) continue;
    fail(ErrorKind::Value,
         "export: a package cannot hold an empty tensor: ", describe(*node));  // B5
  }
  return lowered;
}

}  // namespace mg::metal
