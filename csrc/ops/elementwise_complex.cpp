// Complex numbers: their parts, and every complex function in terms of them.
#include <cmath>
#include <numbers>

#include "ops/elementwise.h"

namespace mg {
namespace {

Expr join(Expr re, Expr im) { return apply("complex", re, im); }
Expr re(Expr z) { return apply("real", z); }
Expr im(Expr z) { return apply("imag", z); }
Expr times_i(Expr z) { return join(-im(z), re(z)); }
Expr over_i(Expr z) { return join(im(z), -re(z)); }
Expr scaled(Expr z, Operand factor) { return join(re(z) * factor, im(z) * factor); }

// Scaled by the larger part, so that the squares neither overflow nor vanish.
Expr magnitude(Expr z) {
  const Expr a = abs(re(z)), b = abs(im(z));
  const Expr large = maximum(a, b), ratio = minimum(a, b) / large;
  const Expr finite = where(equal(large, 0), 0, large * sqrt(1 + ratio * ratio));
  return where(equal(a, INFINITY) | equal(b, INFINITY), INFINITY, finite);
}

// Smith's method, which divides by the larger part first.
Expr divide(Expr x, Expr y) {
  const Expr wide = abs(re(y)) >= abs(im(y));
  const Expr large = where(wide, re(y), im(y)), small = where(wide, im(y), re(y));
  const Expr ratio = where(equal(large, 0), 0, small / large), scale = large + small * ratio;
  const Expr a = where(wide, re(x), im(x)), b = where(wide, im(x), re(x));
  const Expr cross = (b - a * ratio) / scale;
  return join((a + b * ratio) / scale, where(wide, cross, -cross));
}

Expr square_root(Expr z) {
  const Expr large = sqrt(abs(re(z)) * 0.5 + magnitude(z) * 0.5);
  const Expr small = where(equal(large, 0), 0, abs(im(z)) / (large * 2));
  const Expr right = re(z) >= 0;
  return join(where(right, large, small), with_sign_of(where(right, small, large), im(z)));
}

Expr exponential(Expr z) {
  const Expr size = exp(re(z));
  return join(size * apply("cos", im(z)),
              where(equal(im(z), 0), im(z), size * apply("sin", im(z))));
}

Expr exponential_minus_one(Expr z) {
  const Expr half_sine = apply("sin", im(z) * 0.5);
  return join(apply("expm1", re(z)) * apply("cos", im(z)) - 2 * half_sine * half_sine,
              exp(re(z)) * apply("sin", im(z)));
}

Expr logarithm(Expr z) { return join(log(magnitude(z)), apply("arctan2", im(z), re(z))); }

Expr logarithm_of_one_plus(Expr z) {
  const Expr plain = logarithm(join(re(z) + 1, im(z)));
  const Expr near_zero = apply("log1p", re(z) * (re(z) + 2) + im(z) * im(z)) * 0.5;
  return join(where(magnitude(z) < 0.5, near_zero, re(plain)), im(plain));
}

Expr hyperbolic(Expr z, std::string_view first, std::string_view second) {
  return join(apply(first, re(z)) * apply("cos", im(z)),
              apply(second, re(z)) * apply("sin", im(z)));
}
Expr sinh(Expr z) { return hyperbolic(z, "sinh", "cosh"); }
Expr cosh(Expr z) { return hyperbolic(z, "cosh", "sinh"); }

Expr complex_tanh(Expr z) {
  const Expr a = apply("tanh", re(z)), b = apply("tan", im(z)), spread = apply("cosh", re(z));
  const Expr scale = 1 + a * a * b * b;
  return join(a * (1 + b * b) / scale, b / (spread * spread * scale));
}

// The inverse functions use Kahan's products of roots, which are right on the branch cuts.
struct Roots {
  explicit Roots(Expr z)
      : minus(square_root(join(1 - re(z), -im(z)))), plus(square_root(join(1 + re(z), im(z)))) {}
  Expr cross() const { return apply("arcsinh", re(minus) * im(plus) - im(minus) * re(plus)); }
  Expr minus, plus;  // of 1 - z and 1 + z
};

Expr arcsin(Expr z) {
  const Roots r(z);
  return join(apply("arctan2", re(z), re(r.minus) * re(r.plus) - im(r.minus) * im(r.plus)),
              r.cross());
}

Expr arccos(Expr z) {
  const Roots r(z);
  return join(apply("arctan2", re(r.minus), re(r.plus)) * 2, -r.cross());
}

Expr arccosh(Expr z) {
  const Expr angle = arccos(z);
  return join(abs(im(angle)), with_sign_of(re(angle), im(z)));
}

Expr arctanh(Expr z) { return scaled(logarithm_of_one_plus(z) - logarithm_of_one_plus(-z), 0.5); }

Expr power(Expr x, Expr y) {
  return where(equal(y, 0), 1, where(equal(x, 0), 0, exponential(y * logarithm(x))));
}

Expr unary(std::string_view op, Expr z) {
  using std::numbers::ln10, std::numbers::ln2;
  if (op == "negative") return join(-re(z), -im(z));
  if (op == "abs") return magnitude(z);
  if (op == "sign") return where(equal(z, 0), 0, scaled(z, 1 / magnitude(z)));
  if (op == "sqrt") return square_root(z);
  if (op == "exp") return exponential(z);
  if (op == "exp2") return exponential(scaled(z, ln2));
  if (op == "expm1") return exponential_minus_one(z);
  if (op == "log") return logarithm(z);
  if (op == "log2") return scaled(logarithm(z), 1 / ln2);
  if (op == "log10") return scaled(logarithm(z), 1 / ln10);
  if (op == "log1p") return logarithm_of_one_plus(z);
  if (op == "sinh") return sinh(z);
  if (op == "cosh") return cosh(z);
  if (op == "tanh") return complex_tanh(z);
  if (op == "sin") return over_i(sinh(times_i(z)));
  if (op == "cos") return cosh(times_i(z));
  if (op == "tan") return over_i(complex_tanh(times_i(z)));
  if (op == "arcsin") return arcsin(z);
  if (op == "arccos") return arccos(z);
  if (op == "arctan") return over_i(arctanh(times_i(z)));
  if (op == "arcsinh") return over_i(arcsin(times_i(z)));
  if (op == "arccosh") return arccosh(z);
  if (op == "arctanh") return arctanh(z);
  return {};
}

Expr of_two(std::string_view op, Expr x, Expr y) {
  if (op == "add") return join(re(x) + re(y), im(x) + im(y));
  if (op == "subtract") return join(re(x) - re(y), im(x) - im(y));
  if (op == "multiply") return join(re(x) * re(y) - im(x) * im(y), re(x) * im(y) + im(x) * re(y));
  if (op == "divide") return divide(x, y);
  if (op == "power") return power(x, y);
  if (op == "equal") return equal(re(x), re(y)) & equal(im(x), im(y));
  if (op == "not_equal") return not_equal(re(x), re(y)) | not_equal(im(x), im(y));
  return {};
}

void part_rule(Rule& r) {
  r.expect_inputs(1);
  r.expect_dtype(0, kComplex);
  r.output(DType::Float32);
  r.set_shape(r.shape());
}

void complex_rule(Rule& r) {
  r.expect_inputs(2);
  if (r.common_dtype(kFloats) != DType::Float32) r.refuse(ErrorKind::Type, "parts must be float32");
  r.output(DType::Complex64);
  set_broadcast_shape(r);
}

template <size_t Part>
Exprs part_of_join(Call& c) {
  return c[0].is("complex") ? Exprs{broadcast_to(c[0].input(Part), c.shape())} : Exprs{};
}

}  // namespace

Exprs decompose_complex(Call& c) {
  if (!is_complex(c[0].dtype())) return {};
  const Expr result = c.inputs.size() == 1 ? unary(c.op.name, c[0]) : of_two(c.op.name, c[0], c[1]);
  return result ? Exprs{result} : Exprs{};
}

Ops elementwise_complex_ops() {
  return {
      {"real", part_rule, kElementwise, part_of_join<0>, nullptr, unchanged_gradient},
      {"imag", part_rule, kElementwise, part_of_join<1>, nullptr,
       [](Vjp& s) { return Exprs{join(scalar_like(s.grad(), 0), s.grad())}; }},
      {"complex", complex_rule, kElementwise, nullptr, nullptr,
       [](Vjp& s) { return Exprs{re(s.grad()), im(s.grad())}; }},
      {"conjugate", elementwise_rule<1, kComplex>, kElementwise, nullptr,
       [](Call& c) { return Exprs{join(re(c[0]), -im(c[0]))}; },
       [](Vjp& s) { return Exprs{conj(s.grad())}; }},
  };
}

}  // namespace mg
