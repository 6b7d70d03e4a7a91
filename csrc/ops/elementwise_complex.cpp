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

double largest_part(Expr z) { return largest_finite(z.dtype()); }
Expr is_nan(Expr x) { return not_equal(x, x); }
Expr is_infinite(Expr x) { return equal(abs(x), INFINITY); }
Expr larger_part(Expr z) { return maximum(abs(re(z)), abs(im(z))); }

// |z| is larger * sqrt(1 + ratio^2), in which nothing overflows or vanishes.
struct Sides {
  explicit Sides(Expr z) {
    const Expr a = abs(re(z)), b = abs(im(z));
    larger = where(equal(a, INFINITY) | equal(b, INFINITY), INFINITY, maximum(a, b));
    ratio = where(equal(larger, 0) | equal(larger, INFINITY), 0, minimum(a, b) / larger);
  }
  Expr larger, ratio;
};

Expr magnitude(Expr z) {
  const Sides sides(z);
  return sides.larger * sqrt(1 + sides.ratio * sides.ratio);
}

Expr direction(Expr z) {
  const Expr larger = larger_part(z);
  const auto shrunk = [&](Expr part) {
    return where(equal(abs(part), INFINITY), apply("sign", part), part / larger);
  };
  const Expr a = shrunk(re(z)), b = shrunk(im(z));
  return where(equal(larger, 0), 0, scaled(join(a, b), apply("rsqrt", a * a + b * b)));
}

// Smith's method, which divides by the larger part first. Its sums can reach twice that part.
Expr divide(Expr x, Expr y) {
  const auto headroom = [](Expr z) {
    return where(larger_part(z) > largest_part(z) / 2, scalar_like(re(z), 0.5), 1);
  };
  const Expr of_x = headroom(x), of_y = headroom(y);
  x = scaled(x, of_x);
  y = scaled(y, of_y);
  const Expr wide = abs(re(y)) >= abs(im(y));
  const Expr large = where(wide, re(y), im(y)), small = where(wide, im(y), re(y));
  const Expr ratio = where(equal(large, 0), 0, small / large), scale = large + small * ratio;
  const Expr a = where(wide, re(x), im(x)), b = where(wide, im(x), re(x));
  const Expr cross = (b - a * ratio) / scale;
  return scaled(join((a + b * ratio) / scale, where(wide, cross, -cross)), of_y / of_x);
}

Expr square_root(Expr z) {
  const double epsilon = epsilon_of(z.dtype());
  // Keeps the sum below from overflowing, and from losing digits among the subnormal numbers.
  const Expr root = where(larger_part(z) > 1, scalar_like(re(z), 0.5), 1 / epsilon);
  const Expr moved = scaled(z, root * root);
  const Expr large = sqrt((abs(re(moved)) + magnitude(moved)) * 0.5) / root;
  const Expr small = where(equal(im(z), 0), 0,
                           where(equal(abs(im(z)), INFINITY), INFINITY, abs(im(z)) / (large * 2)));
  const Expr right = re(z) >= 0;
  return join(where(right, large, small), with_sign_of(where(right, small, large), im(z)));
}

// Past this, a function that grows like exp is taken at half its argument and applied twice, since
// a small sine or cosine may keep the product finite.
constexpr double kLargeExponent = 40;

// (along * cos(angle) + i * across * sin(angle)) * again, where the factors are functions of x.
// As in C, an angle that is not finite leaves alone an exact zero, and an infinite real part.
Expr polar(Expr x, Expr along, Expr across, Expr again, Expr angle) {
  const Expr sine = apply("sin", angle), is_kept = is_nan(sine) & (equal(x, 0) | is_infinite(x));
  const Expr part = where(is_kept & equal(across, 0), 0, across * sine * again);
  return join(where(is_kept & not_equal(along, 1), along, along * apply("cos", angle) * again),
              where(equal(sine, 0), where(across < 0, -sine, sine), part));
}

// `op` is exp or exp2.
Expr exponential(std::string_view op, Expr exponent, Expr angle) {
  const Expr is_large = exponent > kLargeExponent;
  const Expr size = apply(op, where(is_large, exponent * 0.5, exponent));
  return polar(exponent, size, size, where(is_large, size, 1), angle);
}
Expr exponential(Expr z) { return exponential("exp", re(z), im(z)); }

Expr exponential_minus_one(Expr z) {
  const Expr plain = exponential(z), half_sine = apply("sin", im(z) * 0.5);
  const Expr near_zero = apply("expm1", re(z)) * apply("cos", im(z)) - 2 * half_sine * half_sine;
  return join(where(abs(re(z)) < 1, near_zero, re(plain) - 1), im(plain));
}

Expr logarithm(Expr z) {
  const Sides sides(z);
  return join(log(sides.larger) + apply("log1p", sides.ratio * sides.ratio) * 0.5,
              apply("arctan2", im(z), re(z)));
}

