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

Exprs arctan2_gradient(Vjp& s) {
  const Expr size = squared(s[0]) + squared(s[1]);
  const Expr scaled = where(equal(size, 0), 0, s.grad() / size);
  return {scaled * s[1], -scaled * s[0]};
}

}  // namespace

Ops elementwise_transcendental_ops() {
  return {
      holomorphic("sqrt", [](Vjp& s) { return chain(s, 0.5 / s.output()); }),
      {"rsqrt", elementwise_rule<1, kInexact>, kElementwise, nullptr,
       [](Call& c) { return Exprs{1 / sqrt(c[0])}; },
       [](Vjp& s) { return chain(s, squared(s.output()) * s.output() * -0.5); }},
      holomorphic("exp", [](Vjp& s) { return chain(s, s.output()); }),
      holomorphic("exp2", [](Vjp& s) { return chain(s, s.output() * ln2); }),
      holomorphic("expm1", [](Vjp& s) { return chain(s, s.output() + 1); }),
      holomorphic("log", [](Vjp& s) { return Exprs{s.grad() / conj(s[0])}; }),
      holomorphic("log2", [](Vjp& s) { return Exprs{s.grad() / conj(s[0] * ln2)}; }),
      holomorphic("log10", [](Vjp& s) { return Exprs{s.grad() / conj(s[0] * ln10)}; }),
      holomorphic("log1p", [](Vjp& s) { return Exprs{s.grad() / conj(s[0] + 1)}; }),
      holomorphic("sin", [](Vjp& s) { return chain(s, apply("cos", s[0])); }),
      holomorphic("cos", [](Vjp& s) { return chain(s, -apply("sin", s[0])); }),
      holomorphic("tan", [](Vjp& s) { return chain(s, 1 + squared(s.output())); }),
      holomorphic("arcsin", [](Vjp& s) { return chain(s, 1 / sqrt(1 - squared(s[0]))); }),
      holomorphic("arccos", [](Vjp& s) { return chain(s, -1 / sqrt(1 - squared(s[0]))); }),
      holomorphic("arctan", [](Vjp& s) { return chain(s, 1 / (1 + squared(s[0]))); }),
      holomorphic("sinh", [](Vjp& s) { return chain(s, apply("cosh", s[0])); }),
      holomorphic("cosh", [](Vjp& s) { return chain(s, apply("sinh", s[0])); }),
      holomorphic("tanh", [](Vjp& s) { return chain(s, 1 - squared(s.output())); }),
      holomorphic("arcsinh", [](Vjp& s) { return chain(s, 1 / sqrt(squared(s[0]) + 1)); }),
      holomorphic("arccosh",
                  [](Vjp& s) { return chain(s, 1 / (sqrt(s[0] - 1) * sqrt(s[0] + 1))); }),
      holomorphic("arctanh", [](Vjp& s) { return chain(s, 1 / (1 - squared(s[0]))); }),
      real_only("erf", [](Vjp& s) { return chain(s, erf_derivative(s[0])); }),
      real_only("erfc", [](Vjp& s) { return chain(s, -erf_derivative(s[0])); }),
      {"arctan2", elementwise_rule<2, kFloats>, kElementwise, nullptr, nullptr, arctan2_gradient},
  };
}

}  // namespace mg
