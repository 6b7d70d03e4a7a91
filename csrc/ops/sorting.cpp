// Sorting and searching.
#include "ops/sorting.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/expr.h"
#include "graph/rule.h"
#include "ops/gather.h"

namespace mg {
namespace {

// top_k sorts runs of at least this many elements, and of this many times k.
constexpr int64_t kShortestRun = 256, kRunPerResult = 8;

void sort_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.common_dtype(kReals));
  r.output(DType::Int64);
  r.axis(r.rank());
  r.set_shape(r.shape(), 0);
  r.set_shape(r.shape(), 1);
}

Exprs simplify_sort(Call& c) {
  if (c[0].extent(c.attrs.integer("axis")) > 1) return {};
  return {c[0], full(c.builder, c.outputs[1], 0)};
}

Exprs selection_gradient(Vjp& s) {
  return {scatter(full_like(s[0], 0), s.outputs[1], s.grad(), s.attrs.integer("axis"), "set")};
}

void partition_rule(Rule& r) {
  r.expect_inputs(2);
  r.expect_dtype(0, kReals);
  r.output(r.dtype());
  if (r.dtype(1) != DType::Int64) r.refuse(ErrorKind::Type, "the places must be int64");
  r.axis(r.rank());
  r.shape_of_rank(1, 1);
  r.set_shape(r.shape());
}

Exprs sort_along(Expr x, const Attrs& attrs) { return x.builder().add("sort", {x}, attrs); }

// Devices arrange the elements differently, so they are matched by their order.
Exprs partition_gradient(Vjp& s) {
  const int64_t axis = s.attrs.integer("axis");
  const Expr in_order = gather(s.grad(), sort_along(s.output(), s.attrs)[1], axis);
  return {scatter(full_like(s[0], 0), sort_along(s[0], s.attrs)[1], in_order, axis, "set"), {}};
}

void order_statistics_rule(Rule& r) {
  partition_rule(r);
  Shape shape = r.shape();
  shape[r.axis(r.rank())] = r.shape_of_rank(1, 1)[0];
  r.set_shape(shape);
}

Exprs decompose_order_statistics(Call& c) {
  const int64_t axis = c.attrs.integer("axis");
  return {apply("take", {sort_along(c[0], c.attrs)[0], c[1]}, {{"axis", axis}, {"mode", "clip"}})};
}

void top_k_rule(Rule& r) {
  sort_rule(r);
  Shape shape = r.shape();
  int64_t& extent = shape[r.axis(r.rank())];
  const int64_t k = r.extent("k");
  r.require(!is_known(extent) || k <= extent, "k is ", k, ", but the axis has extent ", extent);
  extent = k;
  r.set_shape(shape, 0);
  r.set_shape(shape, 1);
}

// Keeps the best k of each run, in order, and then the best of those: n log k in all.
Exprs top_k_of_runs(Call& c, int64_t run) {
  const int64_t axis = c.attrs.integer("axis"), n = c[0].extent(axis), runs = n / run;
  Shape split = c.shape(), joined = c.shape();
  split[axis] = run;
  split.insert(split.begin() + axis, runs);
  joined[axis] *= runs;
  const Exprs best = c.builder.add(c.op, {reshape(slice(c[0], axis, 0, runs * run), split)},
                                   c.attrs.with({"axis", axis + 1}));
  const Expr places = best[1] + iota(c.builder, best[1].shape(), axis, DType::Int64) * double(run);
  const Expr rest = slice(c[0], axis, runs * run, n % run);
  const Expr rest_places = iota(c.builder, rest.shape(), axis, DType::Int64) + double(runs * run);
  const Exprs top =
      c.builder.add(c.op, {concatenate({reshape(best[0], joined), rest}, axis)}, c.attrs);
  return {top[0], gather(concatenate({reshape(places, joined), rest_places}, axis), top[1], axis)};
}

