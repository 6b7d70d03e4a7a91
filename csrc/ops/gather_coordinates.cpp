// Reading and writing at coordinates on several axes, and windows whose place is a tensor.
#include <algorithm>

#include "graph/rule.h"
#include "ops/gather.h"

namespace mg {
namespace {

Exprs inputs_from(const Call& c, size_t first) {
  return {c.inputs.begin() + first, c.inputs.end()};
}

// The shape that inputs `first` onwards select from input 0.
Shape selected_shape(Rule& r, size_t first) {
  r.expect_inputs(first + 1, SIZE_MAX);
  if (r.attrs.has("mode")) r.choice("mode", {"raise", "clip", "wrap"});
  const size_t count = r.input_count() - first;
  r.require(!r.attrs.has("axes") || r.attrs.ints("axes").size() == count,
            "'axes' needs one entry per index");
  for (size_t i = first; i < r.input_count(); ++i) r.expect_dtype(i, kIntegers);
  if (count > r.rank()) r.refuse(ErrorKind::Index, "there are more indices than axes");
  Shape shape;
  for (size_t i = first; i < r.input_count(); ++i) shape = r.broadcast(shape, r.shape(i));
  if (element_count(shape) > 0 && std::count(r.shape().begin(), r.shape().begin() + count, 0)) {
    r.refuse(ErrorKind::Index, "an axis is empty, so every index is out of range");
  }
  shape.insert(shape.end(), r.shape().begin() + count, r.shape().end());
  return shape;
}

// The shape that the coordinates broadcast to.
Shape point_shape(const Exprs& coordinates) {
  Expr all = coordinates[0];
  for (const Expr& coordinate : coordinates) all = apply("broadcast_like", all, coordinate);
  return all.shape();
}

Exprs coordinates_in_range(const Call& c, size_t first) {
  Exprs coordinates = inputs_from(c, first);
  const Shape points = point_shape(coordinates);
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const int64_t axis = c.attrs.has("axes") ? c.attrs.ints("axes")[i] : int64_t(i);
    const Attrs attrs = {
        {"extent", c[0].extent(i)}, {"mode", c.attrs.text("mode")}, {"axis", axis}};
    coordinates[i] = broadcast_to(apply("wrap_index", Exprs{coordinates[i]}, attrs), points);
  }
  return coordinates;
}

// The points as one list of rows of x, when its leading axes are merged.
Expr row_numbers(Expr x, const Exprs& coordinates) {
  Expr rows = cast(coordinates[0], DType::Int32);
  for (size_t i = 1; i < coordinates.size(); ++i) {
    rows = rows * double(x.extent(i)) + cast(coordinates[i], DType::Int32);
  }
  return reshape(rows, {-1});
}

Expr as_rows(Expr x, size_t merged) {
  return reshape(x, {element_count({x.shape().begin(), x.shape().begin() + merged}), -1});
}

Expr gather_nd(Expr x, Exprs coordinates) {
  coordinates.insert(coordinates.begin(), x);
  return apply("gather_nd", coordinates);
}

Expr scatter_nd(Expr x, Expr updates, Exprs coordinates, std::string_view combine) {
  coordinates.insert(coordinates.begin(), {x, updates});
  return apply("scatter_nd", coordinates, {{"combine", combine}});
}

void gather_nd_rule(Rule& r) {
  r.output(r.dtype());
  r.set_shape(selected_shape(r, 1));
}

Exprs simplify_gather_nd(Call& c) {
  return c.attrs.has("mode") ? Exprs{gather_nd(c[0], coordinates_in_range(c, 1))} : Exprs{};
}

Exprs decompose_gather_nd(Call& c) {
  const Expr rows = row_numbers(c[0], inputs_from(c, 1));
  return {reshape(take(as_rows(c[0], c.inputs.size() - 1), rows, 0), c.shape())};
}

void scatter_nd_rule(Rule& r) {
  r.output(r.common_dtype(kAnyDType, 0, 1));
  const std::string combine = r.choice("combine", {"set", "add", "multiply", "minimum", "maximum"});
  if (is_complex(r.dtype()) && combine != "set" && combine != "add") {
    r.refuse(ErrorKind::Type, "complex updates can only be set or added");
  }
  r.set_shape(r.shape());
  const TensorType wanted{r.dtype(), selected_shape(r, 2)};
  const Shape given = r.attrs.has("mode") ? r.broadcast(wanted.shape, r.shape(1)) : r.shape(1);
  r.require(wanted.is_compatible({r.dtype(), given}), "the value does not broadcast to ",
            wanted.shape);
}

Exprs simplify_scatter_nd(Call& c) {
  Shape shape = point_shape(inputs_from(c, 2));
  const int64_t points = element_count(shape);
  if (points == 0) return {c[0]};
  if (!c.attrs.has("mode")) return {};
  const Exprs coordinates = coordinates_in_range(c, 2);
  shape.insert(shape.end(), c.shape().begin() + coordinates.size(), c.shape().end());
  Expr updates = broadcast_to(c[1], shape);
  if (c.attrs.text("combine") == "set" && c.attrs.flag("last_wins") && c[1].size() > 1) {
    const Expr rows = expand_dims(row_numbers(c[0], coordinates), 1);
    const int64_t extent = as_rows(c[0], coordinates.size()).extent(0);
    updates = reshape(last_updates(rows, reshape(updates, {points, -1}), 0, extent), shape);
  }
  return {scatter_nd(c[0], updates, coordinates, c.attrs.text("combine"))};
}

Exprs decompose_scatter_nd(Call& c) {
  const Expr rows = expand_dims(row_numbers(c[0], inputs_from(c, 2)), 1);
  const Expr updates = reshape(c[1], {rows.size(), -1});
  return {reshape(scatter(as_rows(c[0], c.inputs.size() - 2), broadcast_to(rows, updates.shape()),
                          updates, 0, c.attrs.text("combine")),
                  c.shape())};
}

void check_moving_window(Rule& r, size_t first, const Shape& window) {
  r.require(r.input_count() - first == window.size(), "needs one start per axis");
  const Shape whole = r.shape_of_rank(0, window.size());
  for (size_t axis = 0; axis < window.size(); ++axis) {
    r.expect_dtype(first + axis, kIntegers);
    r.shape_of_rank(first + axis, 0);
    r.require(!is_known(whole[axis]) || window[axis] <= whole[axis], "a window of shape ", window,
              " does not fit");
  }
}

// Where the window starts on each axis: from the end if negative, and moved so that it fits.
Exprs window_starts(const Call& c, size_t first, const Shape& window) {
  Exprs starts = inputs_from(c, first);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const double extent = double(c[0].extent(axis)), last = extent - double(window[axis]);
    Expr start = last == 0 ? scalar(c.builder, 0, DType::Int32) : starts[axis];
    if (start.dtype() == DType::UInt64) start = minimum(start, last);
    if (start.dtype() != DType::Int32) start = cast(start, DType::Int64);
    start = minimum(maximum(where(start < 0, start + extent, start), 0), last);
    starts[axis] = cast(start, DType::Int32);
  }
  return starts;
}

