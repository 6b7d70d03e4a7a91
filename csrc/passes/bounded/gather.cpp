// Pads gathers and scatters. An index in the padding must neither raise nor write.
#include <algorithm>

#include "graph/expr.h"
#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

// The indices as int32, brought into the true extent as the op's mode says.
Padded in_range(Site& s, const Padded& given, Size n, int64_t axis) {
  Padder& p = s.p;
  expect(n.now > 0, "the axis is empty");
  const Padded indices = p.masked(given);
  Value at = p.value(indices);
  if (!s.attrs.has("mode")) return p.of(p.cast(at, DType::Int32), indices.extents);
  const std::string& mode = s.attrs.text("mode");
  if (n.is_fixed()) {
    const Attrs attrs = {{"extent", fixed(n)}, {"mode", mode}, {"axis", axis}};
    return p.of(p.add("wrap_index", {at}, attrs), indices.extents);
  }
  if (given.dtype == DType::UInt64) {
    at = p.add(mode == "wrap" ? "remainder" : "minimum", {at, p.scalar(n, given.dtype)});
  }
  const DType dtype = given.dtype == DType::Int32 ? DType::Int32 : DType::Int64;
  const auto number = [&](Size x) { return p.scalar(x, dtype); };
  at = p.cast(at, dtype);
  if (mode == "wrap") at = p.add("remainder", {at, number(n)});
  if (mode == "raise") {
    at = p.add("where", {p.add("less", {at, number(0)}), p.add("add", {at, number(n)}), at});
  }
  Value clipped = p.add("clip", {at, number(0), number(n - 1)});
  if (mode == "raise" && given.numbers) {
    for (const Size index : *given.numbers) require((0 - n <= index) * (index < n));
  } else if (mode == "raise") {
    clipped = p.add("check", {clipped, p.add("not_equal", {clipped, at})},
                    {{"kind", static_cast<int>(ErrorKind::Index)},
                     {"message", text("an index is out of range for axis ", axis)}});
  }
  return p.of(p.cast(clipped, DType::Int32), indices.extents);
}

// The op, on indices that are all in range.
Paddeds gathered(Site& s, const Sizes& extents) {
  if (s.attrs.has("mode")) s.attrs.set({"mode", "clip"});
  const Paddeds results = s.apply(extents);
  return s.varies ? Paddeds{s.p.masked(results[0])} : results;
}

Paddeds pad_take(Site& s) {
  const int64_t axis = s.attrs.integer("axis");
  Sizes extents = s[0].extents;
  s.inputs[1] = in_range(s, s[1], extents[axis], axis);
  extents.insert(extents.erase(extents.begin() + axis), s[1].extents.begin(), s[1].extents.end());
  return gathered(s, extents);
}

// Brings the indices into range, and gives the extents of what they select.
Sizes along_axis(Site& s) {
  const int64_t axis = s.attrs.integer("axis");
  Sizes extents = s[0].extents;
  s.inputs[1] = in_range(s, s[1], extents[axis], axis);
  extents[axis] = s[1].extent(axis);
  return broadcast_extents(extents, s[1].extents);
}

// The same for coordinates, of which `points` gets the shape.
Sizes at_coordinates(Site& s, size_t first, Sizes& points) {
  for (size_t i = first; i < s.inputs.size(); ++i) {
    const int64_t axis = i - first;
    const int64_t named = s.attrs.has("axes") ? s.attrs.ints("axes")[axis] : axis;
    s.inputs[i] = in_range(s, s[i], s[0].extent(axis), named);
    points = broadcast_extents(points, s[i].extents);
  }
  Sizes extents = points;
  extents.insert(extents.end(), s[0].extents.begin() + (s.inputs.size() - first),
                 s[0].extents.end());
  return extents;
}

// Updates from the padding of `indices` go to one more place along the axis, which is dropped.
Paddeds scattered(Site& s, int64_t axis, Padded& indices, Padded& updates, const Sizes& extents) {
  Padder& p = s.p;
  const Padded x = s[0];
  updates = p.broadcast(updates, broadcast_extents(extents, updates.extents));
  if (!indices.is_padded()) return gathered(s, x.extents);
  Ints none(x.rank(), 0), after = none;
  after[axis] = 1;
  Sizes longer = x.extents;
  longer[axis] = x.extent(axis).capacity + 1;
  const Attrs spare = {{"before", none}, {"after", after}, {"mode", "constant"}, {"value", 0.0}};
  s.inputs[0] = p.of(p.add("pad", {p.value(x)}, spare), longer);
  indices = p.masked(indices, all_axes(indices.rank()), x.extent(axis).capacity);
  return {window_of(p, gathered(s, longer)[0], axis, 0, x.extent(axis))};
}

Paddeds pad_scatter_along_axis(Site& s) {
  const Sizes extents = along_axis(s);
  return scattered(s, s.attrs.integer("axis"), s.inputs[1], s.inputs[2], extents);
}

Paddeds pad_scatter_nd(Site& s) {
  Sizes points;
  const Sizes extents = at_coordinates(s, 2, points);
  s.inputs[2] = s.p.broadcast(s[2], points);
  return scattered(s, 0, s.inputs[2], s.inputs[1], extents);
}

Paddeds pad_gather_nd(Site& s) {
  Sizes points;
  return gathered(s, at_coordinates(s, 1, points));
}

Paddeds pad_one_hot(Site& s) {
  Sizes extents = s[0].extents;
  extents.push_back(settled(s.sizes("classes")[0]));
  s.inputs[0] = s.p.masked(s[0]);
  return s.apply(extents);
}

}  // namespace

PaddingRules gather_rules() {
  return {
      {"take", pad_take},
      {"take_along_axis", [](Site& s) { return gathered(s, along_axis(s)); }},
      {"gather_nd", pad_gather_nd},
      {"scatter_along_axis", pad_scatter_along_axis},
      {"scatter_nd", pad_scatter_nd},
      {"one_hot", pad_one_hot},
      {"wrap_index",
       [](Site& s) {
         return Paddeds{in_range(s, s[0], s.sizes("extent")[0], s.attrs.integer("axis"))};
       }},
  };
}

}  // namespace mg::bounded
