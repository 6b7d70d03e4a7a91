// Convolution, its two gradients and its transpose.
#include <algorithm>

#include "ops/window.h"

namespace mg {
namespace {

// A decomposition works in halves rather than lay out more than this many elements as columns.
constexpr int64_t kMostColumnElements = 1 << 26;
constexpr int64_t kMostPlanes = 7;

// The operands of a convolution, whichever of them is being computed.
struct Conv {
  Conv(const Attrs& attrs, const Shape& weights)
      : window(attrs, spatial(weights)), groups(attrs.integer("groups")) {}

  Attrs attrs() const { return window.attrs().with({"groups", groups}); }
  Attrs unfolding() const { return window.attrs().with({"kernel", window.kernel}); }

  Expr forward(const Exprs& inputs) const { return apply("conv", inputs, attrs()); }
  Expr input_grad(Expr dy, Expr w, const Shape& shape) const {
    return apply("conv_input_grad", Exprs{dy, w}, attrs().with({"shape", shape}));
  }
  Expr weight_grad(Expr x, Expr dy, const Shape& shape) const {
    return apply("conv_weight_grad", Exprs{x, dy}, attrs().with({"shape", shape}));
  }

  // (N, C, ...) as (N, groups, C / groups, the rest).
  Expr grouped(Expr x) const {
    return reshape(x,
                   {x.extent(0), groups, x.extent(1) / groups, element_count(spatial(x.shape()))});
  }
  Expr columns(Expr x) const { return grouped(apply("unfold", Exprs{x}, unfolding())); }
  Expr filters(Expr w) const {
    return reshape(w, {1, groups, w.extent(0) / groups, w.size() / w.extent(0)});
  }

  Window window;
  int64_t groups;
};

Window checked_filters(Rule& r, const Shape& weights) {
  const int64_t groups = r.attrs.integer("groups");
  r.require(groups >= 1, "groups must be at least 1");
  r.require(!is_known(weights[0]) || weights[0] % groups == 0, "the weights' first extent, ",
            weights[0], ", must be a multiple of the ", groups, " groups");
  Ints kernel = spatial(weights);
  std::replace(kernel.begin(), kernel.end(), kUnknown, kDeferred);
  return checked_window(r, kernel);
}

// Padding that leaves ceil(extent / stride) positions. An odd element goes after.
void pad_to_same(Window& w, const Shape& image) {
  for (int64_t i = 0; i < w.axes(); ++i) {
    const int64_t extent = image[2 + i];
    if (!is_known(extent) || !w.is_known(i)) {
      w.before[i] = kDeferred;
      continue;
    }
    const int64_t last = (extent - 1) / w.stride[i] * w.stride[i];
    const int64_t total = std::max<int64_t>(last + w.span(i) - extent, 0);
    w.before[i] = total / 2;
    w.after[i] = total - total / 2;
  }
}

Shape convolved_shape(Rule& r, const Shape& image, const Shape& weights) {
  Window window = checked_filters(r, weights);
  r.same_extent(image[1], multiply_extents(weights[1], r.attrs.integer("groups")),
                "the input's channels and the weights' input channels times the groups");
  if (r.attrs.flag("same")) pad_to_same(window, image);
  Shape shape = slid_shape(r, window, image);
  shape[1] = weights[0];
  return shape;
}

size_t image_rank(Rule& r) { return r.attrs.ints("stride").size() + 2; }

void set_shape_with_bias(Rule& r, Shape shape) {
  if (r.input_count() > 2) {
    shape[1] = r.same_extent(shape[1], r.shape_of_rank(2, 1)[0],
                             "the output channels and the length of the bias");
  }
  r.set_shape(std::move(shape));
}

void conv_rule(Rule& r) {
  r.expect_inputs(2, 3);
  r.output(r.common_dtype(kNumbers));
  const Shape image = r.shape_of_rank(0, image_rank(r));
  set_shape_with_bias(r, convolved_shape(r, image, r.shape_of_rank(1, image_rank(r))));
}

template <bool OfWeights>
void conv_grad_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kNumbers));
  const size_t rank = image_rank(r);
  const Shape shape = r.extents("shape"), other = r.shape_of_rank(OfWeights ? 0 : 1, rank);
  r.require(rank >= 4 && shape.size() == rank, "needs 2 or 3 spatial axes");
  const Shape result =
      OfWeights ? convolved_shape(r, other, shape) : convolved_shape(r, shape, other);
  r.require(r.type(OfWeights ? 1 : 0).is_compatible({r.dtype(), result}),
            "the gradient must have shape ", result);
  r.set_shape(shape);
}

