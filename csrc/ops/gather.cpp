// Gathers and scatters. Each brings its indices into range as its `mode` says, and is then the
// primitive of the same name, which has no mode and trusts them (B52).
#include "ops/gather.h"

#include "graph/rule.h"

namespace mg {
namespace {

size_t indexed_axis(Rule& r) {
  r.expect_dtype(1, kIntegers);
  if (r.attrs.has("mode")) r.choice("mode", {"raise", "clip", "wrap"});
  const size_t axis = r.axis(r.rank());
  if (r.shape()[axis] == 0 && r.type(1).size() > 0) {
    r.refuse(ErrorKind::Index, text("axis ", axis, " is empty, so every index is out of range"));
  }
  return axis;
}

Expr in_range(Expr indices, int64_t extent, const std::string& mode, int64_t axis) {
  const double count = static_cast<double>(extent);
  const size_t size = itemsize(indices.dtype());
  // A look-up table with an entry for every value.
  if (is_unsigned(indices.dtype()) && size < 4 && extent >> 8 * size)
    return cast(indices, DType::Int32);
  if (indices.dtype() == DType::UInt64) {
    indices = mode == "wrap" ? binary("remainder", indices, count) : minimum(indices, count);
  }
  indices =
      cast(indices, size < 4 || indices.dtype() == DType::Int32 ? DType::Int32 : DType::Int64);
  if (mode == "wrap") return cast(binary("remainder", indices, count), DType::Int32);
  // One step past each end still shows as out of range, and the rest is quicker in 32 bits.
  if (mode == "raise" && indices.dtype() == DType::Int64)
    indices = cast(minimum(maximum(indices, -count - 1), count), DType::Int32);
  if (mode == "raise") indices = where(indices < 0, indices + count, indices);
  const Expr clamped = minimum(maximum(indices, 0), count - 1);
  if (mode == "clip") return cast(clamped, DType::Int32);
  return checked(clamped, not_equal(clamped, indices), ErrorKind::Index,
                 text("an index is out of range for axis ", axis, " of extent ", extent));
}

// The primitive's inputs.
Exprs with_indices_in_range(Call& c) {
  Exprs inputs = c.inputs;
  const int64_t axis = c.attrs.integer("axis");
  inputs[1] = in_range(c[1], c[0].extent(axis), c.attrs.text("mode"), axis);
  return inputs;
}

void take_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.dtype());
  const size_t axis = indexed_axis(r);
  Shape shape = r.shape();
  shape.insert(shape.erase(shape.begin() + axis), r.shape(1).begin(), r.shape(1).end());
  r.set_shape(shape);
}

Exprs simplify_take(Call& c) {
  if (!c.attrs.has("mode")) return {};
  return {take(c[0], with_indices_in_range(c)[1], c.attrs.integer("axis"))};
}

// How often the indices repeat each of `extent` elements in turn, as an enlargement does, or 0.
int64_t repeats_of(Expr indices, int64_t extent) {
  const ConstantPtr constant = indices.constant();
  if (!constant || indices.rank() != 1 || extent == 0 || indices.size() % extent != 0) return 0;
  const int64_t repeats = indices.size() / extent, size = itemsize(indices.dtype());
  const Bytes bytes = constant->bytes();
  for (int64_t i = 0; i < indices.size(); ++i) {
    if (element_value(bytes.get() + i * size, indices.dtype()) != double(i / repeats)) return 0;
  }
  return repeats;
}

Exprs take_gradient(Vjp& s) {
  constexpr int64_t kMostSlices = 8;
  const int64_t axis = s.attrs.integer("axis"), extent = s[0].extent(axis);
  if (const int64_t repeats = repeats_of(s[1], extent); repeats > 0 && repeats <= kMostSlices) {
    const auto part = [&](int64_t i) { return widened(slice(s.grad(), axis, i, extent, repeats)); };
    Expr total = part(0);
    for (int64_t i = 1; i < repeats; ++i) total = total + part(i);
    return {total};
  }
  Shape flat = s[0].shape(), line(flat.size(), 1);
  flat[axis] = line[axis] = s[1].size();
  const Expr indices = broadcast_to(reshape(s[1], line), flat);
  return {scatter(full_like(s[0], 0), indices, reshape(s.grad(), flat), axis, "add")};
}

// The indices' shape. With a mode, they and x broadcast off the axis; without, they match (B24).
Shape along_axis_shape(Rule& r, size_t axis) {
  r.require(r.rank(1) == r.rank(), "the indices must have the tensor's rank");
  Shape shape = r.shape();
  shape[axis] = r.shape(1)[axis];
  if (r.attrs.has("mode")) return r.broadcast(shape, r.shape(1));
  r.require(r.type(1).is_compatible({r.dtype(1), shape}), "shapes must be equal off the axis");
  return shape;
}

