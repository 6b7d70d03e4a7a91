// Pads the reading and writing of slices.
#include <algorithm>

#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

struct Span {
  Size start, count;
  int64_t step = 1;
  std::optional<Value> fed_start = {};  // in place of `start`, if it is data
};
using Spans = std::vector<Span>;

Spans whole(const Padded& x) {
  Spans spans;
  for (const Size extent : x.extents) spans.push_back({0, extent});
  return spans;
}

Sizes counts_of(const Spans& spans) {
  Sizes counts;
  for (const Span& span : spans) counts.push_back(span.count);
  return counts;
}

// As slice.indices gives them.
Spans python_spans(Site& s) {
  Spans spans = whole(s[0]);
  const Sizes starts = s.sizes("starts"), stops = s.sizes("stops"), steps = s.sizes("steps");
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = s.attrs.ints("axes")[i];
    const int64_t step = std::clamp(fixed(steps[i]), -kMaxElements, kMaxElements);
    const Size n = s[0].extent(axis), lowest = step > 0 ? 0 : -1;
    const auto clamped = [&](Size bound) {
      return smaller(larger(pick(bound < 0, bound + n, bound), lowest), n + lowest);
    };
    const Size start = clamped(starts[i]);
    const Size count = settled(larger(ceiled((clamped(stops[i]) - start) / step), 0));
    spans[axis] = {count.now ? fixed_if_steady(start) : 0, count, count.now > 1 ? step : 1};
  }
  return spans;
}

// Those of the normal form, which must lie inside the tensor.
Spans normal_spans(Site& s, const Sizes& counts) {
  const Sizes starts = s.sizes("starts");
  Spans spans;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    const Span span{fixed_if_steady(starts[axis]), settled(counts[axis]),
                    s.attrs.ints("steps")[axis]};
    expect(span.count.now > 0, "the slice is empty");
    for (const Size end : {span.start, span.start + (span.count - 1) * span.step}) {
      require((0 <= end) * (end < s[0].extent(axis)));
    }
    spans.push_back(span);
  }
  return spans;
}

// The starts are data: each counts from the end if negative, and is moved so that the window fits.
Spans moving_spans(Site& s, size_t first, const Sizes& counts) {
  Padder& p = s.p;
  Spans spans;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    const Size n = s[0].extent(axis), count = settled(counts[axis]);
    const Size last = fixed_if_steady(n - count);
    require(0 <= last);
    Span& span = spans.emplace_back(Span{0, count});
    const Padded& given = s[first + axis];
    if (given.numbers) {
      const Size start = given.numbers->front();
      span.start = fixed_if_steady(smaller(larger(pick(start < 0, start + n, start), 0), last));
    } else if (!last.is_fixed() || last.now > 0) {
      Value start = p.value(given);
      if (given.dtype == DType::UInt64)
        start = p.add("minimum", {start, p.scalar(last, given.dtype)});
      start = p.cast(start, DType::Int64);
      const auto wide = [&](Size number) { return p.scalar(number, DType::Int64); };
      start =
          p.add("where", {p.add("less", {start, wide(0)}), p.add("add", {start, wide(n)}), start});
      span.fed_start = p.cast(p.add("clip", {start, wide(0), wide(last)}), DType::Int32);
    }
  }
  return spans;
}

bool moves(const Span& span) { return span.fed_start || !span.start.is_fixed(); }

Value start_of(Padder& p, const Span& span) {
  return span.fed_start ? *span.fed_start : p.scalar(span.start);
}

Attrs normal_form(const Spans& spans) {
  Ints starts, steps;
  for (const Span& span : spans) {
    starts.push_back(moves(span) ? 0 : fixed(span.start));
    steps.push_back(moves(span) ? 1 : span.step);
  }
  return {{"starts", starts}, {"steps", steps}};
}

Padded read(Padder& p, const Padded& x, const Spans& spans) {
  Shape shape = x.capacity();
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    if (!moves(spans[axis])) shape[axis] = spans[axis].count.capacity;
  }
  Value part = p.add("slice", {p.value(x)}, normal_form(spans).with({"shape", shape}));
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    const Span& span = spans[axis];
    if (!moves(span)) continue;
    const Value offsets = p.with("multiply", p.positions(span.count.capacity), span.step);
    part = p.take(part, p.add("add", {offsets, start_of(p, span)}), axis);
  }
  const Padded result = p.of(part, counts_of(spans));
  return x.varies ? p.masked(result) : result;
}

