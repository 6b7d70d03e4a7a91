// The activations that backends have kernels for. The others are composed in Python.
#include <algorithm>
#include <numbers>

#include "graph/gradient.h"
#include "ops/elementwise.h"

namespace mg {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kGeluCubic = 0.044715;
constexpr double kGeluScale = 2 * sqrt2 * inv_sqrtpi;

// Through erfc, which keeps its precision in the lower tail.
Expr normal_cdf(Expr x) { return apply("erfc", x * (-1 / sqrt2)) * 0.5; }

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
Expr approximate_logit(Expr x) { return x * (x * x * (kGeluScale * kGeluCubic) + kGeluScale); }
Expr approximate_cdf(Expr x) { return apply("sigmoid", approximate_logit(x)); }

// Past these bounds both densities are 0 in every type, and x or its powers may be infinite.
Expr within_tails(Expr x) { return minimum(maximum(x, -40), 40); }

Exprs decompose_gelu_derivative(Call& c) {
  const Expr x = within_tails(c[0]);
  return {normal_cdf(x) + x * exp(x * x * -0.5) * (inv_sqrtpi / sqrt2)};
}

Exprs gelu_tanh_gradient(Vjp& s) {
  const Expr x = within_tails(s[0]), steepness = x * x * (3 * kGeluScale * kGeluCubic) + kGeluScale;
  return chain(s, approximate_cdf(x) + x * sigmoid_derivative(approximate_logit(x)) * steepness);
}

void leaky_relu_rule(Rule& r) {
  r.attrs.real("slope");
  elementwise_rule<1, kFloats>(r);
}

// A scalar counts as one element along axis 0, as in PyTorch.
void softmax_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.common_dtype(kFloats));
  r.set_shape(r.shape());
  r.axis(std::max<size_t>(r.rank(), 1));
}

Exprs scalar_as_vector(Call& c) {
  if (c[0].rank() > 0) return {};
  return {reshape(apply(c.op.name, Exprs{reshape(c[0], {1})}, c.attrs), {})};
}

Ints axis_of(const Attrs& attrs) { return {attrs.integer("axis")}; }

Expr below_maximum(Call& c) { return c[0] - reduce("max", c[0], axis_of(c.attrs)); }

Exprs decompose_softmax(Call& c) {
  const Expr weights = exp(below_maximum(c));
  return {weights * (1 / sum(weights, axis_of(c.attrs)))};  // one division a row
}

Exprs decompose_log_softmax(Call& c) {
  const Expr shifted = below_maximum(c);
  // The largest element's 1 is kept out of the sum, where it would swamp a confident row's rest.
  const Expr is_largest = equal(shifted, 0);
  const Expr ties = sum(cast(is_largest, c.dtype()), axis_of(c.attrs)) - 1;
  const Expr rest = sum(where(is_largest, 0, exp(shifted)), axis_of(c.attrs));
  return {shifted - apply("log1p", rest + ties)};
}

// A shift of the incoming gradient changes nothing. This one keeps a confident row from cancelling.
Exprs softmax_gradient(Vjp& s) {
  const Expr y = s.output();
  const Expr grad = s.grad() - sum(where(y > 0.75, s.grad(), 0), axis_of(s.attrs));
  return {y * (grad - sum(grad * y, axis_of(s.attrs)))};
}

// If the gradient has one element in each line, as a cross-entropy's does, no line needs a sum.
Expr labelled_gradient(Expr y, Expr grad, int64_t axis) {
  double rest;
  if (!grad.is("where") || !is_uniform(grad.input(2), rest) || rest != 0) return {};
  const Expr is_label = grad.input(0), weights = grad.input(1);
  if (!is_label.is("equal") || !is_label.input(0).is("iota")) return {};
  const Expr places = is_label.input(0), labels = is_label.input(1);
  Shape line = y.shape();
  line[axis] = 1;
  if (places.shape() != y.shape() || places.node().attrs.integer("axis") != axis ||
      labels.shape() != line || weights.shape() != line) {
    return {};
  }
  const Expr inside = minimum(maximum(labels, 0), double(y.extent(axis) - 1));
  const Expr excess = apply("expm1", gather(y, cast(inside, DType::Int32), axis));
  return where(is_label, excess, exp(y)) * where(equal(inside, labels), -weights, 0);
}

