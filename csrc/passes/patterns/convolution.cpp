// Folds constant scales and shifts per channel into the convolution before them, and
// padding into the window after it.
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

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

Expr bias_of(Expr conv) {
  if (conv.node().inputs.size() > 2) return widened(conv.input(2));
  return full(conv.builder(), {compute_type(conv.dtype()), {conv.extent(1)}}, 0);
}

// For flags that are constant.
bool all_hold(Expr flags) {
  double value;
  return is_uniform(reduce("min", flags, all_axes(flags.rank())), value) && value != 0;
}

// Whether the weights, once scaled, neither overflow nor lose more than rounding takes anyway.
bool survives_scaling(Expr w, Expr scale, Expr bias) {
  const DType dtype = w.dtype();
  const double least = smallest_normal(dtype), most = largest_finite(dtype);
  const Expr given = abs(widened(w)), size = given * abs(scale);
  if (dtype != DType::Float16) {
    return all_hold((size <= most) & ((size >= least) | (given < least) | equal(scale, 0)));
  }
  // Most float16 filters have a few subnormal weights. What those lose must be small beside the
  // filter as a whole or, whatever the input, beside its bias.
  const double rounding = epsilon_of(dtype) / 2;
  Ints axes = all_axes(w.rank());
  axes.erase(axes.begin());
  const Expr lost = sum(where(size < least, minimum(size, least * rounding), 0), axes);
  const Expr total = sum(size, axes), shift = reshape(abs(bias), total.shape());
  return all_hold((reduce("max", size, axes) <= most) &
                  ((lost <= total * rounding) | (lost * most <= shift * rounding)));
}

// With its filters multiplied by `scale`, if there is one, and with another bias. None if the
// type cannot hold them.
Expr rebuilt(Expr conv, Expr scale, Expr bias) {
  Expr w = conv.input(1);
  if (!all_hold(abs(bias) <= largest_finite(w.dtype()))) return {};
  if (scale) {
    scale = per_channel(scale, w.rank() + 1);
    if (!survives_scaling(w, scale, bias)) return {};
    w = cast(widened(w) * scale, w.dtype());
  }
  return apply("conv", {conv.input(0), w, cast(bias, w.dtype())}, conv.node().attrs);
}

// `x` as a vector of the compute type, if it is a constant that varies along the channels of `conv`
// alone.
Expr channel_constant(Expr x, Expr conv) {
  if (!x.is("constant") || x.rank() > conv.rank()) return {};
  const int64_t channels = x.rank() >= conv.rank() - 1 ? x.extent(1 - conv.rank()) : 1;
  if (x.size() != channels || (channels != 1 && channels != conv.extent(1))) return {};
  return broadcast_to(reshape(widened(x), {channels}), {conv.extent(1)});
}

Expr fold_arithmetic(const Match& m) {
  const bool commutes = m.node.is("add") || m.node.is("multiply");
  const size_t side = commutes && m[1].is("conv") ? 1 : 0;
  const Expr conv = m[side];
  const Expr values = can_absorb(m, conv) ? channel_constant(m[1 - side], conv) : Expr{};
  if (!values) return {};
  const Expr bias = apply(m.node.name(), bias_of(conv), values);
  if (m.node.is("add") || m.node.is("subtract")) return rebuilt(conv, {}, bias);
  // Rounding 16-bit weights again is worth it for a whole batch norm, but not for one product.
  if (is_half(conv.dtype())) return {};
  return rebuilt(conv, m.node.is("divide") ? 1 / values : values, bias);
}

Expr fold_batch_norm(const Match& m) {
  if (!can_absorb(m, m[0]) || !std::all_of(m.inputs.begin() + 1, m.inputs.end(), is_constant)) {
    return {};
  }
  const Expr scale = widened(m[3]) / sqrt(widened(m[2]) + m.node.attrs.real("eps"));
  return rebuilt(m[0], scale, (bias_of(m[0]) - widened(m[1])) * scale + widened(m[4]));
}

// What a window's own padding stands for, if it is a value.
std::optional<double> padding_of(const Node& node) {
  if (node.is("max_pool")) return -INFINITY;
  if (node.is("conv") || node.attrs.flag("count_padding")) return 0;
  const auto is_none = [&](const char* side) {
    return std::ranges::all_of(node.attrs.ints(side), [](int64_t n) { return n == 0; });
  };
  return is_none("before") && is_none("after") ? std::optional(0.0) : std::nullopt;
}

// If `x` is something with margins of `fill`, moves to that and adds them to the two sides.
bool peel_margins(Expr& x, double fill, Ints (&sides)[2]) {
  const Attrs& attrs = x.node().attrs;
  if (x.is("pad") && attrs.text("mode") == "constant" && attrs.real("value") == fill) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      sides[0][axis] += attrs.ints("before")[axis];
      sides[1][axis] += attrs.ints("after")[axis];
    }
    x = x.input(0);
    return true;
  }
  if (!x.is("concatenate")) return false;
  const int64_t axis = attrs.integer("axis");
  int64_t margins[2] = {};
  Expr inside;
  for (size_t i = 0; i < x.node().inputs.size(); ++i) {
    if (double value; is_uniform(x.input(i), value) && value == fill) {
      margins[inside ? 1 : 0] += x.input(i).extent(axis);
    } else if (std::exchange(inside, x.input(i))) {
      return false;
    }
  }
  if (!inside) return false;
  for (int side : {0, 1}) sides[side][axis] += margins[side];
  x = inside;
  return true;
}

Expr fold_padding(const Match& m) {
  // A window along one axis meets its input through a reshape.
  const bool is_lifted = m[0].is("reshape") && m[0].input(0).rank() == 3 &&
                         m[0].shape() == Shape{m[0].input(0).extent(0), m[0].input(0).extent(1), 1,
                                               m[0].input(0).extent(2)};
  Expr x = is_lifted ? m[0].input(0) : m[0];
  const std::optional<double> fill = padding_of(m.node);
  Ints sides[2] = {Ints(x.rank()), Ints(x.rank())};
  if (!fill || !is_float(x.dtype()) || !peel_margins(x, *fill, sides)) return {};
  while (peel_margins(x, *fill, sides)) continue;
  if (x.size() == 0 || x.extent(0) != m[0].extent(0) || x.extent(1) != m[0].extent(1)) return {};
  const bool is_conv = m.node.is("conv");
  const Window window(m.node.attrs, is_conv ? spatial(m[1].shape()) : m.node.attrs.ints("kernel"));
  Attrs attrs = m.node.attrs;
  for (int side : {0, 1}) {
    Ints amounts = side == 0 ? window.before : window.after;
    for (int64_t i = is_lifted; i < window.axes(); ++i) {
      amounts[i] += sides[side][2 + i - is_lifted];
      if (amounts[i] >= window.span(i) || (!is_conv && 2 * amounts[i] > window.kernel[i]))
        return {};
    }
    attrs.set({side == 0 ? "before" : "after", amounts});
  }
  if (m.node.is("avg_pool")) attrs.set({"count_padding", true});
  Exprs inputs = m.inputs;
  inputs[0] = is_lifted ? expand_dims(x, 2) : x;
  return apply(m.node.name(), inputs, attrs);
}

}  // namespace

Patterns convolution_patterns() {
  return {{"batch_norm", fold_batch_norm}, {"conv", fold_padding},
          {"max_pool", fold_padding},      {"avg_pool", fold_padding},
          {"add", fold_arithmetic},        {"subtract", fold_arithmetic},
          {"multiply", fold_arithmetic},   {"divide", fold_arithmetic}};
}

}  // namespace mg
