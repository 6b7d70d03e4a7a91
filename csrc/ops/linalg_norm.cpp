// Vector norms that neither overflow nor underflow on the way to a result that does not.
#include <cmath>

#include "ops/linalg.h"

namespace mg {
namespace linalg {
namespace {

void vector_norm_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(real_type(matrix_dtype(r)));
  const double order = r.attrs.real("order");
  r.require(std::isfinite(order) && order != 0, "the order must be finite, and not 0");
  if (!r.attrs.has("axes")) r.attrs.set({"axes", all_axes(r.rank())});
  Shape shape = r.shape();
  for (const int64_t axis : r.axes(r.rank())) shape[axis] = 1;
  r.set_shape(shape);
}

// Only very large or small vectors are scaled, and by a power of 2, so no digit changes. The
// exponents leave room for the squares of 2^31 elements, and of the smallest subnormal number.
Expr euclidean_norm(Expr x, const Ints& axes) {
  const Exprs parts = is_complex(x.dtype()) ? Exprs{apply("real", x), apply("imag", x)} : Exprs{x};
  const int range = info_of(x.dtype()).max_exponent;
  const double limit = std::ldexp(1, range * 5 / 16), step = std::ldexp(1, range * 43 / 64);
  const Expr sizes = parts.size() == 1 ? abs(x) : maximum(abs(parts[0]), abs(parts[1]));
  const Expr peak = reduce("max", sizes, axes);
  const Expr scale =
      where(peak > limit, 1 / step, where(peak < 1 / limit, step, scalar_like(peak, 1)));
  Expr squares;
  for (const Expr& part : parts) {
    const Expr scaled = part * scale;
    squares = squares ? squares + scaled * scaled : scaled * scaled;
  }
  return sqrt(sum(squares, axes)) / scale;
}

Exprs decompose_vector_norm(Call& c) {
  const double order = c.attrs.real("order");
  const Ints& axes = c.attrs.ints("axes");
  if (c[0].size() == 0) return {full(c.builder, c.outputs[0], order > 0 ? 0 : INFINITY)};
  if (order == 2) return {euclidean_norm(c[0], axes)};
  const Expr sizes = abs(c[0]), leading = reduce(order > 0 ? "max" : "min", sizes, axes);
  const Expr unit = where((leading > 0) & (leading < INFINITY), leading, 1);
  return {binary("power", sum(binary("power", sizes / unit, order), axes), 1 / order) * unit};
}

// It is zero at an element or a norm of zero, as PyTorch's is.
Exprs vector_norm_gradient(Vjp& s) {
  const double order = s.attrs.real("order");
  const Expr x = s[0], is_zero = equal(s.output(), 0), norm = where(is_zero, 1, s.output());
  const Expr grad = where(is_zero, 0, s.grad());
  if (order == 2) return {x / cast(norm, x.dtype()) * cast(grad, x.dtype())};
  const Expr is_flat = is_zero | equal(abs(x), 0);
  const Expr share = binary("power", where(is_flat, 1, abs(x) / norm), order - 1);
  return {apply("sign", x) * cast(share * grad, x.dtype())};
}

}  // namespace
}  // namespace linalg

Ops linalg_norm_ops() {
  using namespace linalg;
  // vector_norm(x; order, axes): the axes stay, with extent 1. Without `axes`, it takes all.
  return {{"vector_norm(order, axes)", vector_norm_rule, 0, nullptr, decompose_vector_norm,
           vector_norm_gradient}};
}

}  // namespace mg
