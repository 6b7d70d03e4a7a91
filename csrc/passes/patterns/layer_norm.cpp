// Recognises (x - mean) / sqrt(variance + eps) and x / sqrt(mean(x^2) + eps) over the last axes,
// and then their weights and the bias.
#include "passes/patterns.h"
#include "passes/patterns/product.h"

namespace mg {
namespace {

bool is_mean_square(Expr mean, Expr x) {
  if (!mean.is("mean")) return false;
  const Product squares = Product::of(mean.input(0), x);
  return squares.coefficient == 1 && squares.is(1, x, 2);
}

// Whether `centred` is something less its mean, and `variance` is that of the same.
bool is_variance(Expr variance, Expr centred) {
  if (!centred.is("subtract")) return false;
  const Expr x = centred.input(0), mean = centred.input(1);
  const bool is_whole =
      variance.is("var") && variance.input(0).same_as(x) && variance.node().attrs.real("ddof") == 0;
  return (is_whole || is_mean_square(variance, centred)) && mean.is("mean") &&
         mean.input(0).same_as(x) &&
         mean.node().attrs.ints("axes") == variance.node().attrs.ints("axes");
}

Expr normalised(Expr values, Expr under_root) {
  double eps;
  const Expr statistic = under_root ? plus_constant(under_root, eps) : Expr{};
  if (!statistic || !(eps >= 0) || !is_float(values.dtype())) return {};
  const bool is_centred = is_variance(statistic, values);
  if (!is_centred && !is_mean_square(statistic, values)) return {};
  const Ints& axes = statistic.node().attrs.ints("axes");
  if (axes.empty() || axes[0] != values.rank() - std::ssize(axes)) return {};
  const TensorType row{values.dtype(),
                       Shape(values.shape().begin() + axes[0], values.shape().end())};
  const Expr ones = full(values.builder(), row, 1);
  const Attrs attrs = {{"rank", axes.size()}, {"eps", eps}};
  return is_centred ? apply("layer_norm", {values.input(0), ones, full_like(ones, 0)}, attrs)
                    : apply("rms_norm", {values, ones}, attrs.with({"unscaled", true}));
}

// If x is the square root of something, or with `is_inverse` one over that: that something.
Expr radicand(const Match& m, Expr x, bool is_inverse) {
  double value;
  if (m.is_shared(x)) return {};
  if (x.is(is_inverse ? "rsqrt" : "sqrt")) return x.input(0);
  if (x.is("power") && is_uniform(x.input(1), value) && value == (is_inverse ? -0.5 : 0.5)) {
    return x.input(0);
  }
  if (!is_inverse) return {};
  if (x.is("reciprocal")) return radicand(m, x.input(0), false);
  const bool inverts = x.is("divide") && is_uniform(x.input(0), value) && value == 1;
  return inverts ? radicand(m, x.input(1), false) : Expr{};
}

Expr divided(const Match& m) { return normalised(m[0], radicand(m, m[1], false)); }

Expr multiplied(const Match& m) {
  const Expr found = normalised(m[0], radicand(m, m[1], true));
  return found ? found : normalised(m[1], radicand(m, m[0], true));
}

bool is_all(Expr x, double wanted) {
  double value;
  return is_uniform(x, value) && value == wanted;
}

// Makes the other operand the weight (1) or the bias (2) of a norm that has none yet.
template <size_t Slot>
Expr absorbed(const Match& m) {
  for (size_t side : {0, 1}) {
    const Expr norm = m[side], vector = m[1 - side];
    const bool has_room =
        norm.is("layer_norm") ? is_all(norm.input(2), 0) : Slot == 1 && norm.is("rms_norm");
    if (!has_room || m.is_shared(norm) || vector.shape() != norm.input(1).shape() ||
        (Slot == 1 && !is_all(norm.input(1), 1))) {
      continue;
    }
    Exprs inputs;
    for (size_t i = 0; i < norm.node().inputs.size(); ++i) inputs.push_back(norm.input(i));
    inputs[Slot] = vector;
    return apply(norm.node().name(), inputs, norm.node().attrs);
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
