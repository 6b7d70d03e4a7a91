// The closed graphs inside `cond`, `while` and `loop` nodes. Their parameters stand for the node's
// inputs, less the predicate that the first two begin with.
#pragma once

#include "graph/graph.h"

namespace mg {

using RegionPtr = std::shared_ptr<const Graph>;

// By attribute name. Empty for any other node.
std::vector<std::pair<std::string, RegionPtr>> regions_of(const Node& node);

// Per parameter of a closed graph, whether a size depends on its contents.
std::vector<bool> size_parameters(const Graph& graph);

struct ClosedRegions {
  std::vector<RegionPtr> regions;
  Values captures;  // what follows `parameters` in each region's parameter list
};

// One region per list of results, of the nodes recorded from `first_node` on.
ClosedRegions close_regions(const Graph& recorded, uint32_t first_node, const Values& parameters,
                            const std::vector<Values>& results);

// The size of the distinct constants of a graph and its regions, from the one numbered `first` on.
size_t constant_bytes(const Graph& graph, uint64_t first = 0);

}  // namespace mg