// A window of the update's capacity is read, changed where the update is true, and written back.
Paddeds write(Site& s, const Spans& spans) {
  Padder& p = s.p;
  const Sizes counts = counts_of(spans);
  const Padded update = p.broadcast(s[1], broadcast_extents(counts, s[1].extents));
  const Shape shape = update.capacity();
  const Value x = p.value(s[0]);
  const bool is_moving = std::ranges::any_of(spans, moves);
  Value fresh = p.value(s.varies ? p.masked(update) : update);
  std::optional<Value> is_inside;
  Values corner;
  for (int64_t axis = 0; axis < s[0].rank(); ++axis) {
    const Span& span = spans[axis];
    expect(!is_moving || span.step == 1, "a slice with steps moves");
    const int64_t last = s[0].capacity()[axis] - shape[axis];
    expect(is_moving ? moves(span) || span.start.now <= last : true, "the window has no room");
    corner.push_back(start_of(p, span));
    if (span.count.is_fixed()) continue;
    Value at = p.positions(shape[axis], axis, s[0].rank());
    if (moves(span)) {
      const Value start = std::exchange(corner.back(), p.with("minimum", corner.back(), last));
      at = p.add("subtract", {at, p.add("subtract", {start, corner.back()})});
      fresh = p.take(fresh, p.reshape(at, {shape[axis]}), axis);
    }
    const Value here = p.add(
        "bitwise_and", {p.add("less_equal", {p.scalar(0), at}), p.with("less", at, span.count)});
    is_inside = is_inside ? p.add("bitwise_and", {*is_inside, here}) : here;
  }
  const auto at_corner = [&](Values inputs) {
    if (is_moving) inputs.insert(inputs.end(), corner.begin(), corner.end());
    return inputs;
  };
  const Attrs place = is_moving ? Attrs{} : normal_form(spans);
  if (is_inside) {
    const Value old =
        p.add(is_moving ? "dynamic_slice" : "slice", at_corner({x}), place.with({"shape", shape}));
    fresh = p.add("where", {*is_inside, fresh, old});
  }
  return {
      p.of(p.add(is_moving ? "dynamic_update_slice" : "slice_update", at_corner({x, fresh}), place),
           s[0].extents)};
}

Paddeds pad_select(Site& s) {
  const int64_t axis = s.attrs.integer("axis");
  const Size index = s.sizes("index")[0], n = s[0].extent(axis);
  const Size start = pick(index < 0, index + n, index);
  require((0 <= start) * (start < n));
  const Padded part = window_of(s.p, s[0], axis, start, 1);
  Sizes extents = part.extents;
  extents.erase(extents.begin() + axis);
  return {s.p.of(s.p.reshape(s.p.value(part), capacity_of(extents)), extents)};
}

}  // namespace

Padded window_of(Padder& p, Padded x, int64_t axis, Size start, Size count, int64_t step) {
  Spans spans = whole(x);
  spans[axis] = {fixed_if_steady(start), count, count.now > 1 ? step : 1};
  return read(p, x, spans);
}

PaddingRules indexing_rules() {
  return {
      {"select", pad_select},
      {"index", [](Site& s) { return Paddeds{read(s.p, s[0], python_spans(s))}; }},
      {"slice",
       [](Site& s) { return Paddeds{read(s.p, s[0], normal_spans(s, s.sizes("shape")))}; }},
      {"dynamic_slice",
       [](Site& s) { return Paddeds{read(s.p, s[0], moving_spans(s, 1, s.sizes("shape")))}; }},
      {"index_update", [](Site& s) { return write(s, python_spans(s)); }},
      {"slice_update", [](Site& s) { return write(s, normal_spans(s, s[1].extents)); }},
      {"dynamic_update_slice", [](Site& s) { return write(s, moving_spans(s, 2, s[1].extents)); }},
  };
}

}  // namespace mg::bounded