Exprs decompose_top_k(Call& c) {
  const int64_t axis = c.attrs.integer("axis"), n = c[0].extent(axis), k = c.attrs.integer("k");
  if (k == 1) {
    const Expr first = apply("argmax", c.inputs, {{"axis", axis}});
    return {gather(c[0], first, axis), first};
  }
  const int64_t run = std::max(kShortestRun, kRunPerResult * k);
  if (n >= 4 * run && c.shape().size() < kMaxRank) return top_k_of_runs(c, run);
  // Reversed before and after, so that ties keep their order.
  const Exprs sorted = c.builder.add("sort", {slice(c[0], axis, n - 1, n, -1)}, {{"axis", axis}});
  return {slice(sorted[0], axis, n - 1, k, -1),
          double(n - 1) - slice(sorted[1], axis, n - 1, k, -1)};
}

void searchsorted_rule(Rule& r) {
  r.expect_inputs(2);
  r.common_dtype(kOrdered);
  r.output(DType::Int64);
  r.choice("side", {"left", "right"});
  r.shape_of_rank(0, 1);
  r.set_shape(r.shape(1));
}

Expr sorts_before(Expr a, Expr b) {
  if (!is_float(a.dtype())) return a < b;
  return (a < b) | (apply("isnan", b) & ~apply("isnan", a));
}

// A binary search that settles one bit of each answer at a time.
Exprs decompose_searchsorted(Call& c) {
  const int64_t n = c[0].size();
  const bool is_left = c.attrs.text("side") == "left";
  Expr passed = full(c.builder, {DType::Int32, c.shape()}, 0);
  for (int64_t bit = std::bit_floor(uint64_t(n)); bit > 0; bit /= 2) {
    const Expr next = minimum(passed + double(bit), double(n));
    const Expr probe = take(c[0], next - 1, 0);
    passed = where(is_left ? sorts_before(probe, c[1]) : ~sorts_before(c[1], probe), next, passed);
  }
  return {cast(passed, DType::Int64)};
}

void isin_rule(Rule& r) {
  r.expect_inputs(2);
  r.common_dtype(kOrdered);
  r.output(DType::Bool);
  r.shape_of_rank(1, 1);
  r.set_shape(r.shape());
}

Expr take_clipped(Expr x, Expr places) {
  return apply("take", {x, places}, {{"axis", 0}, {"mode", "clip"}});
}

Exprs decompose_isin(Call& c) {
  if (c[1].size() == 0) return {};
  if (!is_float(c[0].dtype()) && itemsize(c[0].dtype()) < 4) {
    return {apply("isin", cast(c[0], DType::Int32), cast(c[1], DType::Int32))};
  }
  const Expr tests = sort_along(c[1], {{"axis", 0}})[0];
  return {
      equal(take_clipped(tests, apply("searchsorted", {tests, c[0]}, {{"side", "left"}})), c[0])};
}

void interp_rule(Rule& r) {
  r.expect_inputs(3);
  r.output(r.common_dtype(kFloats));
  const int64_t points = r.shape_of_rank(1, 1)[0];
  r.same_extent(points, r.shape_of_rank(2, 1)[0], "the lengths of xp and fp");
  r.require(points != 0, "needs at least one point");
  r.set_shape(r.shape());
}

// It measures from the nearer point, and no difference of finite numbers overflows.
Exprs decompose_interp(Call& c) {
  const auto is_infinite = [](Expr x) { return apply("isinf", x); };
  const Expr upper = apply("searchsorted", {c[1], c[0]}, {{"side", "right"}});
  const Expr f0 = take_clipped(c[2], upper - 1), f1 = take_clipped(c[2], upper);
  Expr x = c[0], x0 = take_clipped(c[1], upper - 1), x1 = take_clipped(c[1], upper);
  const Expr is_outside = equal(x0, x1), is_wide = is_infinite(x1 - x0);
  for (Expr* t : {&x, &x0, &x1}) *t = where(is_wide, *t * 0.5, *t);
  const Expr width = where(is_outside, 1, x1 - x0);
  const auto share = [&](Expr way) {
    return where(is_outside, 0, where(is_infinite(way), 1, way / width));
  };
  const Expr part = share(x - x0), rest = share(x1 - x), gap = f1 - f0;
  const Expr from_nearer = where(part < 0.5, f0 + gap * part, f1 - gap * rest);
  const Expr blend = where(equal(part, 0), f0, where(equal(rest, 0), f1, f0 * rest + f1 * part));
  return {where(apply("isnan", x), NAN, where(apply("isfinite", gap), from_nearer, blend))};
}

