#include "passes/rolls.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/constant.h"
#include "graph/op.h"
#include "passes/rewriter.h"

namespace mg {
namespace {

constexpr int64_t kLeastRolled = 1 << 15;
constexpr int kDeepestSplit = 48;
constexpr uint32_t kUnused = UINT32_MAX, kShared = UINT32_MAX - 1;

struct Box {
  Ints starts;
  Shape shape;

  static Box all_of(const Shape& shape) { return {Ints(shape.size(), 0), shape}; }
  int64_t size() const { return element_count(shape); }
  bool covers_most_of(const TensorType& type) const { return 4 * size() >= 3 * type.size(); }

  Box moved(const Ints& by, int64_t sign) const {
    Box box = *this;
    for (size_t d = 0; d < by.size(); ++d) box.starts[d] += sign * by[d];
    return box;
  }
  Box within(const Box& other) const {
    Box box = *this;
    for (size_t d = 0; d < shape.size(); ++d) {
      const int64_t end = std::min(starts[d] + shape[d], other.starts[d] + other.shape[d]);
      box.starts[d] = std::max(starts[d], other.starts[d]);
      box.shape[d] = std::max<int64_t>(end - box.starts[d], 0);
    }
    return box;
  }
};

bool is_elementwise(const Node& node) {
  return (node.op->traits & kElementwise) && node.outputs.size() == 1;
}

bool is_plain_slice(const Node& node) {
  return node.is("slice") && node.attrs.ints("steps") == Ints(node.outputs[0].rank(), 1);
}

// Where each input of a concatenation lies in it.
std::vector<Box> places_in(const Graph& graph, const Node& node) {
  const int64_t axis = node.attrs.integer("axis");
  std::vector<Box> places;
  Ints starts(node.outputs[0].rank(), 0);
  for (Value input : node.inputs) {
    places.push_back({starts, graph.type(input).shape});
    starts[axis] += places.back().shape[axis];
  }
  return places;
}

// The input that is most of a large concatenation, if that is a slice.
std::optional<size_t> bulk_of(const Graph& graph, const Node& node) {
  if (!node.is("concatenate") || node.outputs[0].size() < kLeastRolled) return {};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Node& part = graph.producer(node.inputs[i]);
    if (is_plain_slice(part) &&
        Box::all_of(part.outputs[0].shape).covers_most_of(node.outputs[0])) {
      return i;
    }
  }
  return {};
}

class RollSplitter {
 public:
  explicit RollSplitter(const Graph& graph) : graph_(graph), owners_(graph.nodes.size(), kUnused) {
    find_owners();
    for (uint32_t id = 0; id < graph.nodes.size(); ++id) find_interior(id);
  }

  Graph run() {
    return rewrite(graph_, [&](Rewriter& out, uint32_t id, Node node) {
      const bool is_split = is_elementwise(node) && owners_[id] == id && rolled_.contains(id);
      return copies_.emplace_back(is_split ? in_parts(out, id) : out.add(std::move(node)));
    });
  }

 private:
  // A value with rolls in it, and where none of those wraps around.
  struct Rolled {
    Box interior;
    int depth;
  };
  using Parts = std::map<uint64_t, Value>;  // of one box, by value

  // An elementwise node's owner is the last of those of its shape that lead to all of its uses.
  void find_owners() {
    for (Value result : graph_.results) owners_[result.node] = kShared;
    for (uint32_t id = graph_.nodes.size(); id-- > 0;) {
      const Node& node = graph_.nodes[id];
      if (owners_[id] >= kShared || !is_elementwise(node)) owners_[id] = id;
      for (Value input : node.inputs) {
        const bool continues = is_elementwise(node) && has_shape_of(input, node);
        uint32_t& owner = owners_[input.node];
        owner = continues && (owner == kUnused || owner == owners_[id]) ? owners_[id] : kShared;
      }
    }
  }

  bool has_shape_of(Value input, const Node& node) const {
    return graph_.type(input).shape == node.outputs[0].shape;
  }

  // Null unless the node's parts are made from parts of that input's own inputs.
  const Rolled* followed(uint32_t id, Value input) const {
    const auto found = rolled_.find(input.node);
    const Node& node = graph_.nodes[id];
    if (found == rolled_.end() || (is_elementwise(node) && !has_shape_of(input, node))) {
      return nullptr;
    }
    const bool is_stored =
        is_elementwise(graph_.producer(input)) && owners_[input.node] == input.node;
    return is_stored ? nullptr : &found->second;
  }

