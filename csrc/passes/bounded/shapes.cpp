// Pads the ops that make, rearrange, repeat or join whole tensors.
#include <algorithm>

#include "graph/expr.h"
#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

Sizes settled_all(Sizes sizes) {
  for (Size& size : sizes) size = settled(size);
  return sizes;
}

// The axes up to the last that is padded. Those after it are rows, which stay whole.
Sizes outer_axes(Sizes extents) {
  while (!extents.empty() && extents.back().is_fixed()) extents.pop_back();
  return extents;
}

// Whether all the padding comes after all the true elements.
bool is_compact(const Sizes& extents) {
  const Sizes outer = outer_axes(extents);
  return outer.empty() ||
         std::all_of(outer.begin(), outer.end() - 1, [](Size n) { return n.capacity == 1; });
}

// Splits the axes into runs that are compact in themselves. Each has its true and padded size.
Sizes compact_runs(const Sizes& extents) {
  Sizes runs = {1};
  for (const Size extent : extents) {
    if (extent.is_fixed() || runs.back().capacity == 1) {
      runs.back() = runs.back() * extent;
    } else {
      runs.push_back(extent);
    }
  }
  return runs;
}

Paddeds pad_reshape(Site& s) {
  Sizes extents = s.sizes("shape");
  Size* inferred = nullptr;
  for (Size& extent : extents) {
    extent = extent.now == -1 ? Size(fixed(extent)) : settled(extent);
    if (extent.now == -1) *(inferred = &extent) = 1;
  }
  const Size total = product(s[0].extents);
  if (inferred) *inferred = settled(floored(total / product(extents)));
  same(total, product(extents));
  const Sizes from = compact_runs(s[0].extents), to = compact_runs(extents);
  const auto are_alike = [](Size a, Size b) { return a.now == b.now && a.capacity == b.capacity; };
  if (!s[0].is_flat && std::ranges::equal(from, to, are_alike)) {
    for (size_t i = 0; i < from.size(); ++i) same(from[i], to[i]);
    return {s.p.of(s.p.reshape(s.p.value(s[0]), capacity_of(extents)), extents)};
  }
  Padded flat{.dtype = s[0].dtype, .extents = extents, .value = compacted(s.p, s[0])};
  flat.is_flat = true;
  return {flat};
}

Paddeds pad_expand_dims(Site& s) {
  Sizes extents = s[0].extents;
  Ints axes = s.attrs.ints("axes");
  std::ranges::sort(axes);
  for (const int64_t axis : axes) extents.insert(extents.begin() + axis, 1);
  return s.apply(extents);
}

Paddeds pad_squeeze(Site& s) {
  Sizes extents;
  for (int64_t axis = 0; axis < s[0].rank(); ++axis) {
    const bool goes = s.attrs.has("axes") ? std::ranges::count(s.attrs.ints("axes"), axis)
                                          : s[0].extent(axis).now == 1;
    if (!goes) extents.push_back(s[0].extent(axis));
  }
  return s.apply(extents);
}

Paddeds pad_transpose(Site& s) {
  Sizes extents;
  for (const int64_t axis : s.attrs.ints("axes")) extents.push_back(s[0].extent(axis));
  return s.apply(extents);
}

Paddeds pad_move_axes(Site& s) {
  const Ints &source = s.attrs.ints("source"), &destination = s.attrs.ints("destination");
  Ints others = all_axes(s[0].rank());
  std::erase_if(others, [&](int64_t axis) { return std::ranges::count(source, axis); });
  Sizes extents;
  for (int64_t axis = 0, next = 0; axis < s[0].rank(); ++axis) {
    const size_t named = std::ranges::find(destination, axis) - destination.begin();
    extents.push_back(s[0].extent(named < source.size() ? source[named] : others[next++]));
  }
  return s.apply(extents);
}

Paddeds broadcast_to(Site& s, const Sizes& extents) {
  return {s.p.broadcast(s[0], broadcast_extents(s[0].extents, extents))};
}

// The extents that all inputs share, off that axis.
Sizes common_extents(const Site& s, int64_t free_axis) {
  Sizes extents = s[0].extents;
  for (const Padded& x : s.inputs) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (axis != free_axis) extents[axis] = same(extents[axis], x.extent(axis));
    }
  }
  return extents;
}