void conv_transpose_rule(Rule& r) {
  r.expect_inputs(2, 3);
  r.output(r.common_dtype(kNumbers));
  Shape shape = r.shape_of_rank(0, image_rank(r));
  const Shape weights = r.shape_of_rank(1, image_rank(r)), extra = r.extents("output_padding");
  const Window w = checked_filters(r, weights);
  r.require(extra.size() == w.stride.size(), "output_padding needs one entry per spatial axis");
  r.same_extent(shape[1], weights[0], "the input's channels and the weights' first extent");
  shape[1] = multiply_extents(weights[1], r.attrs.integer("groups"));
  for (int64_t i = 0; i < w.axes(); ++i) {
    const int64_t given = std::min(shape[2 + i], kMaxElements);
    shape[2 + i] = kUnknown;
    if (!w.is_known(i) || !is_known(extra[i])) continue;
    r.require(extra[i] < std::max(w.stride[i], w.dilation[i]),
              "output_padding must be smaller than the stride or the dilation");
    if (!is_known(given)) continue;
    shape[2 + i] = (given - 1) * w.stride[i] + w.span(i) - w.before[i] - w.after[i] + extra[i];
    r.require(given > 0 && shape[2 + i] > 0, "nothing is left of spatial axis ", i);
  }
  set_shape_with_bias(r, shape);
}

Exprs simplify_conv(Call& c) {
  Conv conv(c.attrs, c[1].shape());
  if (!c.attrs.has("same") && conv.window.axes() > 1) return {};
  if (c.attrs.flag("same")) pad_to_same(conv.window, c[0].shape());
  Exprs inputs = c.inputs;
  if (conv.window.axes() == 1) {
    conv.window = conv.window.lifted();
    for (size_t i : {0, 1}) inputs[i] = expand_dims(c[i], 2);
  }
  return {reshape(conv.forward(inputs), c.shape())};
}

Expr with_bias(Call& c, Expr y) {
  y = reshape(y, c.shape());
  return c.inputs.size() > 2 ? y + per_channel(c[2], y.rank()) : y;
}

Exprs expand_conv_transpose(Call& c) {
  Conv conv(c.attrs, c[1].shape());
  Expr x = c[0], w = c[1];
  Shape shape = c.shape();
  // Output padding of a stride or more makes room for positions that the input lacks.
  for (int64_t i = 0; i < conv.window.axes(); ++i) {
    x = pad_axis(x, 2 + i, 0, conv.window.positions(i, shape[2 + i]) - x.extent(2 + i));
  }
  if (conv.window.axes() == 1) {
    conv.window = conv.window.lifted();
    x = expand_dims(x, 2);
    w = expand_dims(w, 2);
    shape.insert(shape.begin() + 2, 1);
  }
  return {with_bias(c, conv.input_grad(x, w, shape))};
}

bool has_too_many_columns(const Shape& result, const Shape& weights, int64_t groups) {
  Shape shape = joined(result, spatial(weights));
  shape[1] = weights[1] * groups;
  return element_count(shape) > kMostColumnElements;
}

// One half of a convolution: `count` positions of the result along `axis`, from `start`.
struct Half {
  int64_t axis, start, count;
  Expr x;
  Conv conv;
};

