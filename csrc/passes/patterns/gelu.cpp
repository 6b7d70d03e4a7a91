// Recognises x / 2 * (1 + erf(x / sqrt 2)), and its approximation by tanh.
#include <numbers>

#include "passes/patterns.h"
#include "passes/patterns/product.h"

namespace mg {
namespace {

// sqrt(2 / pi) * (x + 0.044715 x^3)
bool is_tanh_argument(Expr argument, Expr x) {
  const Product outer = Product::of(argument);
  if (outer.factors.size() != 1 || !outer.factors[0].is("add")) return false;
  const Expr sum = outer.factors[0];
  if (!outer.is(std::numbers::sqrt2 * std::numbers::inv_sqrtpi, sum)) return false;
  const size_t cubic = sum.input(0).same_as(x);
  return sum.input(1 - cubic).same_as(x) && Product::of(sum.input(cubic)).is(0.044715, x, 3);
}

Expr as_gelu(const Match& m) {
  if (!is_float(m[0].dtype())) return {};
  Product whole;
  for (const Expr& input : m.inputs) whole.multiply_by(input, 1);
  if (whole.factors.size() != 2 || whole.coefficient != 0.5) return {};
  for (size_t side : {0, 1}) {
    double one;
    const Expr x = whole.factors[side], curve = plus_constant(whole.factors[1 - side], one);
    if (!curve || one != 1 || m.is_shared(curve)) continue;
    if (curve.is("erf") && Product::of(curve.input(0)).is(1 / std::numbers::sqrt2, x)) {
      return apply("gelu", x);
    }
    if (curve.is("tanh") && is_tanh_argument(curve.input(0), x)) return apply("gelu_tanh", x);
  }
  return {};
}

}  // namespace

Patterns gelu_patterns() { return {{"multiply", as_gelu, true}}; }

}  // namespace mg
