// Shorthand for writing decompositions and gradients. Any other op is `apply("name", ...)`.
#pragma once

#include "graph/builder.h"

namespace mg {

// The first output of an op that has inputs. An object, so that lookup never finds std::apply.
struct ApplyOp {
  Expr operator()(std::string_view op, const Exprs& inputs, Attrs attrs = {}) const;
  Expr operator()(std::string_view op, Expr x) const;
  Expr operator()(std::string_view op, Expr a, Expr b) const;
};
inline constexpr ApplyOp apply;

Expr scalar(Builder& builder, double value, DType dtype);
Expr integer_scalar(Builder& builder, int64_t value, DType dtype);  // exact past 2^53
Expr scalar_like(Expr like, double value);
Expr full(Builder& builder, const TensorType& type, double value);
Expr full_like(Expr like, double value);
// A small table, given in C order.
Expr table(Builder& builder, const Shape& shape, const std::vector<double>& values, DType dtype);
// Each element's coordinate along `axis`.
Expr iota(Builder& builder, const Shape& shape, int64_t axis, DType dtype = DType::Int32);
// Whether x is a real constant of one element, perhaps broadcast; if so `value` receives it.
bool is_uniform(Expr x, double& value);

// An operand that may be a number, which then takes the other operand's type.
struct Operand {
  Operand(Expr expr) : expr(expr) {}
  Operand(double number) : number(number) {}
  Expr expr;
  double number = 0;
};
Expr binary(std::string_view op, Operand a, Operand b);

inline Expr operator+(Operand a, Operand b) { return binary("add", a, b); }
inline Expr operator-(Operand a, Operand b) { return binary("subtract", a, b); }
inline Expr operator*(Operand a, Operand b) { return binary("multiply", a, b); }
inline Expr operator/(Operand a, Operand b) { return binary("divide", a, b); }  // not for integers
inline Expr operator&(Operand a, Operand b) { return binary("bitwise_and", a, b); }
inline Expr operator|(Operand a, Operand b) { return binary("bitwise_or", a, b); }
inline Expr operator^(Operand a, Operand b) { return binary("bitwise_xor", a, b); }
inline Expr operator<(Operand a, Operand b) { return binary("less", a, b); }
inline Expr operator<=(Operand a, Operand b) { return binary("less_equal", a, b); }
inline Expr operator>(Operand a, Operand b) { return b < a; }
inline Expr operator>=(Operand a, Operand b) { return b <= a; }
inline Expr operator-(Expr x) { return apply("negative", x); }
inline Expr operator~(Expr x) { return apply("invert", x); }
inline Expr equal(Operand a, Operand b) { return binary("equal", a, b); }
inline Expr not_equal(Operand a, Operand b) { return binary("not_equal", a, b); }
inline Expr maximum(Operand a, Operand b) { return binary("maximum", a, b); }
inline Expr minimum(Operand a, Operand b) { return binary("minimum", a, b); }
inline Expr exp(Expr x) { return apply("exp", x); }
inline Expr log(Expr x) { return apply("log", x); }
inline Expr sqrt(Expr x) { return apply("sqrt", x); }
inline Expr abs(Expr x) { return apply("abs", x); }
inline Expr with_sign_of(Expr magnitude, Expr sign) { return apply("copysign", magnitude, sign); }
Expr conj(Expr x);  // x itself unless complex
// At least one of `yes` and `no` is an Expr.
Expr where(Expr condition, Operand yes, Operand no);
Expr cast(Expr x, DType dtype);
// float32 for a 16-bit float, else x itself.
inline Expr widened(Expr x) { return cast(x, compute_type(x.dtype())); }

Expr reshape(Expr x, Shape shape);  // one extent may be -1
Expr transpose(Expr x, Ints axes);
Expr move_axis(Expr x, int64_t from, int64_t to);
Expr expand_dims(Expr x, int64_t axis);
Expr broadcast_to(Expr x, Shape shape);
// `count` elements along `axis`, from `start`, `step` apart.
Expr slice(Expr x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
// x with `update` written from `starts`, `steps` apart (1 if empty).
Expr slice_update(Expr x, Expr update, Ints starts, Ints steps = {});
Expr pad(Expr x, const Ints& before, const Ints& after, double fill = 0);
Expr concatenate(const Exprs& parts, int64_t axis);
Expr take(Expr x, Expr indices, int64_t axis);  // indices must be in range
Expr matmul(Expr a, Expr b);
inline Expr adjoint(Expr x) { return conj(move_axis(x, -1, -2)); }

// `op` is sum, prod, max, min or mean. The axes stay, with extent 1.
Expr reduce(std::string_view op, Expr x, Ints axes);
inline Expr sum(Expr x, Ints axes) { return reduce("sum", x, std::move(axes)); }
// Undoes a broadcast from `shape`.
Expr sum_to(Expr x, const Shape& shape);
Ints all_axes(int64_t rank);

// x, but the run fails with `message` if any element of `bad` is true.
Expr checked(Expr x, Expr bad, ErrorKind kind, std::string_view message);

// The indices must be in range.
Expr gather(Expr x, Expr indices, int64_t axis);
Expr scatter(Expr x, Expr indices, Expr updates, int64_t axis, std::string_view combine);

}  // namespace mg