void take_along_axis_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.dtype());
  r.set_shape(along_axis_shape(r, indexed_axis(r)));
}

Exprs simplify_take_along_axis(Call& c) {
  if (!c.attrs.has("mode")) return {};
  const int64_t axis = c.attrs.integer("axis");
  Shape source = c.shape();
  source[axis] = c[0].extent(axis);
  return {gather(broadcast_to(c[0], source), broadcast_to(with_indices_in_range(c)[1], c.shape()),
                 axis)};
}

// Where the gradient goes on to pass over all of x, as in a cross-entropy, one index to a line is a
// comparison that joins that pass.
Exprs take_along_axis_gradient(Vjp& s) {
  const int64_t axis = s.attrs.integer("axis");
  const bool is_read_whole =
      s[0].is("log_softmax") || s[0].is("softmax") || (s[0].node().op->traits & kElementwise);
  if (s[1].extent(axis) > 1 || !is_read_whole) {
    return {scatter(full_like(s[0], 0), s[1], s.grad(), axis, "add")};
  }
  return {where(equal(iota(s.builder, s[0].shape(), axis, s[1].dtype()), s[1]), s.grad(), 0)};
}

void scatter_rule(Rule& r) {
  r.expect_inputs(3);
  if (r.dtype(2) != r.dtype()) r.refuse(ErrorKind::Type, "updates must have the tensor's type");
  r.output(r.dtype());
  const std::string combine = r.choice("combine", {"set", "add", "multiply", "minimum", "maximum"});
  if (is_complex(r.dtype()) && combine != "set" && combine != "add") {
    r.refuse(ErrorKind::Type, "complex updates can only be set or added");
  }
  r.set_shape(r.shape());
  const size_t axis = indexed_axis(r);
  TensorType wanted{r.dtype(), r.shape()};
  wanted.shape[axis] = along_axis_shape(r, axis)[axis];
  for (size_t input : {1, 2}) {
    const Shape given =
        r.attrs.has("mode") ? r.broadcast(wanted.shape, r.shape(input)) : r.shape(input);
    r.require(wanted.is_compatible({r.dtype(), given}), "indices and updates must fit shape ",
              wanted.shape);
  }
}

Exprs simplify_scatter(Call& c) {
  if (c[1].size() == 0) return {c[0]};
  const int64_t axis = c.attrs.integer("axis");
  const std::string& combine = c.attrs.text("combine");
  if (c.attrs.has("mode")) {
    Shape shape = c.shape();
    shape[axis] = c[1].extent(axis);
    const Expr indices = with_indices_in_range(c)[1];
    Expr updates = broadcast_to(c[2], shape);
    if (combine == "set" && c.attrs.flag("last_wins") && c[2].size() > 1) {
      updates = last_updates(indices, updates, axis, c[0].extent(axis));
    }
    return {scatter(c[0], broadcast_to(indices, shape), updates, axis, combine)};
  }
  if (combine == "set") return {};
  // Where no updates meet, the forms below need not pass over all of x.
  if (combine == "add" && c[1].extent(axis) == 1 && (is_half(c.dtype()) || is_complex(c.dtype()))) {
    const bool is_one_value = c[0].is("broadcast_to") && c[0].input(0).size() == 1;
    const Expr old = is_one_value ? reshape(c[0].input(0), {}) : gather(c[0], c[1], axis);
    return {scatter(c[0], c[1], old + c[2], axis, "set")};
  }
  if (is_half(c.dtype()) && (combine == "add" || combine == "multiply")) {
    return {cast(scatter(widened(c[0]), c[1], widened(c[2]), axis, combine), c.dtype())};
  }
  if (c.dtype() == DType::Bool) {
    const bool is_or = combine == "add" || combine == "maximum";
    return {cast(scatter(cast(c[0], DType::Int32), c[1], cast(c[2], DType::Int32), axis,
                         is_or ? "maximum" : "minimum"),
                 DType::Bool)};
  }
  if (!is_complex(c.dtype())) return {};
  auto part = [&](std::string_view op) {
    return scatter(apply(op, c[0]), c[1], apply(op, c[2]), axis, combine);
  };
  return {apply("complex", part("real"), part("imag"))};
}

