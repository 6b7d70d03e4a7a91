// Elementwise arithmetic and rounding.
#include <cmath>

#include "ops/elementwise.h"

namespace mg {
namespace {

// Arithmetic on bool is logic, so no backend meets it (B18).
Exprs as_or(Call& c) { return c.dtype() == DType::Bool ? Exprs{c[0] | c[1]} : Exprs{}; }
Exprs as_and(Call& c) { return c.dtype() == DType::Bool ? Exprs{c[0] & c[1]} : Exprs{}; }

Exprs simplify_multiply(Call& c) {
  for (size_t side : {0, 1}) {
    double value;
    if (is_uniform(c[side], value) && value == 1) return {broadcast_to(c[1 - side], c.shape())};
  }
  return as_and(c);
}

Exprs unless_float(Call& c) { return is_float(c.dtype()) ? Exprs{} : Exprs{c[0]}; }

Exprs simplify_abs(Call& c) {
  return c.dtype() == DType::Bool || is_unsigned(c.dtype()) ? Exprs{c[0]} : Exprs{};
}

void abs_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(real_type(r.dtype()));
  r.set_shape(r.shape());
}

Exprs decompose_copysign(Call& c) {
  const Expr magnitude = as_signed_bits(c[0]);
  const Expr sign_bit = scalar_like(magnitude, -std::ldexp(1, 8 * itemsize(c.dtype()) - 1));
  const Expr joined = (magnitude & ~sign_bit) | (as_signed_bits(c[1]) & sign_bit);
  return {apply("bitcast", Exprs{joined}, {{"dtype", c.dtype()}})};
}

Exprs copysign_gradient(Vjp& s) {
  const Expr keeps = equal(apply("signbit", s[0]), apply("signbit", s[1]));
  return {where(equal(s[0], 0), 0, where(keeps, s.grad(), -s.grad()))};
}

// Whether C's remainder is on the other side of zero from Python's.
Expr needs_floor(Expr remainder, Expr divisor) {
  return not_equal(remainder, 0) & not_equal(remainder < 0, divisor < 0);
}

Exprs decompose_remainder(Call& c) {
  if (!is_float(c.dtype())) return {};
  const Expr r = apply("fmod", c[0], c[1]);
  return {with_sign_of(where(needs_floor(r, c[1]), r + c[1], r), c[1])};
}

// The rounded quotient can fall on the wrong side of an integer; the exact remainder cannot.
Exprs decompose_floor_divide(Call& c) {
  if (!is_float(c.dtype())) return {};
  const Expr r = apply("fmod", c[0], c[1]), quotient = c[0] / c[1];
  const Expr whole = (c[0] - r) / c[1] - cast(needs_floor(r, c[1]), c.dtype());
  const Expr rounded = where(equal(whole, 0), with_sign_of(whole, quotient), apply("rint", whole));
  return {where(equal(c[1], 0), quotient, rounded)};
}

Expr power_by_squaring(Expr base, uint64_t exponent) {
  Expr result;
  for (; exponent > 0; exponent >>= 1, base = base * base) {
    if (exponent & 1) result = result ? result * base : base;
  }
  return result ? result : full_like(base, 1);
}

// Small whole powers are products, as in NumPy, so that the square of i is exactly -1.
Exprs simplify_complex_power(Call& c) {
  double exponent, imaginary;
  if (!is_uniform(apply("real", c[1]), exponent) || !is_uniform(apply("imag", c[1]), imaginary) ||
      imaginary != 0 || std::abs(exponent) >= 100 || exponent != std::floor(exponent)) {
    return {};
  }
  const Expr base = broadcast_to(c[0], c.shape());
  return {power_by_squaring(exponent < 0 ? 1 / base : base, uint64_t(std::abs(exponent)))};
}

Exprs simplify_power(Call& c) {
  if (is_complex(c.dtype())) return simplify_complex_power(c);
  double exponent;
  if (!is_uniform(c[1], exponent)) return {};
  const Expr base = broadcast_to(c[0], c.shape());
  if (is_integer(c.dtype())) {
    const bool is_exact = exponent >= 0 && exponent < 0x1p53;
    return is_exact ? Exprs{power_by_squaring(base, uint64_t(exponent))} : Exprs{};
  }
  if (exponent == 0.5) return {sqrt(base)};
  if (exponent == -1) return {1 / base};
  if (exponent < 0 || exponent > 4 || exponent != std::floor(exponent)) return {};
  return {cast(power_by_squaring(widened(base), uint64_t(exponent)), c.dtype())};
}

Exprs decompose_power(Call& c) {
  if (!is_integer(c.dtype())) return decompose_complex(c);
  Expr base = c[0], exponent = c[1], result = full(c.builder, c.outputs[0], 1);
  const size_t bits = 8 * itemsize(c.dtype()) - is_signed(c.dtype());
  for (size_t bit = 0; bit < bits; ++bit, base = base * base) {
    result =
        where(equal(binary("right_shift", exponent, double(bit)) & 1, 1), result * base, result);
  }
  if (is_unsigned(c.dtype())) return {result};
  return {checked(result, exponent < 0, ErrorKind::Value,
                  "integers to negative integer powers are not allowed")};
}

Exprs power_gradient(Vjp& s) {
  const Expr x = s[0], y = s[1];
  Exprs grads(2);
  if (s.needs[0]) grads[0] = s.grad() * conj(where(equal(y, 0), 0, y * apply("power", x, y - 1)));
  if (s.needs[1]) {
    const Expr real_y = is_complex(y.dtype()) ? apply("real", y) : y;
    grads[1] = s.grad() * conj(where(equal(x, 0) & (real_y >= 0), 0, s.output() * log(x)));
  }
  return grads;
}

// A tie shares the gradient evenly.
Exprs extremum_gradient(Vjp& s) {
  const bool is_maximum = s.op.name == "maximum";
  const Expr share = where(equal(s[0], s[1]), s.grad() * 0.5, s.grad());
  const Expr below = s[0]<s[1], above = s[0]> s[1];
  return {where(is_maximum ? below : above, 0, share), where(is_maximum ? above : below, 0, share)};
}

Exprs clip_gradient(Vjp& s) {
  const Expr x = s[0], low = s[1], high = s[2], g = s.grad();
  return {where((x >= low) & (x <= high), g, 0), where((x < low) & (low < high), g, 0),
          where((x > high) | (high < low), g, 0)};
}

Exprs divide_gradient(Vjp& s) {
  const Expr scaled = s.grad() / conj(s[1]);
  return {scaled, s.needs[1] ? -scaled * conj(s.output()) : Expr{}};
}

Exprs sign_gradient(Vjp& s) {
  if (!is_complex(s[0].dtype())) return zero_gradient(s);
  const Expr unit = s.output(), size = cast(abs(s[0]), unit.dtype());
  return {where(equal(size, 0), 0, (s.grad() - conj(s.grad()) * unit * unit) / size * 0.5)};
}

Op rounding(std::string_view name) {
  return {name, elementwise_rule<1, kOrdered>, kElementwise, unless_float, nullptr, zero_gradient};
}

}  // namespace

