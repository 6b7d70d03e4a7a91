// Pads the ops that read along an axis, by filling its padding with what changes nothing.
#include <algorithm>
#include <cmath>

#include "graph/expr.h"
#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

Ints axes_of(const Site& s) {
  return s.attrs.has("axes") ? s.attrs.ints("axes") : Ints{s.attrs.integer("axis")};
}

Sizes reduced_extents(const Site& s) {
  const Ints axes = axes_of(s);
  Sizes extents;
  for (int64_t axis = 0; axis < s[0].rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis);
    if (!is_reduced || !s.attrs.flag("drop")) extents.push_back(is_reduced ? 1 : s[0].extent(axis));
  }
  return extents;
}

Size reduced_count(const Site& s) {
  Size count = 1;
  for (const int64_t axis : axes_of(s)) count = count * s[0].extent(axis);
  return count;
}

Paddeds filled(Site& s, double fill, const Sizes& extents) {
  s.inputs[0] = s.p.masked(s[0], axes_of(s), fill);
  return s.apply(extents);
}

Paddeds reduced(Site& s, double fill) { return filled(s, fill, reduced_extents(s)); }

// The sum over the true elements, whose axes stay.
Value total(Site& s, Value x) {
  const Value terms = s.p.value(s.p.masked(s.p.of(x, s[0].extents), axes_of(s)));
  return s.p.add("sum", {terms}, {{"axes", axes_of(s)}});
}

Value widened_input(Site& s) {
  expect(!is_complex(s[0].dtype), "it is complex");
  return s.p.cast(s.p.value(s[0]), compute_type(s[0].dtype));
}

Paddeds finished(Site& s, Value x) {
  const Sizes extents = reduced_extents(s);
  return {s.p.of(s.p.reshape(s.p.cast(x, s.outputs[0].dtype), capacity_of(extents)), extents)};
}

Value as_real(Padder& p, Size count, Value like) {
  return p.cast(p.scalar(count), p.type(like).dtype);
}

Paddeds pad_mean(Site& s) {
  const Size count = reduced_count(s);
  if (count.is_fixed()) return s.apply(reduced_extents(s));
  const Value sum = total(s, widened_input(s));
  return finished(s, s.p.add("divide", {sum, as_real(s.p, count, sum)}));
}

// Elements that equal the mean add nothing to the sum of squares.
Paddeds pad_variance(Site& s) {
  Padder& p = s.p;
  const Size count = reduced_count(s);
  if (count.is_fixed()) return s.apply(reduced_extents(s));
  const double ddof = s.attrs.real("ddof");
  expect(ddof == std::floor(ddof), "ddof is a fraction");
  require(ddof < count);
  const Value x = widened_input(s), n = as_real(p, count, x);
  // Counted from an element, the mean of equal ones is exact. Dividing first avoids an overflow.
  Padded first = p.of(x, s[0].extents);
  for (const int64_t axis : axes_of(s)) first = window_of(p, first, axis, 0, 1);
  const Value base = p.add("stop_gradient", {p.value(first)});
  const Value shares = p.add("subtract", {p.add("divide", {x, n}), p.add("divide", {base, n})});
  const Value mean = p.add("add", {base, total(s, shares)});
  const Value yes = p.add("broadcast_to", {p.scalar(1, DType::Bool)}, {{"shape", s[0].capacity()}});
  const Value is_true = p.value(p.masked(p.of(yes, s[0].extents), axes_of(s)));
  // The mean's rounding must not count as a spread, so it is taken off first where that is finite.
  const Value half = p.scalar(0.5, p.type(x).dtype);
  const Value centred =
      p.add("subtract", {p.add("multiply", {x, half}), p.add("multiply", {mean, half})});
  const Value rest = total(s, p.add("divide", {centred, n}));
  const Value spread = p.add(s.node.name(), {p.add("where", {is_true, centred, rest})},
                             {{"axes", axes_of(s)}, {"ddof", 0.0}});
  Value factor = p.add("divide", {as_real(p, count.capacity, x), as_real(p, count - ddof, x)});
  factor = p.add("divide", {factor, p.add("multiply", {half, half})});
  return finished(s,
                  p.add("multiply", {spread, s.node.is("std") ? p.add("sqrt", {factor}) : factor}));
}

// Ties share a gradient. The padding ties only where every element is infinite, like their mean.
Paddeds extremum(Site& s, double fill) {
  if (!s.varies || !is_float(s[0].dtype) || reduced_count(s).is_fixed()) return reduced(s, fill);
  const Padded mean = pad_mean(s)[0], found = reduced(s, fill)[0];
  const Value is_tied = s.p.add("equal", {*found.value, s.p.scalar(fill, found.dtype)});
  return {s.p.of(s.p.add("where", {is_tied, *mean.value, *found.value}), found.extents)};
}

