// Recognises (x - mean) / sqrt(variance + eps) over the last axes, and then its weight and bias.
#include "passes/patterns.h"
#include "passes/patterns/product.h"

namespace mg {
namespace {

bool is_variance(Expr variance, Expr centred) {
  if (variance.is("var")) {
    return variance.input(0).same_as(centred.input(0)) && variance.node().attrs.real("ddof") == 0;
  }
  if (!variance.is("mean")) return false;
  const Product squares = Product::of(variance.input(0));
  return squares.coefficient == 1 && squares.is(1, centred, 2);
}

Expr normalised(Expr centred, Expr under_root) {
  double eps;
  const Expr variance = plus_constant(under_root, eps);
  if (!variance || !(eps >= 0) || !is_float(centred.dtype()) || !centred.is("subtract")) return {};
  const Expr x = centred.input(0), mean = centred.input(1);
  if (!mean.is("mean") || !mean.input(0).same_as(x) || !is_variance(variance, centred)) return {};
  const Ints& axes = mean.node().attrs.ints("axes");
  if (axes != variance.node().attrs.ints("axes") || axes[0] != x.rank() - std::ssize(axes))
    return {};
  const TensorType row{x.dtype(), Shape(x.shape().begin() + axes[0], x.shape().end())};
  return apply("layer_norm", {x, full(x.builder(), row, 1), full(x.builder(), row, 0)},
               {{"rank", axes.size()}, {"eps", eps}});
}

Expr divided(const Match& m) {
  return m[1].is("sqrt") && !m.is_shared(m[1]) ? normalised(m[0], m[1].input(0)) : Expr{};
}

Expr multiplied(const Match& m) {
  return m[1].is("rsqrt") && !m.is_shared(m[1]) ? normalised(m[0], m[1].input(0)) : Expr{};
}

bool is_all(Expr x, double wanted) {
  double value;
  return is_uniform(x, value) && value == wanted;
}

// Makes the other operand the weight (1) or the bias (2) of a layer norm that has none yet.
template <size_t Slot>
Expr absorbed(const Match& m) {
  for (size_t side : {0, 1}) {
    const Expr norm = m[side], vector = m[1 - side];
    if (!norm.is("layer_norm") || m.is_shared(norm) || vector.shape() != norm.input(1).shape() ||
        !is_all(norm.input(2), 0) || (Slot == 1 && !is_all(norm.input(1), 1))) {
      continue;
    }
    Exprs inputs = {norm.input(0), norm.input(1), norm.input(2)};
    inputs[Slot] = vector;
    return apply("layer_norm", inputs, norm.node().attrs);
  }
  return {};
}

}  // namespace

Patterns layer_norm_patterns() {
  return {{"divide", divided, true},
          {"multiply", multiplied, true},
          {"multiply", absorbed<1>, true},
          {"add", absorbed<2>, true}};
}

}  // namespace mg
