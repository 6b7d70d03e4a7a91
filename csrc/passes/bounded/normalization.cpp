// Pads norms and quantisation. A norm whose statistics would take in padding is written with ops
// that mask it.
#include <algorithm>
#include <cmath>

#include "graph/expr.h"
#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

bool is_padded_along(const Padded& x, const Ints& axes) {
  return std::ranges::any_of(axes, [&](int64_t axis) { return x.is_padded(axis); });
}

Ints all_axes_except(const Padded& x, int64_t axis) {
  Ints axes = all_axes(x.rank());
  std::erase(axes, axis);
  return axes;
}

Padded widened_operand(Site& s, size_t i) {
  return s.compose("cast", {s[i]}, {{"dtype", compute_type(s[i].dtype)}});
}

Padded deviation_of(Site& s, const Padded& x, const Ints& axes) {
  return s.compose("std", {x}, {{"axes", axes}, {"ddof", 0.0}});
}

// Halving, counting from an element and dividing early keep it as accurate and finite as the op.
Padded standardised(Site& s, const Ints& axes, const Padded& weight, const Padded& bias) {
  const auto of = [&](std::string_view op, Paddeds inputs) { return s.compose(op, inputs); };
  const auto number = [&](double x) { return s.p.of(s.p.scalar(x, weight.dtype), {}); };
  const Padded half = of("multiply", {widened_operand(s, 0), number(0.5)});
  Padded first = of("stop_gradient", {half});
  for (const int64_t axis : axes) first = window_of(s.p, first, axis, 0, 1);
  const Padded x = of("subtract", {half, first});
  const Padded deviation = deviation_of(s, x, axes),
               least = number(std::sqrt(s.attrs.real("eps")) / 2);
  const Padded unit = of("stop_gradient", {of("maximum", {deviation, least})});
  const auto squared = [&](const Padded& y) { return of("square", {of("divide", {y, unit})}); };
  const Padded root = of("sqrt", {of("add", {squared(deviation), squared(least)})});
  const Padded scaled = of("divide", {x, of("multiply", {unit, root})});
  const Padded centred = of("subtract", {scaled, s.compose("mean", {scaled}, {{"axes", axes}})});
  return s.compose("cast", {of("add", {of("multiply", {centred, weight}), bias})},
                   {{"dtype", s[0].dtype}});
}

void expect_finite_at_zero(const Site& s) {
  expect(!s.varies || s.attrs.real("eps") > 0, "its gradient is not finite in the padding");
}

Paddeds pad_row_norm(Site& s) {
  expect_finite_at_zero(s);
  const Ints outer = all_axes(s[0].rank() - s.attrs.integer("rank"));
  Ints row = all_axes(s[0].rank());
  row.erase(row.begin(), row.begin() + std::ssize(outer));
  if (!s.node.is("layer_norm") || !is_padded_along(s[0], row)) return s.apply_along(outer);
  return {standardised(s, row, widened_operand(s, 1), widened_operand(s, 2))};
}

Paddeds pad_batch_norm(Site& s) {
  expect_finite_at_zero(s);
  return s.apply_along(all_axes_except(s[0], 1));
}

Paddeds pad_batch_norm_training(Site& s) {
  const Ints axes = all_axes_except(s[0], 1);
  const auto by_channel = [&](size_t i) {
    return s.compose("expand_dims", {s[i]}, {{"axes", axes}});
  };
  return {standardised(s, axes, by_channel(1), by_channel(2))};
}

Paddeds pad_channel_moments(Site& s) {
  const Ints axes = all_axes_except(s[0], 1);
  const Padded x = widened_operand(s, 0);
  Paddeds moments = {s.compose("mean", {x}, {{"axes", axes}}), deviation_of(s, x, axes)};
  for (Padded& moment : moments) moment = s.compose("squeeze", {moment}, {{"axes", axes}});
  return moments;
}

Paddeds pad_quantization(Site& s) {
  const bool has_axis = s[1].rank() + s[2].rank() > 0;
  return s.apply_along(all_axes_except(s[0], has_axis ? s.attrs.integer("axis") : -1));
}

// The range includes 0 in any case.
Paddeds pad_quantize_to_fit(Site& s) {
  const uint32_t id = s.p.add(s.node.name(), {s.p.value(s.p.masked(s[0]))}).node;
  return {s.p.of({id, 0}, s[0].extents), s.p.of({id, 1}, {}), s.p.of({id, 2}, {})};
}

}  // namespace

PaddingRules normalization_rules() {
  return {
      {"layer_norm", pad_row_norm},
      {"rms_norm", pad_row_norm},
      {"batch_norm", pad_batch_norm},
      {"batch_norm_training", pad_batch_norm_training},
      {"channel_moments", pad_channel_moments},
      {"quantize", pad_quantization},
      {"dequantize", pad_quantization},
      {"quantize_to_fit", pad_quantize_to_fit},
  };
}

}  // namespace mg::bounded
