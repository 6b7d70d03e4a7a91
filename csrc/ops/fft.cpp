// Fourier transforms along the last axis, unscaled.
#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

Expr fft(Expr z, bool inverse) { return apply("fft", Exprs{z}, {{"inverse", inverse}}); }

Shape signal_shape(Rule& r, unsigned allowed, DType (*result)(DType)) {
  r.expect_inputs(1);
  if (is_half(r.common_dtype(allowed))) r.refuse(ErrorKind::Type, "needs float32 or float64");
  r.output(result(r.dtype()));
  r.require(r.rank() > 0, "needs at least one axis");
  r.require(r.shape().back() != 0, "needs at least one point");
  return r.shape();
}

void fft_rule(Rule& r) {
  r.attrs.set({"inverse", r.attrs.flag("inverse")});
  r.set_shape(signal_shape(r, kComplex, complex_type));
}

void rfft_rule(Rule& r) {
  Shape shape = signal_shape(r, kFloats, complex_type);
  if (is_known(shape.back())) shape.back() = shape.back() / 2 + 1;
  r.set_shape(shape);
}

Exprs decompose_rfft(Call& c) {
  return {slice(fft(cast(c[0], c.dtype()), false), -1, 0, c.shape().back())};
}

void irfft_rule(Rule& r) {
  const int64_t n = r.extent("n");
  r.require(n != 0, "needs at least one point");
  Shape shape = signal_shape(r, kComplex, real_type);
  if (is_known(n)) r.same_extent(shape.back(), n / 2 + 1, "the frequencies and n // 2 + 1");
  shape.back() = n;
  r.set_shape(shape);
}

Exprs decompose_irfft(Call& c) {
  const int64_t mirrored = (c.shape().back() - 1) / 2;
  const Expr negative = conj(slice(c[0], -1, mirrored, mirrored, -1));
  return {apply("real", fft(concatenate({c[0], negative}, -1), true))};
}

}  // namespace

Ops fft_ops() {
  return {
      {"fft(inverse)", fft_rule, 0,
       [](Call& c) { return c[0].extent(-1) == 1 ? c.inputs : Exprs{}; }, nullptr,
       [](Vjp& s) { return Exprs{fft(s.grad(), !s.attrs.flag("inverse"))}; }},
      // rfft(x): the first n / 2 + 1 frequencies of n real points.
      {"rfft", rfft_rule, 0, nullptr, decompose_rfft},
      // irfft(z; n): n points from those. The imaginary parts that must be zero are ignored.
      {"irfft(n)", irfft_rule, 0, nullptr, decompose_irfft},
  };
}

}  // namespace mg
