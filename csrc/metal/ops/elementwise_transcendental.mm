// Roots, exponentials, logarithms, and trigonometric and error functions.
#include <iterator>

#include "metal/translator.h"

namespace mg::metal {
namespace {

Tensor exponential(const Tensor& x) { return x.with([x.graph exponentWithTensor:x.raw name:nil]); }

Tensor logarithm(const Tensor& x) { return x.with([x.graph logarithmWithTensor:x.raw name:nil]); }

// Coefficients run from the constant term up.
Tensor polynomial(const Tensor& x, std::initializer_list<double> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  Tensor sum = number(x, *coefficient);
  while (++coefficient != std::rend(coefficients)) sum = sum * x + *coefficient;
  return sum;
}

}  // namespace

Outputs translate_sqrt(const Site& site) {
  return site.output([site.graph squareRootWithTensor:site[0].raw name:nil]);
}

Outputs translate_rsqrt(const Site& site) {
  if (site.target.macos >= MacOS::From15) {
    if (@available(macOS 15.0, *)) {
      return site.output([site.graph reciprocalSquareRootWithTensor:site[0].raw name:nil]);
    }
  }
  return site.output([site.graph reverseSquareRootWithTensor:site[0].raw name:nil]);
}

Outputs translate_exp(const Site& site) { return exponential(site[0]); }

Outputs translate_exp2(const Site& site) {
  return site.output([site.graph exponentBase2WithTensor:site[0].raw name:nil]);
}

Outputs translate_log(const Site& site) { return logarithm(site[0]); }

Outputs translate_log2(const Site& site) {
  return site.output([site.graph logarithmBase2WithTensor:site[0].raw name:nil]);
}

Outputs translate_log10(const Site& site) {
  return site.output([site.graph logarithmBase10WithTensor:site[0].raw name:nil]);
}

Outputs translate_sin(const Site& site) {
  return site.output([site.graph sinWithTensor:site[0].raw name:nil]);
}

Outputs translate_cos(const Site& site) {
  return site.output([site.graph cosWithTensor:site[0].raw name:nil]);
}

Outputs translate_tan(const Site& site) {
  return site.output([site.graph tanWithTensor:site[0].raw name:nil]);
}

Outputs translate_arcsin(const Site& site) {
  return site.output([site.graph asinWithTensor:site[0].raw name:nil]);
}

Outputs translate_arccos(const Site& site) {
  return site.output([site.graph acosWithTensor:site[0].raw name:nil]);
}

Outputs translate_arctan(const Site& site) {
  return site.output([site.graph atanWithTensor:site[0].raw name:nil]);
}

Outputs translate_arctan2(const Site& site) {
  return site.output([site.graph atan2WithPrimaryTensor:site[0].raw
                                        secondaryTensor:site[1].raw
                                                   name:nil]);
}

Outputs translate_sinh(const Site& site) {
  return site.output([site.graph sinhWithTensor:site[0].raw name:nil]);
}

Outputs translate_cosh(const Site& site) {
  return site.output([site.graph coshWithTensor:site[0].raw name:nil]);
}

Outputs translate_tanh(const Site& site) { return hyperbolic_tangent(site[0]); }

Outputs translate_arcsinh(const Site& site) {
  return site.output([site.graph asinhWithTensor:site[0].raw name:nil]);
}

Outputs translate_arccosh(const Site& site) {
  return site.output([site.graph acoshWithTensor:site[0].raw name:nil]);
}

Outputs translate_arctanh(const Site& site) {
  return site.output([site.graph atanhWithTensor:site[0].raw name:nil]);
}

Outputs translate_erf(const Site& site) {
  return site.output([site.graph erfWithTensor:site[0].raw name:nil]);
}

// MPSGraph lacks the next three. Near zero they use series, which no rearranging can cancel.
Outputs translate_expm1(const Site& site) {
  const Tensor& x = site[0];
  const Tensor series = polynomial(x, {1, 1 / 2.0, 1 / 6.0, 1 / 24.0, 1 / 120.0, 1 / 720.0,
                                       1 / 5040.0, 1 / 40320.0, 1 / 362880.0});
  return where(absolute(x) < 0.5, x * series, exponential(x) - 1);
}

// log(1 + x) = 2 artanh(t / 2), where t = x / (1 + x / 2).
Outputs translate_log1p(const Site& site) {
  const Tensor& x = site[0];
  const Tensor t = x / (1 + x * 0.5);
  const Tensor series = polynomial(
      t * t * 0.25, {1, 1 / 3.0, 1 / 5.0, 1 / 7.0, 1 / 9.0, 1 / 11.0, 1 / 13.0, 1 / 15.0});
  return where(absolute(x) < 0.5, t * series, logarithm(x + 1));
}

// erfc(z) = exp(-z^2) t P(t - 1/2), where t = 1 / (1 + z / 2). P is a least-squares fit on
// 0 <= z <= 11, good to 3e-8. The square of z's leading bits is exact, which keeps exp accurate.
Outputs translate_erfc(const Site& site) {
  const Tensor z = minimum(absolute(site[0]), 11);
  const Tensor t = 1 / (1 + z * 0.5);
  const Tensor fit =
      polynomial(t - 0.5, {0.510791358, 0.687160972, 0.55894271, 0.145740253, -0.172006231,
                           -0.102911608, 0.097106431, 0.0463929223, -0.066369785, 0.0106641662});
  const Tensor head = round_down(z * 256) * (1 / 256.0);
  const Tensor tail = t * fit * exponential((head - z) * (head + z));
  const Tensor result = exponential(negative(head * head)) * tail;
  return where(site[0] < 0, 2 - result, result);
}

}  // namespace mg::metal
