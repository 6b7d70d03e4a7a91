// Ops that rearrange, repeat or join whole tensors.
#include <algorithm>

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

bool contains(const Ints& list, int64_t value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

void same_type(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
}

void reshape_rule(Rule& r) {
  same_type(r);
  const Ints given = r.attrs.ints("shape");
  Shape shape, others;
  for (int64_t extent : given) {
    r.require(extent >= -1 || extent == kDeferred, "shape ", given, " has a negative extent");
    shape.push_back(std::max(extent, kUnknown));
    if (extent != -1) others.push_back(shape.back());
  }
  r.require(shape.size() - others.size() <= 1, "shape ", given, " has more than one -1");
  const int64_t size = r.type(0).size(), rest = element_count(others);
  if (is_known(size) && is_known(rest)) {
    const bool infers = others.size() < shape.size();
    r.require(infers ? rest > 0 && size % rest == 0 : size == rest, "cannot arrange ", size,
              " elements as ", given);
    if (infers) shape[std::find(given.begin(), given.end(), -1) - given.begin()] = size / rest;
    if (!contains(given, kDeferred)) r.attrs.set({"shape", shape});
  }
  r.set_shape(shape);
}

Exprs simplify_reshape(Call& c) {
  if (c[0].shape() == c.shape()) return {c[0]};
  if (c[0].is("reshape")) return {reshape(c[0].input(0), c.shape())};
  if (!c[0].is("broadcast_to") || c[0].input(0).size() != 1) return {};
  return {broadcast_to(reshape(c[0].input(0), {}), c.shape())};
}

Exprs as_reshape(Call& c) { return {reshape(c[0], c.shape())}; }

void expand_dims_rule(Rule& r) {
  same_type(r);
  const size_t rank = r.rank() + r.attrs.ints("axes").size();
  const Ints axes = r.axes(rank);
  Shape shape;
  for (size_t axis = 0, next = 0; axis < rank; ++axis) {
    shape.push_back(contains(axes, axis) ? 1 : r.shape()[next++]);
  }
  r.set_shape(shape);
}

// Without `axes`, every axis of extent 1 goes.
void squeeze_rule(Rule& r) {
  same_type(r);
  const bool all = !r.attrs.has("axes");
  if (all && !r.type(0).is_concrete()) return;
  const Ints axes = all ? Ints{} : r.axes(r.rank());
  Shape shape;
  for (size_t axis = 0; axis < r.rank(); ++axis) {
    const int64_t extent = r.shape()[axis];
    if (all ? extent != 1 : !contains(axes, axis)) {
      shape.push_back(extent);
    } else {
      r.require(extent == 1 || !is_known(extent), "axis ", axis, " does not have extent 1");
    }
  }
  r.set_shape(shape);
}

// Without `axes`, they are reversed.
void transpose_rule(Rule& r) {
  same_type(r);
  if (!r.attrs.has("axes")) {
    const Ints axes = all_axes(r.rank());
    r.attrs.set({"axes", Ints(axes.rbegin(), axes.rend())});
  }
  const Ints given = r.attrs.ints("axes");
  r.require(!r.type(0).ranked || given.size() == r.rank(), "axes ", given, " must name every axis");
  r.set_shape(permuted(r.shape_of_rank(0, given.size()), r.axes(given.size())));
}

Exprs simplify_transpose(Call& c) {
  const Ints& axes = c.attrs.ints("axes");
  if (c[0].is("transpose")) {
    return {transpose(c[0].input(0), permuted(c[0].node().attrs.ints("axes"), axes))};
  }
  if (std::is_sorted(axes.begin(), axes.end())) return {c[0]};
  return {};
}

Exprs transpose_gradient(Vjp& s) {
  const Ints& axes = s.attrs.ints("axes");
  Ints inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int64_t>(i);
  return {transpose(s.grad(), inverse)};
}

Ints moved_axes(size_t rank, const Ints& source, const Ints& destination) {
  Ints axes(rank, -1);
  for (size_t i = 0; i < source.size(); ++i) axes[destination[i]] = source[i];
  int64_t next = 0;
  for (int64_t& axis : axes) {
    if (axis >= 0) continue;
    while (contains(source, next)) ++next;
    axis = next++;
  }
  return axes;
}

void move_axes_rule(Rule& r) {
  same_type(r);
  const Ints source = r.axes(r.rank(), "source"), destination = r.axes(r.rank(), "destination");
  r.require(source.size() == destination.size(), "source and destination must be equally long");
  r.set_shape(permuted(r.shape(), moved_axes(r.rank(), source, destination)));
}

Exprs as_transpose(Call& c) {
  return {transpose(c[0],
                    moved_axes(c[0].rank(), c.attrs.ints("source"), c.attrs.ints("destination")))};
}

void broadcast_rule(Rule& r) {
  same_type(r);
  const Shape shape = r.extents("shape");
  r.set_shape(shape);
  bool fits = r.rank() <= shape.size();
  for (size_t i = 0; fits && i < r.rank(); ++i) {
    const int64_t from = r.shape()[i], to = shape[shape.size() - r.rank() + i];
    fits = from == 1 || from == to || !is_known(from) || !is_known(to);
  }
  r.require(fits, "cannot broadcast to ", shape,
            ": each extent must be equal or 1, counting from the last");
}

Exprs simplify_broadcast(Call& c) {
  if (c[0].shape() == c.shape()) return {c[0]};
  if (c[0].size() == c.outputs[0].size()) return as_reshape(c);
  return c[0].is("broadcast_to") ? Exprs{broadcast_to(c[0].input(0), c.shape())} : Exprs{};
}

void broadcast_like_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.dtype());
  r.set_shape(r.broadcast(r.shape(0), r.shape(1)));
}

