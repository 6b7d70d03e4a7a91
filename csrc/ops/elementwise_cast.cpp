// Changes of element type.
#include "ops/elementwise.h"

namespace mg {
namespace {

void cast_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.attrs.dtype());
  r.set_shape(r.shape());
}

void bitcast_rule(Rule& r) {
  r.expect_dtype(0, kReals);
  const DType to = r.attrs.dtype();
  if (itemsize(to) != itemsize(r.dtype()) || !(is_integer(to) || is_float(to))) {
    r.refuse(ErrorKind::Type, text(to, " is not an integer or float type of the same size"));
  }
  cast_rule(r);
}

Exprs simplify_cast(Call& c) {
  const Expr x = c[0];
  const DType to = c.dtype();
  if (x.dtype() == to) return {x};
  if (is_complex(to)) {
    const bool has_parts = is_complex(x.dtype());
    const Expr real = cast(has_parts ? apply("real", x) : x, real_type(to));
    return {apply("complex", real,
                  has_parts ? cast(apply("imag", x), real_type(to)) : scalar_like(real, 0))};
  }
  if (is_complex(x.dtype()))
    return {to == DType::Bool ? not_equal(x, 0) : cast(apply("real", x), to)};
  const bool undoes_widening = x.is("cast") && x.input(0).dtype() == to && is_float(to) &&
                               is_float(x.dtype()) && itemsize(x.dtype()) > itemsize(to);
  return undoes_widening ? Exprs{x.input(0)} : Exprs{};
}

}  // namespace

Ops elementwise_cast_ops() {
  return {
      {"cast(dtype)", cast_rule, kElementwise | kKeepsPrecision, simplify_cast, nullptr,
       unchanged_gradient},
      {"bitcast(dtype)", bitcast_rule, kElementwise,
       [](Call& c) { return c[0].dtype() == c.dtype() ? Exprs{c[0]} : Exprs{}; }},
  };
}

}  // namespace mg