bool has_known_starts(const Call& c, size_t first, const Shape& window, Ints& values) {
  for (size_t axis = 0; axis < window.size(); ++axis) {
    // Every pass asks, so this spares each the ops that would clamp the starts.
    if (window[axis] < c[0].extent(axis) && !c[first + axis].is("constant")) return false;
  }
  for (const Expr& start : window_starts(c, first, window)) {
    double value;
    if (!is_uniform(start, value)) return false;
    values.push_back(int64_t(value));
  }
  return true;
}

// A window as positions along one axis of x, whose partly covered axes are merged into that one.
struct Strip {
  Strip(Expr whole, const Exprs& starts, const Shape& window) {
    int64_t first = 0, last = whole.rank() - 1;
    while (window[first] == whole.extent(first)) ++first;
    while (window[last] == whole.extent(last)) --last;
    const Shape merged(window.begin() + first, window.begin() + last + 1);
    for (int64_t axis = first; axis <= last; ++axis) {
      const Expr along = iota(whole.builder(), merged, axis - first) + starts[axis];
      positions = positions ? positions * double(whole.extent(axis)) + along : along;
    }
    positions = reshape(positions, {-1});
    x = reshape(whole, {element_count({window.begin(), window.begin() + first}), -1,
                        element_count({window.begin() + last + 1, window.end()})});
  }
  Expr x, positions;  // of rank 3, and along its axis 1
};

