#include "graph/region.h"

#include <unordered_set>

#include "graph/constant.h"

namespace mg {

size_t constant_bytes(const Graph& graph, uint64_t first) {
  size_t total = 0;
  std::unordered_set<const Payload*> seen;
  for (std::vector<const Graph*> pending{&graph}; !pending.empty();) {
    const Graph& next = *pending.back();
    pending.pop_back();
    for (const Node& node : next.nodes) {
      for (const Attr& attr : node.attrs.all()) {
        const Payload* object = attr.object.get();
        if (!object || !seen.insert(object).second) continue;
        if (const auto* region = dynamic_cast<const Graph*>(object)) pending.push_back(region);
        const auto* constant = dynamic_cast<const Constant*>(object);
        if (constant && constant->id() >= first) total += constant->type().nbytes();
      }
    }
  }
  return total;
}

}  // namespace mg