Ops elementwise_ops() {
  return {
      {"add", elementwise_rule<2, kAnyDType>, kElementwise | kKeepsPrecision, as_or,
       decompose_complex, [](Vjp& s) { return Exprs{s.grad(), s.grad()}; }},
      {"subtract", elementwise_rule<2, kNumbers>, kElementwise | kKeepsPrecision, nullptr,
       decompose_complex, [](Vjp& s) { return Exprs{s.grad(), -s.grad()}; }},
      {"multiply", elementwise_rule<2, kAnyDType>, kElementwise, simplify_multiply,
       decompose_complex,
       [](Vjp& s) { return Exprs{s.grad() * conj(s[1]), s.grad() * conj(s[0])}; }},
      {"divide", elementwise_rule<2, kInexact>, kElementwise, nullptr, decompose_complex,
       divide_gradient},
      {"floor_divide", elementwise_rule<2, kReals>, kElementwise, nullptr, decompose_floor_divide,
       zero_gradient},
      {"remainder", elementwise_rule<2, kReals>, kElementwise, nullptr, decompose_remainder,
       [](Vjp& s) { return Exprs{s.grad(), -s.grad() * apply("floor_divide", s[0], s[1])}; }},
      {"fmod", elementwise_rule<2, kReals>, kElementwise, nullptr, nullptr,
       [](Vjp& s) { return Exprs{s.grad(), -s.grad() * apply("trunc", s[0] / s[1])}; }},
      {"power", elementwise_rule<2, kNumbers>, kElementwise, simplify_power, decompose_power,
       power_gradient},
      {"negative", elementwise_rule<1, kNumbers>, kElementwise | kKeepsPrecision, nullptr,
       decompose_complex, [](Vjp& s) { return Exprs{-s.grad()}; }},
      {"abs", abs_rule, kElementwise, simplify_abs, decompose_complex,
       [](Vjp& s) { return Exprs{cast(s.grad(), s[0].dtype()) * apply("sign", s[0])}; }},
      {"sign", elementwise_rule<1, kNumbers>, kElementwise, nullptr, decompose_complex,
       sign_gradient},
      {"copysign", elementwise_rule<2, kFloats>, kElementwise, nullptr, decompose_copysign,
       copysign_gradient},
      {"square", elementwise_rule<1, kNumbers>, kElementwise | kKeepsPrecision, nullptr,
       [](Call& c) { return Exprs{c[0] * c[0]}; },
       [](Vjp& s) { return Exprs{s.grad() * conj(s[0]) * 2}; }},
      {"reciprocal", elementwise_rule<1, kInexact>, kElementwise | kKeepsPrecision, nullptr,
       [](Call& c) { return Exprs{1 / c[0]}; },
       [](Vjp& s) { return Exprs{-s.grad() * conj(s.output()) * conj(s.output())}; }},
      {"maximum", elementwise_rule<2, kOrdered>, kElementwise, as_or, nullptr, extremum_gradient},
      {"minimum", elementwise_rule<2, kOrdered>, kElementwise, as_and, nullptr, extremum_gradient},
      {"clip", elementwise_rule<3, kOrdered>, kElementwise | kKeepsPrecision, nullptr,
       [](Call& c) { return Exprs{minimum(maximum(c[0], c[1]), c[2])}; }, clip_gradient},
      rounding("floor"),
      rounding("ceil"),
      rounding("trunc"),
      rounding("rint"),
  };
}

}  // namespace mg