void dynamic_slice_rule(Rule& r) {
  r.output(r.dtype());
  r.set_shape(r.extents("shape"));
  check_moving_window(r, 1, r.extents("shape"));
}

Exprs simplify_dynamic_slice(Call& c) {
  Ints starts;
  if (!has_known_starts(c, 1, c.shape(), starts)) return {};
  const Ints steps(starts.size(), 1);
  return {
      apply("slice", Exprs{c[0]}, {{"starts", starts}, {"steps", steps}, {"shape", c.shape()}})};
}

Exprs decompose_dynamic_slice(Call& c) {
  const Strip strip(c[0], window_starts(c, 1, c.shape()), c.shape());
  return {reshape(take(strip.x, strip.positions, 1), c.shape())};
}

Exprs dynamic_slice_gradient(Vjp& s) {
  Exprs inputs = s.inputs;
  inputs[0] = s.grad();
  inputs.insert(inputs.begin(), full_like(s[0], 0));
  return {apply("dynamic_update_slice", inputs)};
}

void dynamic_update_rule(Rule& r) {
  r.expect_inputs(2, SIZE_MAX);
  r.output(r.common_dtype(kAnyDType, 0, 1));
  r.set_shape(r.shape());
  r.require(r.input_count() - 2 == r.rank(), "needs one start per axis");
  check_moving_window(r, 2, r.shape_of_rank(1, r.rank()));
}

Exprs simplify_dynamic_update(Call& c) {
  if (c[1].size() == 0) return {c[0]};
  Ints starts;
  if (!has_known_starts(c, 2, c[1].shape(), starts)) return {};
  return {slice_update(c[0], c[1], starts)};
}

Exprs decompose_dynamic_update(Call& c) {
  const Strip strip(c[0], window_starts(c, 2, c[1].shape()), c[1].shape());
  const Expr updates = reshape(c[1], {strip.x.extent(0), -1, strip.x.extent(2)});
  const Expr positions = broadcast_to(expand_dims(strip.positions, 1), updates.shape());
  return {reshape(scatter(strip.x, positions, updates, 1, "set"), c.shape())};
}

}  // namespace

Ops gather_coordinates_ops() {
  return {
      // gather_nd(x, i, j, ...): x[i, j, ...]. With a `mode` the indices broadcast and are brought
      // into range, and `axes` names them in errors; without, they are int32 of one shape.
      {"gather_nd(mode, axes)", gather_nd_rule, kKeepsPrecision, simplify_gather_nd,
       decompose_gather_nd},
      // scatter_nd(x, updates, i, j, ...; combine): the same, as scatter_along_axis combines.
      {"scatter_nd(combine, mode, axes, last_wins)", scatter_nd_rule, kKeepsPrecision,
       simplify_scatter_nd, decompose_scatter_nd},
      // dynamic_slice(x, starts...; shape) and dynamic_update_slice(x, update, starts...): a
      // negative start counts from the end, and then each is clamped so that the window fits.
      {"dynamic_slice(shape)", dynamic_slice_rule, kKeepsPrecision, simplify_dynamic_slice,
       decompose_dynamic_slice, dynamic_slice_gradient},
      {"dynamic_update_slice", dynamic_update_rule, kKeepsPrecision, simplify_dynamic_update,
       decompose_dynamic_update},
  };
}

}  // namespace mg
