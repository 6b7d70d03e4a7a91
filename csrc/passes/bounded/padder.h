// What the rules of padding work with. Each tensor has room for its capacity on every axis, and
// holds its true elements in the corner at the origin. The rest may be anything, NaN included, so
// an op that reads along a padded axis masks it first. The same goes for gradients: the gradient of
// a mask is a mask, so a rule masks whatever the gradient of its op would add up.
#pragma once

#include <functional>
#include <set>
#include <unordered_map>
#include <utility>

#include "passes/bounded.h"

namespace mg::bounded {

constexpr size_t kMaxLengths = 128;

struct Padded {
  DType dtype;
  Sizes extents;
  // Small arithmetic on shapes has its elements as formulas, and a value only once one is wanted.
  std::optional<Sizes> numbers = {};
  std::optional<Value> value = {};
  bool is_flat = false;  // the value is a vector that starts with the true elements
  bool varies = false;   // a gradient passes through it

  int64_t rank() const { return std::ssize(extents); }
  bool is_padded() const;
  bool is_padded(int64_t axis) const { return !extent(axis).is_fixed(); }
  Size extent(int64_t axis) const { return extents.at(axis < 0 ? axis + rank() : axis); }
  bool has_fixed_numbers() const;
  Shape capacity() const;
};
using Paddeds = std::vector<Padded>;

Shape capacity_of(const Sizes& sizes);
// Writes a recorded graph whose shapes are all known.
class Padder {
 public:
  Padder(Bounds& bounds, Graph& graph) : bounds(bounds), graph(graph) {}

  void declare_lengths();
  Value lengths() const { return lengths_; }
  // `varies`: whether a gradient from outside may pass through the parameters that vary.
  Paddeds walk(const Graph& source, Paddeds parameters, bool varies);

  Value add(std::string_view op, Values inputs, Attrs attrs = {});
  const TensorType& type(Value x) const { return graph.type(x); }
  Value value(const Padded& x);
  Value scalar(Size number, DType dtype = DType::Int32);
  Value cast(Value x, DType dtype);
  Value reshape(Value x, Shape shape);
  // 0, 1, 2 and so on, along one axis of a tensor of this rank, whose other extents are 1.
  Value positions(int64_t count, int64_t axis = 0, int64_t rank = 1);
  // An op of int32 positions and a number.
  Value with(std::string_view op, Value x, Size number) { return add(op, {x, scalar(number)}); }
  // Positions past either end are clipped.
  Value take(Value x, Value at, int64_t axis);

  Padded of(Value x, Sizes extents) const;
  // Its padding along those axes, or all, is `fill`. An infinity is an integer type's limit.
  Padded masked(Padded x, const Ints& axes, double fill = 0);
  Padded masked(const Padded& x);
  // Its padding along the axis repeats the last true element.
  Padded with_edge(Padded x, int64_t axis);
  Padded broadcast(const Padded& x, const Sizes& extents);

  Bounds& bounds;
  Graph& graph;
  OriginPtr origin;
  // Of ops that only move numbers: where each element of the result comes from.
  std::unordered_map<std::string, Ints> moves;

 private:
  Value lengths_;
  std::map<std::pair<uint32_t, DType>, Value> scalars_;
};

// One node to be padded.
struct Site {
  Padder& p;
  const Node& node;
  Paddeds inputs;
  Attrs attrs;                            // checked, with each size at its capacity
  std::vector<TensorType> outputs;        // as they truly are now
  std::map<std::string, Sizes> deferred;  // attributes that tensors supply
  std::vector<bool> is_used;              // per output
  bool varies;

  const Padded& operator[](size_t i) const { return inputs[i]; }
  // An attribute that the rule lets vary. All others must be fixed.
  Sizes sizes(const std::string& attr);
  // The op itself, on the inputs as they now are. Every output has these extents.
  Paddeds apply(const Sizes& extents);
  // The same for an op that treats apart the places along some axes of its first input, and keeps
  // those axes where they are. Nothing else may be padded.
  Paddeds apply_along(const Ints& axes);
  // Another op, padded by its own rule, as a part of this one.
  Padded compose(std::string_view op, Paddeds operands, Attrs given = {});
};

using PaddingRule = Paddeds (*)(Site&);
using PaddingRules = std::vector<std::pair<std::string_view, PaddingRule>>;
PaddingRules control_rules();
PaddingRules gather_rules();
PaddingRules neural_rules();
PaddingRules normalization_rules();
PaddingRules reduction_rules();
PaddingRules shapes_rules();

// elementwise.cpp
Sizes broadcast_extents(const Sizes& a, const Sizes& b);
Paddeds pad_elementwise(Site& site);

// numbers.cpp
std::optional<Sizes> numbers_in(const Constant& constant);
// The elements of the node's one output, if the host can compute them.
std::optional<Sizes> numbers_of(Site& site);

// shapes.cpp: to and from a vector that starts with the true elements.
Value compacted(Padder& p, const Padded& x);
Value spread(Padder& p, Value flat, const Sizes& extents, const Shape& capacity);

// indexing.cpp
PaddingRules indexing_rules();
// `count` elements along the axis, from `start`, `step` apart.
Padded window_of(Padder& p, Padded x, int64_t axis, Size start, Size count, int64_t step = 1);

}  // namespace mg::bounded