// None if the whole is small enough, or cannot be divided.
std::vector<Half> halves(Expr x, Conv conv, const Shape& weights, const Shape& result) {
  const int64_t axis =
      result[0] > 1 ? 0 : std::max_element(result.begin() + 2, result.end()) - result.begin();
  const int64_t first = result[axis] / 2;
  if (first == 0 || !has_too_many_columns(result, weights, conv.groups)) return {};
  int64_t stride = 1, span = 1;
  if (axis > 0) {
    Window& w = conv.window;
    x = pad_axis(x, axis, w.before[axis - 2], w.after[axis - 2]);
    w.before[axis - 2] = w.after[axis - 2] = 0;
    stride = w.stride[axis - 2];
    span = w.span(axis - 2);
  }
  auto half = [&](int64_t start, int64_t count) {
    return Half{axis, start, count, slice(x, axis, start * stride, (count - 1) * stride + span),
                conv};
  };
  return {half(0, first), half(first, result[axis] - first)};
}

// A 3-D convolution as the sum of a 2-D one for each plane of the weights. The planes of the result
// join the batch.
Expr by_planes(Call& c, const Window& window) {
  const Shape& shape = c.shape();
  const Expr planes = move_axis(pad_axis(c[0], 2, window.before[0], window.after[0]), 2, 1);
  Attrs attrs = c.attrs;
  for (const char* name : {"stride", "dilation", "before", "after"})
    attrs.set({name, Ints{c.attrs.ints(name)[1], c.attrs.ints(name)[2]}});
  Expr total;
  for (int64_t tap = 0; tap < window.kernel[0]; ++tap) {
    const Expr x = slice(planes, 1, tap * window.dilation[0], shape[2], window.stride[0]);
    const Expr w = slice(c[1], 2, tap, 1);
    Exprs inputs = {reshape(x, {-1, x.extent(2), x.extent(3), x.extent(4)}),
                    reshape(w, {w.extent(0), w.extent(1), w.extent(3), w.extent(4)})};
    if (tap == 0 && c.inputs.size() > 2) inputs.push_back(c[2]);
    const Expr term = apply("conv", inputs, attrs);
    total = total ? total + term : term;
  }
  return move_axis(reshape(total, {shape[0], shape[2], shape[1], shape[3], shape[4]}), 1, 2);
}

Exprs decompose_conv(Call& c) {
  const Conv conv(c.attrs, c[1].shape());
  if (conv.window.axes() == 3 && conv.window.kernel[0] <= kMostPlanes && is_float(c.dtype()) &&
      !is_half(c.dtype()) && c[0].size() > 0) {
    return {by_planes(c, conv.window)};
  }
  const std::vector<Half> parts = halves(c[0], conv, c[1].shape(), c.shape());
  if (parts.empty()) return {with_bias(c, matmul(conv.filters(c[1]), conv.columns(c[0])))};
  Exprs results;
  for (const Half& part : parts) results.push_back(part.conv.forward({part.x, c[1]}));
  return {with_bias(c, concatenate(results, parts[0].axis))};
}

Exprs decompose_weight_grad(Call& c) {
  if (c[0].size() == 0) return {};
  const Conv conv(c.attrs, c.shape());
  Expr total;
  for (const Half& part : halves(c[0], conv, c.shape(), c[1].shape())) {
    const Expr dy = slice(c[1], part.axis, part.start, part.count);
    const Expr grad = part.conv.weight_grad(part.x, dy, c.shape());
    total = total ? total + grad : grad;
  }
  if (total) return {total};
  // The batch joins the positions, so that one product sums over both.
  auto rows = [&](Expr x) {
    return reshape(transpose(x, {1, 2, 0, 3}), {conv.groups, x.extent(2), -1});
  };
  const Expr columns = move_axis(rows(conv.columns(c[0])), 1, 2);
  return {reshape(matmul(rows(conv.grouped(c[1])), columns), c.shape())};
}