Expr logarithm_of_one_plus(Expr z) {
  const Expr plain = logarithm(join(re(z) + 1, im(z)));
  const Expr near_zero = apply("log1p", re(z) * (re(z) + 2) + im(z) * im(z)) * 0.5;
  return join(where(magnitude(z) < 0.5, near_zero, re(plain)), im(plain));
}

Expr hyperbolic(Expr z, std::string_view first, std::string_view second) {
  const Expr is_large = abs(re(z)) > kLargeExponent, x = where(is_large, re(z) * 0.5, re(z));
  return polar(x, apply(first, x), apply(second, x), where(is_large, apply("cosh", x) * 2, 1),
               im(z));
}
Expr sinh(Expr z) { return hyperbolic(z, "sinh", "cosh"); }
Expr cosh(Expr z) { return hyperbolic(z, "cosh", "sinh"); }

Expr complex_tanh(Expr z) {
  const Expr a = apply("tanh", re(z)), b = apply("tan", im(z)), spread = apply("cosh", re(z));
  const Expr scale = 1 + a * a * b * b;
  const Expr is_far = is_infinite(re(z));
  return join(where(is_far | equal(a, 0), a, a * (1 + b * b) / scale),
              where(equal(b, 0), b, where(is_far & is_nan(b), 0, b / (spread * spread * scale))));
}

// The inverse functions use Kahan's products of roots, which are right on the branch cuts.
// Far from zero, dividing z by 4 only takes log(4) from the imaginary part, and avoids overflow.
struct Roots {
  explicit Roots(Expr given) : is_huge(larger_part(given) > largest_part(given) / 4) {
    z = where(is_huge, scaled(given, 0.25), given);
    minus = square_root(join(1 - re(z), -im(z)));
    plus = square_root(join(1 + re(z), im(z)));
  }
  Expr cross() const {
    const Expr part = apply("arcsinh", re(minus) * im(plus) - im(minus) * re(plus));
    return where(is_far(), with_sign_of(scalar_like(part, INFINITY), im(z)),
                 where(is_huge, part + apply("sign", part) * std::log(4.0), part));
  }
  Expr is_far() const { return is_infinite(re(z)) | is_infinite(im(z)); }
  Expr is_huge, z, minus, plus;  // the roots are of 1 - z and 1 + z
};

Expr arcsin(Expr z) {
  const Roots r(z);
  const Expr side = re(r.minus) * re(r.plus) - im(r.minus) * im(r.plus);
  const Expr angle = apply("arctan2", re(r.z), where(r.is_far(), abs(im(r.z)), side));
  return join(where(equal(re(z), 0), re(z), angle), r.cross());
}

Expr arccos(Expr z) {
  const Roots r(z);
  const Expr angle = where(r.is_far() | is_nan(re(z)), apply("arctan2", abs(im(z)), re(z)),
                           apply("arctan2", re(r.minus), re(r.plus)) * 2);
  return join(where(equal(re(z), 0), std::numbers::pi / 2, angle), -r.cross());
}

Expr arccosh(Expr z) {
  const Expr angle = arccos(z);
  return join(abs(im(angle)), with_sign_of(re(angle), im(z)));
}

// Away from the poles the real parts of the two logarithms cancel, so their ratio is taken first.
Expr arctanh(Expr z) {
  const Expr plain = scaled(logarithm_of_one_plus(z) - logarithm_of_one_plus(-z), 0.5);
  const Expr x = abs(re(z)), distance = magnitude(join(1 - x, im(z)));
  const Expr excess = where(equal(distance, INFINITY), 0, x / distance * 4 / distance);
  const Expr away = with_sign_of(apply("log1p", excess) * 0.25, re(z));
  const Expr quarter_turn = with_sign_of(scalar_like(x, std::numbers::pi / 2), im(z));
  return join(where(equal(x, 0), re(z), where(distance > 0.5, away, re(plain))),
              where(is_infinite(im(z)), quarter_turn, im(plain)));
}

Expr power(Expr x, Expr y) {
  const Expr part = where(re(y) > 0, scalar_like(re(y), 0), NAN), of_zero = join(part, part);
  return where(equal(y, 0), 1, where(equal(x, 0), of_zero, exponential(y * logarithm(x))));
}

Expr unary(std::string_view op, Expr z) {
  using std::numbers::ln10, std::numbers::ln2;
  if (op == "negative") return join(-re(z), -im(z));
  if (op == "abs") return magnitude(z);
  if (op == "sign") return direction(z);
  if (op == "sqrt") return square_root(z);
  if (op == "exp") return exponential(z);
  if (op == "exp2") return exponential(op, re(z), im(z) * ln2);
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
  r.output(real_type(r.dtype()));
  r.set_shape(r.shape());
}

void complex_rule(Rule& r) {
  r.expect_inputs(2);
  if (is_half(r.common_dtype(kFloats)))
    r.refuse(ErrorKind::Type, "parts must be float32 or float64");
  r.output(complex_type(r.dtype()));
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