void nonzero_rule(Rule& r) {
  r.expect_inputs(1);
  r.expect_dtype(0, kBool);
  r.output(DType::Int64);
  r.set_shape({r.extent("size"), r.type(0).ranked ? int64_t(r.rank()) : kUnknown});
}

Expr running_count(Expr mask) {
  return apply("scan", Exprs{cast(mask, DType::Int32)}, {{"axis", 0}, {"combine", "add"}});
}

// From a column of flat positions in `x`, where -1 stands for none.
Expr coordinates_in(Expr x, Expr flat) {
  const Ints strides = contiguous_strides(x.shape());
  Exprs columns;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr rows = axis + 1 < x.rank() ? binary("floor_divide", flat, strides[axis]) : flat;
    columns.push_back(axis > 0 ? binary("remainder", rows, x.extent(axis)) : rows);
  }
  return cast(where(flat < 0, -1, concatenate(columns, 1)), DType::Int64);
}

Exprs decompose_nonzero(Call& c) {
  const int64_t size = c.shape()[0];
  if (c[0].size() == 0) return {full(c.builder, c.outputs[0], -1)};
  const Expr mask = reshape(c[0], {-1});
  // Slot 0 and the last one collect what is not wanted.
  const Expr slots = where(mask, minimum(running_count(mask), double(size + 1)), 0);
  const Expr found = scatter(full(c.builder, {DType::Int32, {size + 2}}, -1), slots,
                             iota(c.builder, mask.shape(), 0), 0, "set");
  return {coordinates_in(c[0], reshape(slice(found, 0, 1, size), {size, 1}))};
}

}  // namespace

Expr argwhere_of_exact_count(Expr x, const Node& node) {
  const int64_t size = node.outputs[0].shape[0];
  const Expr mask = reshape(x, {-1}), count = running_count(mask);
  const Expr missing = iota(x.builder(), {size}, 0) >= slice(count, 0, x.size() - 1, 1);
  const Expr exact = concatenate({mask & (count <= double(size)), missing}, 0);
  const Expr flat = cast(apply("argwhere", Exprs{exact}, node.attrs), DType::Int32);
  return coordinates_in(x, where(flat < double(x.size()), flat, -1));
}

Ops sorting_ops() {
  return {
      {"sort(axis)", sort_rule, 0, simplify_sort, nullptr, selection_gradient},
      // partition(x, places; axis): x rearranged so that those places have what a sort puts there,
      // with nothing larger before them. The rest is in any order.
      {"partition(axis)", partition_rule, kKeepsPrecision, nullptr,
       [](Call& c) { return Exprs{sort_along(c[0], c.attrs)[0]}; }, partition_gradient},
      // order_statistics(x, places; axis): what a sort puts at those places.
      {"order_statistics(axis)", order_statistics_rule, kKeepsPrecision, nullptr,
       decompose_order_statistics},
      // top_k(x; k, axis): values and int64 indices. NaN first, then the largest; ties in order.
      {"top_k(k, axis)", top_k_rule, 0, nullptr, decompose_top_k, selection_gradient},
      // searchsorted(sorted, values; side): as in NumPy.
      {"searchsorted(side)", searchsorted_rule, 0, nullptr, decompose_searchsorted},
      // isin(x, tests) and interp(x, xp, fp): as in NumPy.
      {"isin", isin_rule, 0, nullptr, decompose_isin},
      {"interp", interp_rule, 0, nullptr, decompose_interp},
      // nonzero(mask; size): (size, rank) coordinates of the first true elements, then rows of -1.
      {"nonzero(size)", nonzero_rule, 0, nullptr, decompose_nonzero},
      // The same, where the user asked for it by name. Only this one is offered a stage of its own.
      {"argwhere(size)", nonzero_rule, 0, nullptr, decompose_nonzero},
  };
}

}  // namespace mg
