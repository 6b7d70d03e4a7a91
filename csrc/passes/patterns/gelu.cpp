// Recognises x / 2 * (1 + erf(x / sqrt 2)), and its approximation by tanh.
#include <numbers>
#include <optional>

#include "passes/patterns.h"
#include "passes/patterns/product.h"

namespace mg {
namespace {

// A sum of x and x^3, however its factors were taken out.
struct Cubic {
  double terms[4] = {};  // by power

  static std::optional<Cubic> of(Expr y, Expr x, int depth = 8) {
    Cubic result;
    double divisor;
    if (y.same_as(x)) return Cubic{{0, 1}};
    if (is_uniform(y, result.terms[0])) return result;
    // An exported power of 16-bit floats is computed in a wider type.
    if (depth > 0 && y.is("cast") && is_float(y.dtype()) &&
        (y.dtype() == x.dtype() || itemsize(y.dtype()) > itemsize(x.dtype()))) {
      return of(y.input(0), x, depth - 1);
    }
    const bool divides = y.is("divide") && is_uniform(y.input(1), divisor);
    if (depth == 0 || !(divides || y.is("add") || y.is("multiply") || y.is("square"))) return {};
    const std::optional<Cubic> a = of(y.input(0), x, depth - 1);
    if (!a) return {};
    const std::optional<Cubic> b = divides          ? Cubic{{1 / divisor}}
                                   : y.is("square") ? a
                                                    : of(y.input(1), x, depth - 1);
    if (!b) return {};
    for (int i = 0; i < 4; ++i) {
      if (y.is("add")) result.terms[i] = a->terms[i] + b->terms[i];
      for (int j = 0; j < 4 && !y.is("add"); ++j) {
        const double term = a->terms[i] * b->terms[j];
        if (i + j > 3 && term != 0) return {};
        if (i + j <= 3) result.terms[i + j] += term;
      }
    }
    return result;
  }
};

// Whether y is linear * (x + cubic * x^3), as nearly as its type can say.
bool is_cubic(Expr y, Expr x, double linear, double cubic) {
  const std::optional<Cubic> found = Cubic::of(y, x);
  if (!found || found->terms[0] != 0 || found->terms[2] != 0) return false;
  const double tolerance = Product::tolerance(x.dtype()), ratio = found->terms[3] / found->terms[1];
  return std::abs(found->terms[1] / linear - 1) < tolerance &&
         std::abs(ratio - cubic) <= tolerance * cubic;
}

// The op that is x * (1 + curve) / 2, if any.
std::string_view gelu_with(Expr curve, Expr x) {
  using std::numbers::sqrt2;
  if (curve.is("erf") && is_cubic(curve.input(0), x, 1 / sqrt2, 0)) return "gelu";
  const bool approximates =
      curve.is("tanh") && is_cubic(curve.input(0), x, sqrt2 * std::numbers::inv_sqrtpi, 0.044715);
  return approximates ? "gelu_tanh" : "";
}

// x may be a product itself, so each depth of the factors is tried.
Expr as_gelu(const Match& m) {
  if (!is_float(m[0].dtype())) return {};
  for (const auto& [left, right] : {std::pair{1, 1}, {1, 0}, {0, 1}}) {
    Product whole;
    whole.multiply_by(m[0], left);
    whole.multiply_by(m[1], right);
    if (whole.factors.size() != 2 || whole.coefficient != 0.5) continue;
    for (size_t side : {0, 1}) {
      double one;
      const Expr x = whole.factors[side], curve = plus_constant(whole.factors[1 - side], one);
      if (!curve || one != 1 || m.is_shared(curve)) continue;
      if (const std::string_view op = gelu_with(curve, x); !op.empty()) return apply(op, x);
    }
  }
  return {};
}

}  // namespace

Patterns gelu_patterns() { return {{"multiply", as_gelu, true}}; }

}  // namespace mg
