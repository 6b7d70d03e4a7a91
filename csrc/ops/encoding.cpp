// Numbers as small integers, and integers as one-hot rows.
#include <cmath>

#include "ops/window.h"

namespace mg {
namespace {

// The scale and the zero point are each a scalar, or a vector along `axis`.
void check_parameters(Rule& r, DType real, DType stored) {
  if (r.dtype(1) != compute_type(real) || r.dtype(2) != stored) {
    r.refuse(ErrorKind::Type,
             text("the scale must be ", compute_type(real), ", and the zero point ", stored));
  }
  r.set_shape(r.shape());
  r.attrs.integer("axis");
  for (size_t input : {1, 2}) {
    r.require(r.rank(input) <= 1, "the scale and the zero point must be scalars or vectors");
    if (r.rank(input) == 0) continue;
    r.same_extent(r.shape()[r.axis(r.rank())], r.shape(input)[0],
                  "the axis's extent and the number of scales or zero points");
  }
}

void quantize_rule(Rule& r) {
  r.expect_inputs(3);
  r.expect_dtype(0, kFloats);
  const DType stored = r.attrs.dtype();
  if (!is_integer(stored) || itemsize(stored) > 2) {
    r.refuse(ErrorKind::Type, text("dtype must be an 8- or 16-bit integer type, not ", stored));
  }
  r.output(stored);
  check_parameters(r, r.dtype(), stored);
}

void dequantize_rule(Rule& r) {
  r.expect_inputs(3);
  r.expect_dtype(0, kIntegers);
  if (!is_float(r.attrs.dtype())) r.refuse(ErrorKind::Type, "dtype must be a float type");
  r.output(r.attrs.dtype());
  check_parameters(r, r.attrs.dtype(), r.dtype());
}

void quantize_to_fit_rule(Rule& r) {
  r.expect_inputs(1);
  r.expect_dtype(0, kFloats);
  for (const DType dtype : {DType::UInt8, r.dtype(), DType::UInt8}) r.output(dtype);
  r.set_shape({}, 1);
  r.set_shape({}, 2);
  r.set_shape(r.shape());
}

Exprs decompose_quantize_to_fit(Call& c) {
  const Expr x = c[0];
  if (x.size() == 0) {
    return {full(c.builder, c.outputs[0], 0), scalar_like(x, 1), full(c.builder, c.outputs[2], 0)};
  }
  const auto extreme = [&](const char* op) {
    return reshape(reduce(op, x, all_axes(x.rank())), {});
  };
  const auto rounded = [](Expr steps) { return cast(apply("rint", steps), DType::Float32); };
  const auto saturated = [](Expr level) { return minimum(maximum(level, 0), 255); };
  const Expr low = minimum(extreme("min"), 0), high = maximum(extreme("max"), 0), span = high - low;
  const Expr step = where(equal(span, INFINITY), high / 255 - low / 255, span / 255);
  const Expr scale = where(equal(span, 0), 1, step), zero = saturated(rounded(-low / scale));
  return {cast(saturated(rounded(x / scale) + zero), DType::UInt8), scale,
          cast(zero, DType::UInt8)};
}

Expr parameter(Call& c, size_t input) {
  const Expr values = c[input];
  if (values.rank() == 0) return values;
  return per_channel(values, c[0].rank() + 1 - c.attrs.integer("axis"));
}

Exprs decompose_quantize(Call& c) {
  const double levels = std::ldexp(1, 8 * itemsize(c.dtype()));
  const double lowest = is_signed(c.dtype()) ? -levels / 2 : 0;
  const Expr steps = apply("rint", widened(c[0]) / parameter(c, 1));
  const Expr level = where(apply("isnan", steps), 0, steps) + cast(parameter(c, 2), steps.dtype());
  return {cast(minimum(maximum(level, lowest), lowest + levels - 1), c.dtype())};
}

// a - b, rounded once: wide integers are subtracted before they become floats.
Expr integer_difference(Expr a, Expr b, DType real) {
  if (itemsize(a.dtype()) <= 2) return cast(a, real) - cast(b, real);
  const DType natural = itemsize(a.dtype()) == 4 ? DType::UInt32 : DType::UInt64;
  const Expr distance = cast(cast(maximum(a, b) - minimum(a, b), natural), real);
  return where(a < b, -distance, distance);
}

Exprs decompose_dequantize(Call& c) {
  const Expr scale = parameter(c, 1);
  return {cast(integer_difference(c[0], parameter(c, 2), scale.dtype()) * scale, c.dtype())};
}

void one_hot_rule(Rule& r) {
  r.expect_inputs(1);
  if (r.dtype() != DType::Int32) r.refuse(ErrorKind::Type, "the indices must be int32");
  r.output(r.attrs.dtype());
  const int64_t classes = r.extent("classes");
  r.set_shape(joined(r.shape(), {classes}));
}

Exprs decompose_one_hot(Call& c) {
  return {cast(equal(expand_dims(c[0], -1), iota(c.builder, {c.shape().back()}, 0)), c.dtype())};
}

}  // namespace

Ops encoding_ops() {
  return {
      // quantize(x, scale, zero_point; axis, dtype): rint(x / scale) + zero_point, saturating. NaN
      // gives the zero point.
      {"quantize(axis, dtype)", quantize_rule, kKeepsPrecision, nullptr, decompose_quantize},
      // quantize_to_fit(x): x in uint8, with the scale and the zero point that just cover it and 0.
      {"quantize_to_fit", quantize_to_fit_rule, kKeepsPrecision, nullptr,
       decompose_quantize_to_fit},
      // dequantize(q, scale, zero_point; axis, dtype): (q - zero_point) * scale.
      {"dequantize(axis, dtype)", dequantize_rule, kKeepsPrecision, nullptr, decompose_dequantize},
      // one_hot(indices; classes, dtype): along a new last axis. The indices are in range.
      {"one_hot(classes, dtype)", one_hot_rule, kKeepsPrecision, nullptr, decompose_one_hot},
  };
}

}  // namespace mg
