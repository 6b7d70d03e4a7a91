// Orders a group of lane ops so that as few values as possible leave the registers.
#pragma once

#include <utility>

#include "cpu/loops/tile_graph.h"

namespace mg::cpu {

struct Chain {
  std::vector<ChainOp> ops;
  std::vector<View> views;
};

// `members` are Lane nodes of one domain and width, in order. `views`, by node, says where their
// other arguments lie and where the members that are wanted go. Temporaries take the first
// `temporary_bytes` of the kTileBuffers slot, which is raised as needed. The chain also draws
// `prefetched` into the cache.
Chain write_chain(const TileGraph& graph, const std::vector<int>& members,
                  const std::vector<View>& views, const std::vector<View>& prefetched,
                  int64_t& temporary_bytes);

// A tile's view as a routine running over `domain` sees it: a lone column becomes a row.
inline View seen_from(unsigned domain, View view) {
  if (domain == kAlongRows) view.column_step = std::exchange(view.row_step, 0);
  return view;
}

}  // namespace mg::cpu