Paddeds pad_stack(Site& s) {
  Sizes extents = common_extents(s, -1);
  extents.insert(extents.begin() + s.attrs.integer("axis"), s.inputs.size());
  return s.apply(extents);
}

Value lengthened(Padder& p, Value x, int64_t axis, int64_t before, int64_t after, double fill = 0) {
  Ints befores(p.type(x).rank(), 0), afters = befores;
  befores[axis] = before;
  afters[axis] = after;
  return p.add("pad", {x},
               {{"before", befores}, {"after", afters}, {"mode", "constant"}, {"value", fill}});
}

// Each part is written over the padding of the one before.
Paddeds pad_concatenate(Site& s) {
  Padder& p = s.p;
  const int64_t axis = s.attrs.integer("axis");
  Sizes extents = common_extents(s, axis), ends;
  for (const Padded& x : s.inputs) {
    ends.push_back(ends.empty() ? x.extent(axis) : ends.back() + x.extent(axis));
  }
  extents[axis] = settled(ends.back());
  if (ends.size() == 1 || ends.end()[-2].is_fixed()) return s.apply(extents);
  const Shape shape = capacity_of(extents);
  Value whole = s[0].is_flat
                    ? spread(p, *s[0].value, s[0].extents, shape)
                    : lengthened(p, p.value(s[0]), axis, 0, shape[axis] - s[0].capacity()[axis]);
  for (size_t i = 1; i < s.inputs.size(); ++i) {
    Values inputs(2 + shape.size(), p.scalar(0));
    inputs[0] = whole;
    inputs[1] = p.value(s[i]);
    inputs[2 + axis] = p.scalar(ends[i - 1]);
    whole = p.add("dynamic_update_slice", inputs);
  }
  const Padded joined = p.of(whole, extents);
  return {s.varies ? p.masked(joined) : joined};
}

// Gathers along an axis, into this extent.
Padded taken(Site& s, const Padded& x, Value at, int64_t axis, Size extent) {
  Sizes extents = x.extents;
  extents[axis] = extent;
  const Padded result = s.p.of(s.p.take(s.p.value(x), at, axis), extents);
  return s.varies ? s.p.masked(result, {axis}) : result;
}

Paddeds pad_pad(Site& s) {
  Padder& p = s.p;
  const Sizes before = s.sizes("before"), after = s.sizes("after");
  const std::string& mode = s.attrs.text("mode");
  const double fill = s.attrs.real("value");
  Padded x = s[0];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size n = x.extent(axis), lead = fixed_if_steady(before[axis]);
    const Size trail = fixed_if_steady(after[axis]), total = settled(lead + n + trail);
    require((0 <= lead) * (0 <= trail));
    if (lead.capacity == 0 && trail.capacity == 0 && lead.is_fixed() && trail.is_fixed()) continue;
    if (mode == "constant") {
      expect(is_inexact(x.dtype) || std::abs(fill) <= kLargestExact, "its value is out of range");
      Sizes extents = x.extents;
      extents[axis] = lead.is_fixed() ? total : lead.capacity + n + trail.capacity;
      const Value filled = p.value(p.masked(x, {axis}, fill));
      x = p.of(lengthened(p, filled, axis, lead.capacity, trail.capacity, fill), extents);
      if (lead.is_fixed()) continue;
      require((lead <= lead.capacity) * (trail <= trail.capacity));
      x = taken(s, x, p.with("add", p.positions(total.capacity), lead.capacity - lead), axis,
                total);
      continue;
    }
    Value at = p.with("subtract", p.positions(total.capacity), lead);
    if (mode == "edge" || n.now == 1) {
      at = p.with("minimum", at, n - 1);
    } else {
      const int skipped = mode == "reflect";
      const Size period = mode == "wrap" ? n : (n - skipped) * 2;
      at = p.with("remainder", at, period);
      const Value mirrored = p.add("subtract", {p.scalar(period - (1 - skipped)), at});
      at = p.add("where", {p.with("less", at, n), at, mirrored});
    }
    x = taken(s, x, at, axis, total);
  }
  return {x};
}

