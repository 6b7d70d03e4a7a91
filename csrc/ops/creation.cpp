// Where values come from: feeds, variables, constants, coordinates and shapes.
#include <algorithm>
#include <cmath>

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

void declared_rule(Rule& r) {
  r.expect_inputs(0);
  r.output(r.attrs.dtype());
  if (r.attrs.has("shape")) r.set_shape(r.attrs.ints("shape"));
}

void variable_rule(Rule& r) {
  r.attrs.object<Payload>("state");
  declared_rule(r);
  r.set_shape(r.extents("shape"));
}

void constant_rule(Rule& r) {
  r.expect_inputs(0);
  const TensorType& type = r.attrs.object<Constant>("value")->type();
  r.output(type.dtype);
  r.set_shape(type.shape);
}

void iota_rule(Rule& r) {
  r.expect_inputs(0);
  const DType dtype = r.attrs.dtype();
  r.require(dtype == DType::Int32 || dtype == DType::Int64, "counts in int32 or int64");
  r.output(dtype);
  const Shape shape = r.extents("shape");
  r.axis(shape.size());
  r.set_shape(shape);
}

void shape_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(DType::Int64);
  r.set_shape({r.type(0).ranked ? static_cast<int64_t>(r.rank()) : kUnknown});
}

Exprs shape_of(Call& c) {
  return {c.builder.constant(Constant::copy_of(c.outputs[0], c[0].shape().data()))};
}

void extent_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(DType::Int64);
  r.set_shape({});
  r.axis(r.rank());
}

Exprs extent_of(Call& c) {
  return {integer_scalar(c.builder, c[0].extent(c.attrs.integer("axis")), DType::Int64)};
}

void range_length_rule(Rule& r) {
  r.expect_inputs(0);
  r.output(DType::Int64);
  r.set_shape({});
  r.attrs.integer("span");
  const double step = r.attrs.real("step");
  r.require(std::isfinite(r.attrs.real("offset")) && std::isfinite(step) && step != 0,
            "the bounds and the step must be finite, and the step cannot be zero");
}

Exprs range_length(Call& c) {
  const double span = double(c.attrs.integer("span")) + c.attrs.real("offset");
  const double length = std::clamp(std::ceil(span / c.attrs.real("step")), 0.0, 0x1p62);
  return {integer_scalar(c.builder, int64_t(length), DType::Int64)};
}

}  // namespace

Ops creation_ops() {
  return {
      {.name = "parameter(dtype, shape)", .rule = declared_rule, .traits = kOpaque},
      {.name = "placeholder(dtype, shape)", .rule = declared_rule, .traits = kOpaque},
      {.name = "variable(dtype, shape, state)", .rule = variable_rule, .traits = kOpaque},
      {.name = "constant(value)", .rule = constant_rule},
      {.name = "iota(shape, axis, dtype)", .rule = iota_rule},
      {.name = "shape", .rule = shape_rule, .simplify = shape_of},
      {.name = "extent(axis)", .rule = extent_rule, .simplify = extent_of},
      // range_length(; span, offset, step): the steps that cover span + offset, counted in double
      // precision as NumPy counts them, even for a device that has no float64.
      {.name = "range_length(span, offset, step)",
       .rule = range_length_rule,
       .simplify = range_length},
  };
}

}  // namespace mg
