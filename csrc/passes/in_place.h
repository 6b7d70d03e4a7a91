// Lets a loop write a part of an array that it carries, at the cost of that part.
#pragma once

#include <optional>

#include "graph/loop.h"

namespace mg {

// The node's body, with `put` for the small writes that lead from a carry to its next value. Null
// if that changes nothing.
RegionPtr body_with_puts(const Node& loop);

// The input whose memory this output of a node can take over, if that input is dead afterwards.
std::optional<size_t> overwritten_input(const Node& node, size_t output);

// The same graph in an order where a value is read before it is overwritten, as far as can be.
Graph with_reads_first(const Graph& graph);

// A graph of one `put`, as a backend sees it. x is (outer, length, inner) and the updates are
// (outer, count, inner), in words.
struct PutLayout {
  explicit PutLayout(const Graph& graph);

  int64_t word_bytes;  // 1, 2 or 4
  int64_t outer, length, count, inner;
};

}  // namespace mg