  void find_interior(uint32_t id) {
    const Node& node = graph_.nodes[id];
    if (node.outputs.size() != 1 || node.outputs[0].size() < kLeastRolled) return;
    Rolled made{Box::all_of(node.outputs[0].shape), 0};
    const auto narrow = [&](Value input, const Ints& offset, int64_t sign) {
      const Rolled* rolled = followed(id, input);
      if (!rolled) return;
      made = {made.interior.within(rolled->interior.moved(offset, sign)),
              std::max(made.depth, rolled->depth + 1)};
    };
    if (const auto bulk = bulk_of(graph_, node)) {
      const Box place = places_in(graph_, node)[*bulk];
      made = {place, 1};
      narrow(node.inputs[*bulk], place.starts, 1);
    } else if (is_plain_slice(node)) {
      narrow(node.inputs[0], node.attrs.ints("starts"), -1);
    } else if (is_elementwise(node)) {
      for (Value input : node.inputs) narrow(input, {}, 1);
    }
    if (made.depth > 0 && made.depth <= kDeepestSplit &&
        made.interior.covers_most_of(node.outputs[0])) {
      rolled_[id] = std::move(made);
    }
  }

  // The recursion is no deeper than kDeepestSplit.
  Value part_of_input(Rewriter& out, uint32_t id, Value input, const Box& box, Parts& parts) {
    if (followed(id, input)) return part_of(out, input.node, box, parts);
    const Value whole{copies_[input.node].node, copies_[input.node].index + input.index};
    const TensorType& type = graph_.type(input);
    Box taken = Box::all_of(type.shape);
    for (size_t d = 0, from = box.shape.size() - type.rank(); d < type.rank(); ++d, ++from) {
      if (type.shape[d] != 1) taken.starts[d] = box.starts[from], taken.shape[d] = box.shape[from];
    }
    if (taken.shape == type.shape) return whole;
    return out.apply(
        "slice", {whole},
        {{"starts", taken.starts}, {"steps", Ints(type.rank(), 1)}, {"shape", taken.shape}},
        {type.dtype, taken.shape});
  }

  Value part_of(Rewriter& out, uint32_t id, const Box& box, Parts& parts) {
    Node node = graph_.nodes[id];
    Parts others;  // since no elementwise node lies beneath a slice or a concatenation
    if (node.is("slice")) {
      return part_of_input(out, id, node.inputs[0], box.moved(node.attrs.ints("starts"), 1),
                           others);
    }
    if (const auto known = parts.find(id); known != parts.end()) return known->second;
    Values inputs;
    if (is_elementwise(node)) {
      for (Value input : node.inputs) inputs.push_back(part_of_input(out, id, input, box, parts));
    } else {
      const std::vector<Box> places = places_in(graph_, node);
      for (size_t i = 0; i < places.size(); ++i) {
        const Box piece = box.within(places[i]).moved(places[i].starts, -1);
        others.clear();
        if (piece.size()) inputs.push_back(part_of_input(out, id, node.inputs[i], piece, others));
      }
      if (inputs.size() == 1) return parts[id] = inputs[0];
    }
    node.inputs = std::move(inputs);
    node.outputs[0].shape = box.shape;
    return parts[id] = out.add(std::move(node));
  }

  Value in_parts(Rewriter& out, uint32_t id) {
    const TensorType& type = graph_.nodes[id].outputs[0];
    const uint64_t zero[2] = {};
    Value whole = out.add({.op = &op_named("constant"),
                           .attrs = {{"value", Constant::copy_of({type.dtype}, zero)}},
                           .outputs = {{type.dtype}}});
    whole = out.add({&op_named("broadcast_to"), {whole}, {{"shape", type.shape}}, {type}});
    const auto fill = [&](const Box& box) {
      if (box.size() == 0) return;
      Parts parts;
      whole = out.add({&op_named("slice_update"),
                       {whole, part_of(out, id, box, parts)},
                       {{"starts", box.starts}, {"steps", Ints(type.rank(), 1)}},
                       {type}});
    };
    const Box& interior = rolled_.at(id).interior;
    fill(interior);
    Box rest = Box::all_of(type.shape);
    for (size_t d = 0; d < type.rank(); ++d) {
      const int64_t start = interior.starts[d], end = start + interior.shape[d];
      rest.shape[d] = start;
      fill(rest);
      rest.starts[d] = end, rest.shape[d] = type.shape[d] - end;
      fill(rest);
      rest.starts[d] = start, rest.shape[d] = end - start;
    }
    return whole;
  }

  const Graph& graph_;
  std::vector<uint32_t> owners_;
  std::map<uint32_t, Rolled> rolled_;
  Values copies_;  // by source node
};

}  // namespace

Graph with_rolls_as_slices(Graph graph) {
  const auto is_roll = [&](const Node& node) { return bulk_of(graph, node).has_value(); };
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_roll)) return graph;
  return RollSplitter(graph).run();
}

}  // namespace mg