Paddeds pad_tile(Site& s) {
  const Sizes repeats = s.sizes("repeats");
  Padded x = s[0];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size n = x.extent(axis), count = fixed_if_steady(repeats[axis]);
    if (count.is_fixed() && count.now == 1) continue;
    const Size total = settled(n * count);
    x = taken(s, x, s.p.with("remainder", s.p.positions(total.capacity), n), axis, total);
  }
  return {x};
}

Paddeds pad_flip(Site& s) {
  Padded x = s[0];
  for (const int64_t axis : s.attrs.ints("axes")) {
    x = window_of(s.p, x, axis, x.extent(axis) - 1, x.extent(axis), -1);
    x.varies = s.varies;
  }
  return {x};
}

// Each number depends on its place among the true elements alone.
Paddeds pad_random(Site& s) {
  const Sizes extents = settled_all(s.sizes("shape"));
  const Value flat = s.p.add(s.node.name(), {s.p.value(s[0])},
                             {{"shape", Shape{element_count(capacity_of(extents))}}});
  return {s.p.of(spread(s.p, flat, extents, capacity_of(extents)), extents)};
}

Paddeds keeping_extents(Site& s) { return s.apply(s[0].extents); }

}  // namespace

Value compacted(Padder& p, const Padded& x) {
  if (x.is_flat) return *x.value;
  const int64_t size = element_count(x.capacity());
  if (size == 0 || is_compact(x.extents)) return p.reshape(p.value(x), {size});
  const Sizes outer = outer_axes(x.extents);
  const int64_t rows = element_count(capacity_of(outer));
  // Each row moves on by the padding of every axis that has ended before it.
  const Value row = p.positions(rows);
  Value at = row;
  Size span = 1, stride = 1;
  for (size_t axis = outer.size(); axis-- > 1; stride = stride * outer[axis].capacity) {
    span = span * outer[axis];
    if (outer[axis].is_fixed()) continue;
    const Size gap = (outer[axis].capacity - outer[axis]) * stride;
    const Value ended = p.with("floor_divide", p.with("minimum", row, product(outer) - 1), span);
    at = p.add("add", {at, p.with("multiply", ended, gap)});
  }
  const Value moved = p.take(p.reshape(p.value(x), {rows, size / rows}), at, 0);
  const Padded table = p.of(moved, {product(outer), size / rows});
  return p.reshape(x.varies ? p.value(p.masked(table)) : moved, {size});
}

Value spread(Padder& p, Value flat, const Sizes& extents, const Shape& capacity) {
  const int64_t size = p.type(flat).size();
  const bool is_roomier = capacity != capacity_of(extents);
  if (size == 0 || (is_compact(extents) && !is_roomier)) return p.reshape(flat, capacity);
  int64_t count = std::ssize(outer_axes(extents));
  for (int64_t axis = count; axis < std::ssize(extents); ++axis) {
    if (capacity[axis] != extents[axis].capacity) count = axis + 1;
  }
  const int64_t width = element_count({capacity.begin() + count, capacity.end()});
  Value at = p.positions(capacity[0], 0, count);
  for (int64_t axis = 1; axis < count; ++axis) {
    const Value along = p.positions(capacity[axis], axis, count);
    at = p.add("add", {p.with("multiply", at, extents[axis]), along});
  }
  return p.reshape(p.take(p.reshape(flat, {size / width, width}), at, 0), capacity);
}

PaddingRules shapes_rules() {
  return {
      {"reshape", pad_reshape},
      {"expand_dims", pad_expand_dims},
      {"squeeze", pad_squeeze},
      {"transpose", pad_transpose},
      {"move_axes", pad_move_axes},
      {"broadcast_to", [](Site& s) { return broadcast_to(s, settled_all(s.sizes("shape"))); }},
      {"broadcast_like", [](Site& s) { return broadcast_to(s, s[1].extents); }},
      {"stack", pad_stack},
      {"concatenate", pad_concatenate},
      {"pad", pad_pad},
      {"tile", pad_tile},
      {"flip", pad_flip},
      {"band_part", keeping_extents},
      {"iota", [](Site& s) { return s.apply(settled_all(s.sizes("shape"))); }},
      {"random_uniform", pad_random},
  };
}

}  // namespace mg::bounded
