// The inverse error functions, and the logarithm of the gamma function with its derivatives.
#include <cmath>
#include <numbers>

#include "ops/elementwise.h"

namespace mg {
namespace {

using std::numbers::pi;

// B2, B4, ...
constexpr double kBernoulli[] = {1. / 6,       -1. / 30,      1. / 42, -1. / 30,
                                 5. / 66,      -691. / 2730,  7. / 6,  -3617. / 510,
                                 43867. / 798, -174611. / 330};
// The asymptotic series are used this far from zero.
constexpr int kFar = 8;
constexpr int64_t kHighestPolygamma = 16;

// How many terms or steps x's type needs.
int by_precision(Expr x, int single, int full) { return is_double(x.dtype()) ? full : single; }

// The lowest power first.
Expr polynomial(Expr x, const std::vector<double>& coefficients) {
  Expr total = scalar_like(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) total = total * x + coefficients[i];
  return total;
}

// 1 / erf'(y), in two factors so that it overflows late.
Expr over_erf_derivative(Expr x, Expr y) {
  const Expr half = exp(y * y * 0.5);
  return x * half * (std::sqrt(pi) / 2) * half;
}

// The y >= 0 with erf(y) = p and erfc(y) = q: Winitzki's estimate, then Halley's method on
// whichever of the two is accurate.
Expr invert_erf(Expr p, Expr q, int steps) {
  constexpr double a = 0.147;
  const Expr is_central = p < 0.5, logarithm = log(q * (1 + p));
  const Expr middle = 2 / (pi * a) + logarithm * 0.5;
  Expr y = where(is_central, p * (std::sqrt(pi) / 2) * (1 + p * p * (pi / 12)),
                 sqrt(sqrt(middle * middle - logarithm / a) - middle));
  for (int step = 0; step < steps; ++step) {
    // In the tail the error is taken relative to q, since the difference may be subnormal.
    const Expr error = where(is_central, apply("erf", y) - p, 1 - apply("erfc", y) / q);
    const Expr newton = over_erf_derivative(where(is_central, 1, q), y) * error;
    y = y - newton / (1 + y * newton);
  }
  return where(equal(q, 0), INFINITY, y);
}

Exprs decompose_erfinv(Call& c) {
  return {apply("copysign", invert_erf(abs(c[0]), 1 - abs(c[0]), by_precision(c[0], 2, 3)), c[0])};
}

Exprs decompose_erfcinv(Call& c) {
  const int steps = by_precision(c[0], 3, 5);  // the estimate is worse in the far tail
  return {apply("copysign", invert_erf(abs(1 - c[0]), minimum(c[0], 2 - c[0]), steps), 1 - c[0])};
}

// By Euler and Maclaurin's formula.
double zeta_less_one(int k) {
  constexpr double n = 64;
  double total = std::pow(n, 1 - k) / (k - 1) + std::pow(n, -k) / 2;
  double term = k * std::pow(n, -k - 1) / 2;
  for (int j = 1; j <= 4; ++j) {
    total += kBernoulli[j - 1] * term;
    term *= (k + 2 * j - 1) * (k + 2 * j) / ((2 * j + 1) * (2 * j + 2) * n * n);
  }
  for (double i = n - 1; i >= 2; --i) total += std::pow(i, -k);
  return total;
}

// For x >= 0. Near 1 and 2, where it vanishes, it keeps its relative accuracy.
Expr positive_log_gamma(Expr x) {
  std::vector<double> around_two = {0, 1 - std::numbers::egamma}, stirling;
  for (int k = 2; k < by_precision(x, 14, 28); ++k)
    around_two.push_back((k % 2 ? -1 : 1) * zeta_less_one(k) / k);
  for (int k = 1; k <= by_precision(x, 3, 9); ++k)
    stirling.push_back(kBernoulli[k - 1] / (2 * k * (2 * k - 1)));

  const Expr nearest = apply("rint", x), rest = x - nearest;
  Expr above = scalar_like(x, 1);
  for (int k = 1; k <= kFar - 2; ++k) above = above * where(nearest >= k + 2, x - k, 1);
  const Expr below = where(nearest < 2, apply("log1p", rest), 0) + where(nearest < 1, log(x), 0);
  const Expr near = polynomial(rest, around_two) + log(above) - below;
  const Expr far = (x - 0.5) * (log(x) - 1) + (0.5 * std::log(2 * pi) - 0.5) +
                   polynomial(1 / (x * x), stirling) / x;
  return where(x < kFar, near, far);
}

Exprs decompose_log_gamma(Call& c) {
  const Expr x = c[0], positive = positive_log_gamma(abs(x));
  const Expr reflected =
      -log(abs(apply("sin", (x - apply("rint", x)) * pi)) / pi) - log(-x) - positive;
  return {where(equal(abs(x), INFINITY), INFINITY, where(x < 0, reflected, positive))};
}

Expr integer_power(Expr x, int n) {
  Expr result = x;
  while (--n > 0) result = result * x;
  return result;
}

// The terms of the asymptotic series of polygamma n in 1 / x^2, without their common factor.
std::vector<double> asymptotic_series(Expr x, int n) {
  std::vector<double> series = {0};
  for (int k = 1; k <= by_precision(x, 5, 10); ++k) {
    series.push_back(kBernoulli[k - 1] * std::tgamma(2 * k + n) / std::tgamma(2 * k + 1));
  }
  return series;
}

// For x >= 0 and n > 0: the recurrence up to a far point, and the asymptotic series there.
Expr positive_polygamma(Expr x, int n) {
  const int shift = kFar + n + by_precision(x, 0, 2);
  const Expr r = 1 / (x + shift);
  const Expr tail = polynomial(r * r, asymptotic_series(x, n)) + r * (std::tgamma(n + 1) / 2);
  Expr total = (tail + std::tgamma(n)) * integer_power(r, n);
  for (int k = shift - 1; k >= 0; --k) {
    total = total + integer_power(1 / (x + k), n + 1) * std::tgamma(n + 1);
  }
  return n % 2 ? total : -total;
}

// The same for n = 0, less its value at its root. Each difference is a multiple of x - root, so
// that nothing cancels.
Expr positive_digamma(Expr x) {
  constexpr double kRoot = 1.4616321449683622, kRootRest = 9.549995429965697e-17;
  const double rounded = is_double(x.dtype()) ? kRoot : float(kRoot), far = kRoot + kFar;
  const Expr distance = (x - rounded) - ((kRoot - rounded) + kRootRest), r = 1 / (x + kFar);
  // Synthetic division by r^2 - 1 / far^2.
  std::vector<double> series = asymptotic_series(x, 0);
  series.erase(series.begin());
  for (size_t k = series.size() - 1; k-- > 0;) series[k] += series[k + 1] / (far * far);
  Expr total = r * (0.5 / far + polynomial(r * r, series) * (1 + far * r) / (far * far));
  for (int k = kFar - 1; k > 0; --k) total = total + (1 / (kRoot + k)) / (x + k);
  const Expr finite = distance * total + apply("log1p", distance / far) + distance / kRoot / x;
  return where(equal(x, INFINITY), x, finite);
}

// The nth derivative of pi cot(pi x), a polynomial in the cotangent.
Expr cotangent_derivative(Expr x, int n) {
  std::vector<double> terms = {0, pi};
  for (int order = 0; order < n; ++order) {
    std::vector<double> next(terms.size() + 1);
    for (size_t i = 1; i < terms.size(); ++i) {
      for (size_t power : {i - 1, i + 1}) next[power] -= pi * double(i) * terms[i];
    }
    terms = next;
  }
  // Each form is exact where the other's angle would be rounded next to a pole of the tangent.
  const Expr rest = x - apply("rint", x),
             to_half = apply("copysign", full_like(x, 0.5), rest) - rest;
  return polynomial(
      where(abs(rest) < 0.25, 1 / apply("tan", rest * pi), apply("tan", to_half * pi)), terms);
}

void polygamma_rule(Rule& r) {
  const int64_t n = r.attrs.integer("n");
  r.require(n >= 0 && n <= kHighestPolygamma, "the order must be from 0 to ", kHighestPolygamma);
  elementwise_rule<1, kFloats>(r);
}

Exprs decompose_polygamma(Call& c) {
  const int n = int(c.attrs.integer("n"));
  const Expr x = c[0], mirrored = where(x < 0, 1 - x, x);
  const Expr positive = n == 0 ? positive_digamma(mirrored) : positive_polygamma(mirrored, n);
  if (n == 0) {
    const Expr reflected =
        where(equal(x, apply("floor", x)), NAN, positive - cotangent_derivative(x, 0));
    return {where(x < 0, reflected, where(equal(x, 0), -1 / x, positive))};
  }
  return {where(x < 0, (n % 2 ? -positive : positive) - cotangent_derivative(x, n), positive)};
}

Exprs times_polygamma(Vjp& s, int64_t n) {
  return chain(s, apply("polygamma", s.inputs, {{"n", n}}));
}

}  // namespace

Ops special_functions_ops() {
  return {
      {"erfinv", elementwise_rule<1, kFloats>, kElementwise, nullptr, decompose_erfinv,
       [](Vjp& s) { return Exprs{over_erf_derivative(s.grad(), s.output())}; }},
      {"erfcinv", elementwise_rule<1, kFloats>, kElementwise, nullptr, decompose_erfcinv,
       [](Vjp& s) { return Exprs{-over_erf_derivative(s.grad(), s.output())}; }},
      {"log_gamma", elementwise_rule<1, kFloats>, kElementwise, nullptr, decompose_log_gamma,
       [](Vjp& s) { return times_polygamma(s, 0); }},
      // polygamma(x; n): derivative n + 1 of log_gamma.
      {"polygamma(n)", polygamma_rule, kElementwise, nullptr, decompose_polygamma,
       [](Vjp& s) { return times_polygamma(s, s.attrs.integer("n") + 1); }},
  };
}

}  // namespace mg