// The shape that all inputs share, off `free_axis` (B23).
Shape common_shape(Rule& r, size_t free_axis) {
  Shape shape = r.shape();
  for (size_t i = 1; i < r.input_count(); ++i) {
    r.require(r.rank(i) == shape.size(), "all inputs must have one rank, unlike input ", i);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t extent = r.shape(i)[axis];
      if (axis == free_axis) {
        shape[axis] = add_extents(shape[axis], extent);
      } else if (extent != shape[axis]) {
        shape[axis] = r.same_extent(shape[axis], extent, text("extents on axis ", axis));
      }
    }
  }
  return shape;
}

void concatenate_rule(Rule& r) {
  r.output(r.common_dtype(kAnyDType));
  r.require(r.rank() > 0, "tensors of rank 0 cannot be concatenated");
  r.set_shape(common_shape(r, r.axis(r.rank())));
}

Exprs simplify_concatenate(Call& c) {
  Exprs parts;
  for (const Expr& part : c.inputs) {
    if (part.size() > 0) parts.push_back(part);
  }
  if (parts.size() == 1) return parts;
  if (parts.size() == c.inputs.size()) return {};
  return {concatenate(parts, c.attrs.integer("axis"))};
}

Exprs concatenate_gradient(Vjp& s) {
  const int64_t axis = s.attrs.integer("axis");
  Exprs grads;
  int64_t start = 0;
  for (const Expr& part : s.inputs) {
    grads.push_back(slice(s.grad(), axis, start, part.extent(axis)));
    start += part.extent(axis);
  }
  return grads;
}

void stack_rule(Rule& r) {
  r.output(r.common_dtype(kAnyDType));
  Shape shape = common_shape(r, SIZE_MAX);
  const size_t axis = r.axis(shape.size() + 1);
  shape.insert(shape.begin() + axis, static_cast<int64_t>(r.input_count()));
  r.set_shape(shape);
}

Exprs decompose_stack(Call& c) {
  const int64_t axis = c.attrs.integer("axis");
  Exprs parts;
  for (const Expr& part : c.inputs) parts.push_back(expand_dims(part, axis));
  return {concatenate(parts, axis)};
}

}  // namespace

Ops shapes_ops() {
  return {
      {"reshape(shape)", reshape_rule, 0, simplify_reshape, nullptr,
       [](Vjp& s) { return Exprs{reshape(s.grad(), s[0].shape())}; }},
      {"expand_dims(axes)", expand_dims_rule, 0, as_reshape},
      {"squeeze(axes)", squeeze_rule, 0, as_reshape},
      {"transpose(axes)", transpose_rule, 0, simplify_transpose, nullptr, transpose_gradient},
      {"move_axes(source, destination)", move_axes_rule, 0, as_transpose},
      {"broadcast_to(shape)", broadcast_rule, 0, simplify_broadcast, nullptr,
       [](Vjp& s) { return Exprs{s.grad()}; }},
      // broadcast_like(x, other): x broadcast against the other, whose values are not needed.
      {"broadcast_like", broadcast_like_rule, 0,
       [](Call& c) { return Exprs{broadcast_to(c[0], c.shape())}; }},
      {"concatenate(axis)", concatenate_rule, 0, simplify_concatenate, nullptr,
       concatenate_gradient},
      {"stack(axis)", stack_rule, kKeepsPrecision, nullptr, decompose_stack},
  };
}

}  // namespace mg