Exprs scatter_gradient(Vjp& s) {
  const int64_t axis = s.attrs.integer("axis");
  const std::string& combine = s.attrs.text("combine");
  const Expr x = s[0], at = s[1], updates = s[2], g = s.grad();
  const auto counted = [](Expr flags) { return cast(flags, DType::Int32); };
  if (combine == "add") return {g, {}, gather(g, at, axis)};
  if (combine == "set") {
    return {scatter(g, at, full_like(updates, 0), axis, "set"), {}, gather(g, at, axis)};
  }
  if (combine == "multiply") {
    const Expr is_zero = equal(updates, 0), nonzero = where(is_zero, 1, updates);
    const Expr flags = counted(is_zero), none = counted(full_like(x, 0));
    const Expr zeros = gather(scatter(none, at, flags, axis, "add"), at, axis);
    const Expr others = gather(g * scatter(x, at, nonzero, axis, combine), at, axis) / nonzero;
    return {scatter(g, at, updates, axis, combine), {}, where(equal(zeros, flags), others, 0)};
  }
  // Ties share the gradient evenly.
  const Expr stayed = equal(x, s.output()), won = equal(updates, gather(s.output(), at, axis));
  const Expr ties = scatter(counted(stayed), at, counted(won), axis, "add");
  const Expr share = widened(g) / cast(ties, compute_type(x.dtype()));
  return {where(stayed, share, 0), {}, where(won, gather(share, at, axis), 0)};
}

void put_rule(Rule& r) {
  r.expect_inputs(3);
  r.require(r.dtype(1) == DType::Int32 && r.dtype(2) == r.dtype(),
            "needs int32 indices, and updates of the tensor's type");
  r.output(r.dtype());
  r.set_shape(r.shape());
  TensorType wanted = r.type(0);
  wanted.shape[indexed_axis(r)] = r.shape_of_rank(1, 1)[0];
  r.require(wanted.is_compatible(r.type(2)), "the updates must have shape ", wanted.shape);
}

// An extra row takes the updates that name none.
Exprs decompose_put(Call& c) {
  const int64_t axis = c.attrs.integer("axis"), length = c[0].extent(axis);
  Shape line(c[0].rank(), 1);
  Ints after(c[0].rank(), 0);
  line[axis] = c[1].size();
  after[axis] = 1;
  const Expr rows = reshape(where(c[1] < 0, double(length), minimum(c[1], double(length))), line);
  const Expr padded = pad(c[0], Ints(c[0].rank(), 0), after);
  return {
      slice(scatter(padded, broadcast_to(rows, c[2].shape()), c[2], axis, "set"), axis, 0, length)};
}

void wrap_index_rule(Rule& r) {
  r.expect_inputs(1);
  r.expect_dtype(0, kIntegers);
  r.output(DType::Int32);
  r.choice("mode", {"raise", "clip", "wrap"});
  r.attrs.integer("axis");
  if (r.extent("extent") == 0 && r.type(0).size() > 0) {
    r.refuse(ErrorKind::Index, "the axis is empty, so every index is out of range");
  }
  r.set_shape(r.shape());
}

Exprs expand_wrap_index(Call& c) {
  return {in_range(c[0], c.attrs.integer("extent"), c.attrs.text("mode"), c.attrs.integer("axis"))};
}

}  // namespace

Expr last_updates(Expr indices, Expr updates, int64_t axis, int64_t extent) {
  if (indices.extent(axis) == 1) return updates;
  Shape slots = indices.shape();
  slots[axis] = extent;
  const Expr turn = iota(indices.builder(), indices.shape(), axis);
  const Expr unset = full(indices.builder(), {DType::Int32, slots}, 0);
  const Expr last = gather(scatter(unset, indices, turn, axis, "maximum"), indices, axis);
  const Expr kept = gather(updates, broadcast_to(last, updates.shape()), axis);
  if (!is_inexact(updates.dtype())) return kept;
  // Only the update that stays has a gradient.
  return where(equal(last, turn), updates, apply("stop_gradient", kept));
}

Ops gather_ops() {
  return {
      {"take(axis, mode)", take_rule, 0, simplify_take, nullptr, take_gradient},
      {"take_along_axis(axis, mode)", take_along_axis_rule, 0, simplify_take_along_axis, nullptr,
       take_along_axis_gradient},
      {"scatter_along_axis(axis, combine, mode, last_wins)", scatter_rule, 0, simplify_scatter,
       nullptr, scatter_gradient},
      // put(x, indices, updates; axis, saves): x with the updates where `take` would read, but for
      // those whose index is out of range. The runtime writes them into the memory of x if that is
      // not needed again. With `saves`, that may be a variable's.
      {"put(axis, saves)", put_rule, kKeepsPrecision, nullptr, decompose_put},
      // wrap_index(indices; extent, mode, axis): as int32 in 0..extent-1. `axis` is for the error.
      {"wrap_index(extent, mode, axis)", wrap_index_rule, 0, expand_wrap_index},
  };
}

}  // namespace mg