// A confident row's largest element gets 1 - exp(y) from expm1, since it would cancel.
Exprs log_softmax_gradient(Vjp& s) {
  const Expr y = s.output();
  if (const Expr found = labelled_gradient(y, s.grad(), s.attrs.integer("axis"))) return {found};
  const Expr total = sum(s.grad(), axis_of(s.attrs));
  const Expr doubt = -apply("expm1", reduce("max", y, axis_of(s.attrs)));
  return {where(y > -0.25, (s.grad() - total) + doubt * total, s.grad() - exp(y) * total)};
}

void cross_entropy_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kFloats));
  r.require(r.type(0).is_compatible(r.type(1)), "the probabilities must have the logits' shape");
  Shape shape = r.shape();
  shape.erase(shape.begin() + r.axis(shape.size()));
  r.set_shape(shape);
}

Exprs decompose_cross_entropy(Call& c) {
  const Expr terms = c[1] * apply("log_softmax", Exprs{c[0]}, c.attrs);
  return {reshape(-sum(terms, axis_of(c.attrs)), c.shape())};
}

Exprs decompose_sigmoid_derivative(Call& c) {
  const Expr is_negative = (is_complex(c.dtype()) ? apply("real", c[0]) : c[0]) < 0;
  const Expr small = exp(where(is_negative, c[0], -c[0])), total = small + 1;
  return {small / (total * total)};
}

}  // namespace

Expr sigmoid_derivative(Expr x) { return apply("sigmoid_derivative", x); }

Ops activations_ops() {
  constexpr auto kOfFloats = elementwise_rule<1, kFloats>;
  return {
      {"relu", elementwise_rule<1, kReals>, kElementwise | kKeepsPrecision, nullptr,
       [](Call& c) { return Exprs{maximum(c[0], 0)}; },
       [](Vjp& s) { return Exprs{where(s.output() <= 0, 0, s.grad())}; }},
      {"leaky_relu(slope)", leaky_relu_rule, kElementwise, nullptr,
       [](Call& c) { return Exprs{where(c[0] > 0, c[0], c[0] * c.attrs.real("slope"))}; }},
      {"sigmoid", kOfFloats, kElementwise, nullptr,
       [](Call& c) { return Exprs{1 / (exp(-c[0]) + 1)}; },
       [](Vjp& s) { return chain(s, sigmoid_derivative(s[0])); }},
      {"sigmoid_derivative", elementwise_rule<1, kInexact>, kElementwise, nullptr,
       decompose_sigmoid_derivative,
       [](Vjp& s) { return chain(s, s.output() * apply("tanh", s[0] * -0.5)); }},
      {"gelu", kOfFloats, kElementwise, nullptr,
       [](Call& c) { return Exprs{c[0] * normal_cdf(c[0])}; },
       [](Vjp& s) { return chain(s, apply("gelu_derivative", s[0])); }},
      {"gelu_derivative", kOfFloats, kElementwise, nullptr, decompose_gelu_derivative},
      {"gelu_tanh", kOfFloats, kElementwise, nullptr,
       [](Call& c) { return Exprs{c[0] * approximate_cdf(c[0])}; }, gelu_tanh_gradient},
      {"softmax(axis)", softmax_rule, 0, scalar_as_vector, decompose_softmax,
       [](Vjp& s) { return in_compute_type(s, softmax_gradient); }},
      {"log_softmax(axis)", softmax_rule, 0, scalar_as_vector, decompose_log_softmax,
       [](Vjp& s) { return in_compute_type(s, log_softmax_gradient); }},
      // softmax_cross_entropy(logits, probabilities; axis): one loss per row; the axis goes.
      {"softmax_cross_entropy(axis)", cross_entropy_rule, 0, nullptr, decompose_cross_entropy},
  };
}

}  // namespace mg