// Its gradient would multiply the padding's zeros by whatever is infinite.
Paddeds pad_scan(Site& s) {
  const bool adds = s.attrs.text("combine") == "add";
  expect(adds || !s.varies || !s[0].is_padded(s.attrs.integer("axis")), "it is differentiated");
  const Paddeds results = filled(s, 0, s[0].extents);
  return s.varies ? Paddeds{s.p.masked(results[0])} : results;
}

Paddeds along_axis(Site& s, double fill, const Sizes& extents) {
  Paddeds results = filled(s, fill, extents);
  if (s.varies) results[0] = s.p.masked(results[0], axes_of(s));
  return results;
}

Paddeds pad_softmax(Site& s) { return along_axis(s, -INFINITY, s[0].extents); }

// Both sorts keep ties in order, so the padding comes last.
Paddeds pad_sort(Site& s) {
  return along_axis(s, is_float(s[0].dtype) ? NAN : INFINITY, s[0].extents);
}

// With the last true element in its place, the padding comes after it.
Paddeds pad_partition(Site& s) {
  const Size length = s[0].extent(s.attrs.integer("axis"));
  const int64_t count = fixed(s[1].extent(0));
  const Value last = s.p.reshape(s.p.scalar(length - 1, DType::Int64), {1});
  s.inputs[1] = s.p.of(s.p.add("concatenate", {s.p.value(s[1]), last}, {{"axis", 0}}), {count + 1});
  return pad_sort(s);
}

Paddeds pad_top_k(Site& s) {
  Sizes extents = s[0].extents;
  Size& extent = extents[s.attrs.integer("axis")];
  const Size k = settled(s.sizes("k")[0]);
  require(k <= std::exchange(extent, k));
  return along_axis(s, -INFINITY, extents);
}

Paddeds pad_nonzero(Site& s) {
  s.inputs[0] = s.p.masked(s[0]);
  return s.apply({settled(s.sizes("size")[0]), s[0].rank()});
}

Paddeds pad_searchsorted(Site& s) {
  expect(!s[0].is_padded() && s[0].rank() == 1, "the sorted values are padded");
  return s.apply(s[1].extents);
}

Paddeds pad_look_up(Site& s) {
  expect(!s[1].is_padded() && !s.inputs.back().is_padded(), "its table is padded");
  if (!s.varies || !is_float(s.outputs[0].dtype)) return s.apply(s[0].extents);
  for (int64_t axis = 0; axis < s[0].rank(); ++axis) s.inputs[0] = s.p.with_edge(s[0], axis);
  return {s.p.masked(s.apply(s[0].extents)[0])};
}

Paddeds pad_vector_norm(Site& s) {
  if (!s.attrs.has("axes")) s.attrs.set({"axes", all_axes(s[0].rank())});
  expect(s.attrs.real("order") > 0 || reduced_count(s).is_fixed(), "its order is negative");
  return reduced(s, 0);
}

// Complex products turn an infinity times 1 into NaN.
Paddeds pad_product(Site& s) {
  expect(!is_complex(s[0].dtype) || reduced_count(s).is_fixed(), "it is complex");
  return reduced(s, 1);
}

}  // namespace

PaddingRules reduction_rules() {
  return {
      {"sum", [](Site& s) { return reduced(s, 0); }},
      {"any", [](Site& s) { return reduced(s, 0); }},
      {"all", [](Site& s) { return reduced(s, 1); }},
      {"prod", pad_product},
      {"max", [](Site& s) { return extremum(s, -INFINITY); }},
      {"min", [](Site& s) { return extremum(s, INFINITY); }},
      {"argmax", [](Site& s) { return reduced(s, -INFINITY); }},
      {"argmin", [](Site& s) { return reduced(s, INFINITY); }},
      {"logsumexp", [](Site& s) { return reduced(s, -INFINITY); }},
      {"vector_norm", pad_vector_norm},
      {"mean", pad_mean},
      {"var", pad_variance},
      {"std", pad_variance},
      {"scan", pad_scan},
      {"softmax", pad_softmax},
      {"log_softmax", pad_softmax},
      {"sort", pad_sort},
      {"partition", pad_partition},
      {"top_k", pad_top_k},
      {"nonzero", pad_nonzero},
      {"argwhere", pad_nonzero},
      {"searchsorted", pad_searchsorted},
      {"isin", pad_look_up},
      {"interp", pad_look_up},
  };
}

}  // namespace mg::bounded
