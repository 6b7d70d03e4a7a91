// Roots, exponentials, logarithms, and circular, hyperbolic and error functions.
#include <numbers>

#include "ops/elementwise.h"

namespace mg {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;

Op holomorphic(std::string_view name, Exprs (*gradient)(Vjp&)) {
  return {name, elementwise_rule<1, kInexact>, kElementwise, nullptr, decompose_complex, gradient};
}

Op real_only(std::string_view name, Exprs (*gradient)(Vjp&)) {
  return {name, elementwise_rule<1, kFloats>, kElementwise, nullptr, nullptr, gradient};
}

Expr squared(Expr x) { return x * x; }
Expr erf_derivative(Expr x) { return exp(-squared(x)) * (2 * inv_sqrtpi); }

// Factors are applied to the gradient one at a time, so that only the result can overflow.
Exprs divided_by(const Vjp& s, Expr first, Expr second) {
  return {s.grad() / conj(first) / conj(second)};
}

Expr rotated(Expr z) { return apply("complex", -apply("imag", z), apply("real", z)); }  // i z

Exprs rsqrt_gradient(Vjp& s) {
  const Expr y = conj(s.output());
  return {s.grad() * -0.5 * y * y * y};
}

Exprs tan_gradient(Vjp& s) {
  if (!is_complex(s[0].dtype())) return chain(s, 1 + squared(s.output()));
  return chain(s, sigmoid_derivative(rotated(s[0] + s[0])) * 4);
}

Exprs arcsin_gradient(Vjp& s) { return divided_by(s, sqrt(1 - s[0]), sqrt(1 + s[0])); }

Exprs arctan_gradient(Vjp& s) {
  if (is_complex(s[0].dtype())) return divided_by(s, 1 + rotated(s[0]), 1 - rotated(s[0]));
  const Expr size = maximum(abs(apply("stop_gradient", s[0])), 1);
  return divided_by(s, size, 1 / size + where(size < INFINITY, s[0] / size, 1) * s[0]);
}

Exprs arcsinh_gradient(Vjp& s) {
  const Expr x = s[0];
  if (is_complex(x.dtype())) return divided_by(s, sqrt(1 + rotated(x)), sqrt(1 - rotated(x)));
  const Expr is_large = abs(x) > 1 / epsilon_of(x.dtype());
  return {s.grad() / where(is_large, abs(x), sqrt(squared(where(is_large, 0, x)) + 1))};
}

Exprs arctan2_gradient(Vjp& s) {
  const Expr larger = apply("stop_gradient", maximum(abs(s[0]), abs(s[1])));
  const Expr size = where(equal(larger, 0), 1, larger), y = s[0] / size, x = s[1] / size;
  const Expr scaled = s.grad() / where(equal(larger, 0), 1, squared(x) + squared(y));
  return {scaled * x / size, -scaled * y / size};
}

}  // namespace

Ops elementwise_transcendental_ops() {
  return {
      holomorphic("sqrt", [](Vjp& s) { return chain(s, 0.5 / s.output()); }),
      {"rsqrt", elementwise_rule<1, kInexact>, kElementwise, nullptr,
       [](Call& c) { return Exprs{1 / sqrt(c[0])}; }, rsqrt_gradient},
      holomorphic("exp", [](Vjp& s) { return chain(s, s.output()); }),
      holomorphic("exp2", [](Vjp& s) { return chain(s, s.output() * ln2); }),
      holomorphic("expm1", [](Vjp& s) { return chain(s, exp(s[0])); }),
      holomorphic("log", [](Vjp& s) { return Exprs{s.grad() / conj(s[0])}; }),
      holomorphic("log2", [](Vjp& s) { return Exprs{s.grad() / conj(s[0]) * (1 / ln2)}; }),
      holomorphic("log10", [](Vjp& s) { return Exprs{s.grad() * (1 / ln10) / conj(s[0])}; }),
      holomorphic("log1p", [](Vjp& s) { return Exprs{s.grad() / conj(s[0] + 1)}; }),
      holomorphic("sin", [](Vjp& s) { return chain(s, apply("cos", s[0])); }),
      holomorphic("cos", [](Vjp& s) { return chain(s, -apply("sin", s[0])); }),
      holomorphic("tan", tan_gradient),
      holomorphic("arcsin", arcsin_gradient),
      holomorphic("arccos", [](Vjp& s) { return Exprs{-arcsin_gradient(s)[0]}; }),
      holomorphic("arctan", arctan_gradient),
      holomorphic("sinh", [](Vjp& s) { return chain(s, apply("cosh", s[0])); }),
      holomorphic("cosh", [](Vjp& s) { return chain(s, apply("sinh", s[0])); }),
      holomorphic("tanh", [](Vjp& s) { return chain(s, sigmoid_derivative(s[0] + s[0]) * 4); }),
      holomorphic("arcsinh", arcsinh_gradient),
      holomorphic("arccosh", [](Vjp& s) { return divided_by(s, sqrt(s[0] - 1), sqrt(s[0] + 1)); }),
      holomorphic("arctanh", [](Vjp& s) { return divided_by(s, 1 - s[0], 1 + s[0]); }),
      real_only("erf", [](Vjp& s) { return chain(s, erf_derivative(s[0])); }),
      real_only("erfc", [](Vjp& s) { return chain(s, -erf_derivative(s[0])); }),
      {"arctan2", elementwise_rule<2, kFloats>, kElementwise, nullptr, nullptr, arctan2_gradient},
  };
}

}  // namespace mg
