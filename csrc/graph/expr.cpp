#include "graph/expr.h"

#include <numeric>

namespace mg {
namespace {

Expr literal(Builder& builder, uint64_t bits, DType dtype) {
  std::byte element[kMaxItemsize];
  store_bits(element, bits, dtype);
  return builder.constant(Constant::copy_of({dtype}, element));
}

Expr operand_like(Expr like, const Operand& operand) {
  return operand.expr ? operand.expr : scalar_like(like, operand.number);
}

int64_t wrapped(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

}  // namespace

Expr ApplyOp::operator()(std::string_view op, const Exprs& inputs, Attrs attrs) const {
  return inputs.at(0).builder().add(op, inputs, std::move(attrs))[0];
}
Expr ApplyOp::operator()(std::string_view op, Expr x) const { return apply(op, Exprs{x}); }
Expr ApplyOp::operator()(std::string_view op, Expr a, Expr b) const {
  return apply(op, Exprs{a, b});
}

Expr scalar(Builder& builder, double value, DType dtype) {
  return literal(builder, element_bits(value, dtype), dtype);
}

Expr integer_scalar(Builder& builder, int64_t value, DType dtype) {
  return literal(builder, integer_bits(value, dtype), dtype);
}

Expr scalar_like(Expr like, double value) { return scalar(like.builder(), value, like.dtype()); }

Expr full(Builder& builder, const TensorType& type, double value) {
  if (type.size() == 0) return builder.constant(Constant::copy_of(type, nullptr));
  return broadcast_to(scalar(builder, value, type.dtype), type.shape);
}

Expr full_like(Expr like, double value) { return full(like.builder(), like.type(), value); }

Expr table(Builder& builder, const Shape& shape, const std::vector<double>& values, DType dtype) {
  const size_t size = itemsize(dtype);
  std::vector<std::byte> bytes(element_count(shape) * size);
  for (size_t i = 0; i * size < bytes.size(); ++i) {
    store_bits(&bytes[i * size], element_bits(values.at(i), dtype), dtype);
  }
  return builder.constant(Constant::copy_of({dtype, shape}, bytes.data()));
}

Expr iota(Builder& builder, const Shape& shape, int64_t axis, DType dtype) {
  const DType counted = dtype == DType::Int64 ? dtype : DType::Int32;
  return cast(builder.add("iota", {}, {{"shape", shape}, {"axis", axis}, {"dtype", counted}})[0],
              dtype);
}

bool is_uniform(Expr x, double& value) {
  if (x.is("broadcast_to")) x = x.input(0);
  if (!x.is("constant") || x.size() != 1 || is_complex(x.dtype())) return false;
  value = element_value(x.constant()->bytes().get(), x.dtype());
  return true;
}

Expr binary(std::string_view op, Operand a, Operand b) {
  const Expr like = a.expr ? a.expr : b.expr;
  const Expr left = operand_like(like, a);
  return apply(op, left, operand_like(like, b));
}

Expr conj(Expr x) { return is_complex(x.dtype()) ? apply("conjugate", x) : x; }

Expr where(Expr condition, Operand yes, Operand no) {
  const Expr like = yes.expr ? yes.expr : no.expr;
  return apply("where", {condition, operand_like(like, yes), operand_like(like, no)});
}

Expr cast(Expr x, DType dtype) {
  return x.dtype() == dtype ? x : apply("cast", Exprs{x}, {{"dtype", dtype}});
}

Expr reshape(Expr x, Shape shape) {
  return x.shape() == shape ? x : apply("reshape", Exprs{x}, {{"shape", std::move(shape)}});
}

Expr transpose(Expr x, Ints axes) {
  return apply("transpose", Exprs{x}, {{"axes", std::move(axes)}});
}

Expr move_axis(Expr x, int64_t from, int64_t to) {
  Ints axes = all_axes(x.rank());
  from = wrapped(from, x.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + wrapped(to, x.rank()), from);
  return transpose(x, std::move(axes));
}

Expr expand_dims(Expr x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + wrapped(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Expr broadcast_to(Expr x, Shape shape) {
  return x.shape() == shape ? x : apply("broadcast_to", Exprs{x}, {{"shape", std::move(shape)}});
}

Expr slice(Expr x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  axis = wrapped(axis, x.rank());
  Ints starts(x.rank(), 0), steps(x.rank(), 1), shape = x.shape();
  starts[axis] = start;
  steps[axis] = step;
  shape[axis] = count;
  return apply("slice", Exprs{x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}});
}

Expr slice_update(Expr x, Expr update, Ints starts, Ints steps) {
  if (steps.empty()) steps.assign(x.rank(), 1);
  return apply("slice_update", Exprs{x, update}, {{"starts", starts}, {"steps", steps}});
}

Expr pad(Expr x, const Ints& before, const Ints& after, double fill) {
  TensorType padded = x.type();
  for (size_t axis = 0; axis < padded.rank(); ++axis) {
    padded.shape[axis] += before.at(axis) + after.at(axis);
  }
  return padded == x.type() ? x : slice_update(full(x.builder(), padded, fill), x, before);
}

Expr concatenate(const Exprs& parts, int64_t axis) {
  return apply("concatenate", parts, {{"axis", axis}});
}

Expr take(Expr x, Expr indices, int64_t axis) {
  return apply("take", Exprs{x, indices}, {{"axis", axis}});
}

Expr matmul(Expr a, Expr b) { return apply("matmul", a, b); }

Expr reduce(std::string_view op, Expr x, Ints axes) {
  return apply(op, Exprs{x}, {{"axes", std::move(axes)}});
}

Expr sum_to(Expr x, const Shape& shape) {
  const int64_t added = x.rank() - static_cast<int64_t>(shape.size());
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || x.extent(axis) != shape[axis - added]) axes.push_back(axis);
  }
  return axes.empty() ? x : reshape(sum(x, std::move(axes)), shape);
}

Ints all_axes(int64_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Expr checked(Expr x, Expr bad, ErrorKind kind, std::string_view message) {
  return apply("check", Exprs{x, bad}, {{"kind", static_cast<int>(kind)}, {"message", message}});
}

Expr gather(Expr x, Expr indices, int64_t axis) {
  return apply("take_along_axis", Exprs{x, indices}, {{"axis", axis}});
}

Expr scatter(Expr x, Expr indices, Expr updates, int64_t axis, std::string_view combine) {
  return apply("scatter_along_axis", {x, indices, updates}, {{"axis", axis}, {"combine", combine}});
}

}  // namespace mg