// Without strides, the input's gradient is a convolution with the mirrored weights.
Expr mirrored_conv(Expr dy, Expr w, Conv conv) {
  Window& window = conv.window;
  for (int64_t i = 0; i < window.axes(); ++i) {
    const int64_t reach = window.span(i) - 1;
    const int64_t cut_before = std::max<int64_t>(window.before[i] - reach, 0);
    const int64_t cut_after = std::max<int64_t>(window.after[i] - reach, 0);
    dy = slice(dy, 2 + i, cut_before, dy.extent(2 + i) - cut_before - cut_after);
    window.before[i] = reach - window.before[i] + cut_before;
    window.after[i] = reach - window.after[i] + cut_after;
    w = slice(w, 2 + i, window.kernel[i] - 1, window.kernel[i], -1);
  }
  const int64_t outputs = w.extent(0) / conv.groups;
  w = move_axis(reshape(w, {conv.groups, outputs, w.extent(1), -1}), 1, 2);
  return conv.forward({dy, reshape(w, joined({-1, outputs}, window.kernel))});
}

Exprs decompose_input_grad(Call& c) {
  if (c[0].size() == 0) return {};
  const Conv conv(c.attrs, c[1].shape());
  if (element_count(conv.window.stride) == 1) return {mirrored_conv(c[0], c[1], conv)};
  const int64_t batch = c.shape()[0];
  if (batch > 1 && has_too_many_columns(c[0].shape(), c[1].shape(), conv.groups)) {
    auto half = [&](int64_t start, int64_t count) {
      Shape shape = c.shape();
      shape[0] = count;
      return conv.input_grad(slice(c[0], 0, start, count), c[1], shape);
    };
    return {concatenate({half(0, batch / 2), half(batch / 2, batch - batch / 2)}, 0)};
  }
  const Expr columns = matmul(move_axis(conv.filters(c[1]), 2, 3), conv.grouped(c[0]));
  return {apply("fold", Exprs{reshape(columns, {batch, -1, columns.extent(3)})},
                conv.unfolding().with({"size", spatial(c.shape())}))};
}

Exprs conv_gradient(Vjp& s) {
  const Conv conv(s.attrs, s[1].shape());
  Exprs grads(s.inputs.size());
  if (s.needs[0]) grads[0] = conv.input_grad(s.grad(), conj(s[1]), s[0].shape());
  if (s.needs[1]) grads[1] = conv.weight_grad(conj(s[0]), s.grad(), s[1].shape());
  if (grads.size() > 2 && s.needs[2]) {
    const Shape channels = per_channel(s[2], s[0].rank()).shape();
    grads[2] = reshape(sum_to(s.grad(), channels), s[2].shape());
  }
  return grads;
}

Exprs input_grad_gradient(Vjp& s) {
  const Conv conv(s.attrs, s[1].shape());
  return {s.needs[0] ? conv.forward({s.grad(), conj(s[1])}) : Expr{},
          s.needs[1] ? conv.weight_grad(s.grad(), conj(s[0]), s[1].shape()) : Expr{}};
}

Exprs weight_grad_gradient(Vjp& s) {
  const Conv conv(s.attrs, s.output().shape());
  return {s.needs[0] ? conv.input_grad(conj(s[1]), s.grad(), s[0].shape()) : Expr{},
          s.needs[1] ? conv.forward({conj(s[0]), s.grad()}) : Expr{}};
}

}  // namespace

Ops convolutions_ops() {
  return {
      // As recorded, `conv` may also have one spatial axis, or the flag `same` for its padding.
      {"conv(stride, dilation, before, after, groups, same)", conv_rule, 0, simplify_conv,
       decompose_conv, conv_gradient},
      {"conv_input_grad(stride, dilation, before, after, groups, shape)", conv_grad_rule<false>, 0,
       nullptr, decompose_input_grad, input_grad_gradient},
      {"conv_weight_grad(stride, dilation, before, after, groups, shape)", conv_grad_rule<true>, 0,
       nullptr, decompose_weight_grad, weight_grad_gradient},
      // conv_transpose(x, w[, bias]; those of conv, output_padding)
      {"conv_transpose(stride, dilation, before, after, groups, output_padding)",
       conv_transpose_rule, 0, expand_conv_transpose},
  };
}

}  // namespace mg
