// Lets a run write a part of a variable, and a loop a part of what it carries, at that part's cost.
#pragma once

#include <optional>

#include "graph/loop.h"

namespace mg {

// A smaller array is copied sooner than a step of its own can write to it.
constexpr size_t kLeastBytesInPlace = 16 << 10;

// Pairs of (result, parameter), where the result is the parameter's next value.
using Successions = std::vector<std::pair<size_t, size_t>>;

// The node's body, with `put` for the small writes that lead from a carry to its next value. Null
// if that changes nothing.
RegionPtr body_with_puts(const Node& loop);
// The same for the variables of a program. These puts have the attribute `saves`.
std::optional<Graph> program_with_puts(const Graph& graph, const Successions& assigned);

// The input whose memory this output of a node can take over, if that input is dead afterwards.
std::optional<size_t> overwritten_input(const Node& node, size_t output);

// The same graph in an order where a value is read before it is overwritten, as far as can be.
Graph with_reads_first(const Graph& graph);

// A graph of one `put`, as a backend sees it. x is (outer, length, inner) and the updates are
// (outer, count, inner), in words. A step that saves has a second output, which gets the indices
// and, from `saved_rows` bytes on, the rows that they replace. Putting those back undoes the step.
struct PutLayout {
  explicit PutLayout(const Graph& graph);

  int64_t words() const { return outer * count * inner; }

  int64_t word_bytes;  // 1, 2 or 4
  int64_t outer, length, count, inner;
  int64_t saved_rows;
  bool saves, writes;  // both only if `count` is 1, as a row may otherwise be named twice
};

}  // namespace mg
