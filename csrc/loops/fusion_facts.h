// What fusion needs to know of each node before it groups them.
#pragma once

#include "loops/loop_space.h"

namespace mg {

enum class Role : uint8_t {
  Leaf,     // a parameter or a constant
  Literal,  // a constant of one element
  Alias,    // its input's elements in the same order
  View,
  Iota,
  Elementwise,
  Reduction,
  Concatenate,
  SliceUpdate,
  Whole,  // the backend runs it
};

struct NodeFacts {
  Role role = Role::Whole;
  Value source = {};  // of an alias: the first value up its chain that is not one
  // What computing one element again from stored values takes. An operation that is not simple
  // counts as many, and an operand that is broadcast widely as nothing.
  int loads = 0, operations = 0;
  // The length of the contiguous rows that it, or an operand of its own size, reduces; else 0.
  int64_t row_length = 0;
};

std::vector<NodeFacts> gather_facts(const Graph& graph);

// How a view, an iota or an elementwise node reads that input. An iota reads its own values.
View input_view(const Graph& graph, const Node& node, size_t input = 0);
// A reduction's input, with the result's axes first and the reduced ones last.
View reduction_view(const Graph& graph, const Node& node);
// Where a slice_update's update lies in its result.
View update_view(const Graph& graph, const Node& node);

}  // namespace mg
