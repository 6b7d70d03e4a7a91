// Folds constant scales and shifts per channel into the convolution before them.
#include <algorithm>
#include <cmath>

#include "ops/window.h"
#include "passes/patterns.h"

namespace mg {
namespace {

bool is_constant(Expr x) { return (x.is("broadcast_to") ? x.input(0) : x).is("constant"); }

bool can_absorb(const Match& m, Expr conv) {
  if (!conv.is("conv") || m.is_shared(conv) || !is_float(conv.dtype())) return false;
  return is_constant(conv.input(1)) &&
         (conv.node().inputs.size() < 3 || is_constant(conv.input(2)));
}

Expr wide(Expr x) { return cast(x, DType::Float32); }

Expr bias_of(Expr conv) {
  if (conv.node().inputs.size() > 2) return wide(conv.input(2));
  return full(conv.builder(), {DType::Float32, {conv.extent(1)}}, 0);
}

// With its filters multiplied by `scale`, if there is one, and with another bias.
Expr rebuilt(Expr conv, Expr scale, Expr bias) {
  Expr w = conv.input(1);
  if (scale) w = cast(wide(w) * per_channel(scale, w.rank() + 1), w.dtype());
  return apply("conv", {conv.input(0), w, cast(bias, w.dtype())}, conv.node().attrs);
}

// `x` as a float32 vector, if it is a constant that varies along the channels of `conv` alone.
Expr channel_constant(Expr x, Expr conv) {
  if (!x.is("constant") || x.rank() > conv.rank()) return {};
  const int64_t channels = x.rank() >= conv.rank() - 1 ? x.extent(1 - conv.rank()) : 1;
  if (x.size() != channels || (channels != 1 && channels != conv.extent(1))) return {};
  return broadcast_to(reshape(wide(x), {channels}), {conv.extent(1)});
}

// A scale that is not finite would turn the zeros of the padding, or a sum of terms, into NaN.
bool is_finite(Expr x, bool inverted) {
  const Bytes bytes = x.constant()->bytes();
  for (int64_t i = 0; i < x.size(); ++i) {
    const double value = element_value(bytes.get() + i * itemsize(x.dtype()), x.dtype());
    if (!(std::abs(inverted ? 1 / value : value) < 1e30)) return false;
  }
  return true;
}

Expr fold_arithmetic(const Match& m) {
  const bool commutes = m.node.is("add") || m.node.is("multiply");
  const size_t side = commutes && m[1].is("conv") ? 1 : 0;
  const Expr conv = m[side];
  const Expr values = can_absorb(m, conv) ? channel_constant(m[1 - side], conv) : Expr{};
  if (!values) return {};
  const Expr bias = apply(m.node.name(), bias_of(conv), values);
  if (m.node.is("add") || m.node.is("subtract")) return rebuilt(conv, {}, bias);
  // Scaled 16-bit weights could overflow or vanish where the result would not.
  if (is_half(conv.dtype()) || !is_finite(m[1 - side], m.node.is("divide"))) return {};
  return rebuilt(conv, m.node.is("divide") ? 1 / values : values, bias);
}

Expr fold_batch_norm(const Match& m) {
  if (!can_absorb(m, m[0]) || !std::all_of(m.inputs.begin() + 1, m.inputs.end(), is_constant)) {
    return {};
  }
  const Expr scale = wide(m[3]) / sqrt(wide(m[2]) + m.node.attrs.real("eps"));
  return rebuilt(m[0], scale, (bias_of(m[0]) - wide(m[1])) * scale + wide(m[4]));
}

}  // namespace

Patterns convolution_patterns() {
  return {{"batch_norm", fold_batch_norm},
          {"add", fold_arithmetic},
          {"subtract", fold_arithmetic},
          {"multiply", fold_arithmetic},
          {"divide", fold_arithmetic}};
}

}  // namespace mg
