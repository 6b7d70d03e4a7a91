// Pooling, over sliding or adaptive windows. Each reduces one spatial axis at a time.
#include <algorithm>
#include <cmath>

#include "ops/gather.h"
#include "ops/window.h"

namespace mg {
namespace {

// The taps of every window along spatial axis `i`, with `fill` where a window has none.
using Taps = std::function<Exprs(Expr x, int64_t i, double fill)>;

Taps sliding_taps(const Window& window) {
  return [window](Expr x, int64_t i, double fill) { return taps(x, window, i, fill); };
}

// Window `j` of `count`, as PyTorch divides an axis.
std::pair<int64_t, int64_t> adaptive_bounds(int64_t j, int64_t count, int64_t extent) {
  return {j * extent / count, divide_up((j + 1) * extent, count)};
}

Taps adaptive_taps(const Shape& size) {
  return [size](Expr x, int64_t i, double fill) {
    const int64_t axis = x.rank() - std::ssize(size) + i, extent = x.extent(axis), count = size[i];
    const int64_t longest = divide_up(extent, count) + 1;
    std::vector<double> indices(longest * count, double(extent));
    for (int64_t j = 0; j < count; ++j) {
      const auto [start, end] = adaptive_bounds(j, count, extent);
      for (int64_t at = start; at < end; ++at) indices[(at - start) * count + j] = double(at);
    }
    const Expr members = table(x.builder(), {longest, count}, indices, DType::Int32);
    return Exprs{move_axis(take(pad_axis(x, axis, 0, 1, fill), members, axis), axis, 0)};
  };
}

double lowest(DType dtype) {
  if (is_float(dtype)) return -INFINITY;
  return is_signed(dtype) ? -std::ldexp(1, 8 * itemsize(dtype) - 1) : 0;
}

Expr pooled(std::string_view op, Expr x, const Taps& taps_of) {
  for (int64_t i = 0; i < x.rank() - 2; ++i) {
    x = reduce_taps(op, taps_of(x, i, op == "max" ? lowest(x.dtype()) : 0), x.rank());
  }
  return x;
}

// Where each window's first maximum lies in the flattened spatial axes, as int32.
Expr maximum_positions(Expr x, const Taps& taps_of) {
  const Shape size = spatial(x.shape());
  const int64_t rank = x.rank(), count = element_count(size);
  const auto last = double(count - 1);
  Expr positions = reshape(iota(x.builder(), {count}, 0), joined({1, 1}, size));
  for (int64_t i = rank - 3; i >= 0; --i) {
    const Exprs values = taps_of(x, i, lowest(x.dtype()));
    Exprs found = taps_of(positions, i, last);
    x = reduce_taps("max", values, rank);
    for (size_t tap = 0; tap < found.size(); ++tap) {
      found[tap] = where(equal(values[tap], x) | apply("isnan", values[tap]), found[tap], last);
    }
    positions = reduce_taps("min", found, rank);
  }
  return positions;
}

// What each window's sum is divided by.
Expr window_sizes(Expr like, const Attrs& attrs, const Shape& image) {
  const Window window(attrs);
  const bool is_padded = std::max(*std::max_element(window.before.begin(), window.before.end()),
                                  *std::max_element(window.after.begin(), window.after.end())) > 0;
  if (attrs.flag("count_padding") || !is_padded) {
    return scalar_like(like, double(element_count(window.kernel)));
  }
  const Expr ones = full(like.builder(), {like.dtype(), joined({1, 1}, spatial(image))}, 1);
  return pooled("sum", ones, sliding_taps(window));
}

Shape pooled_shape(Rule& r, const Shape& image) {
  const Window window = checked_window(r, r.attrs.ints("kernel"));
  r.require(std::ssize(image) == window.axes() + 2, "the input must have rank ", window.axes() + 2);
  r.attrs.flag("count_padding");
  for (int64_t i = 0; i < window.axes(); ++i) {
    r.require(image[2 + i] != 0, "spatial axis ", i, " is empty");
    r.require(!window.is_known(i) || std::max(window.before[i], window.after[i]) < window.span(i),
              "the padding must be smaller than the kernel");
  }
  return slid_shape(r, window, image, r.attrs.flag("ceil_mode"));
}

Shape pooled_input(Rule& r) { return r.shape_of_rank(0, r.attrs.ints("kernel").size() + 2); }

template <bool GivesIndices>
void max_pool_rule(Rule& r) {
  r.expect_inputs(1);
  r.expect_dtype(0, kReals);
  r.output(GivesIndices ? DType::Int64 : r.dtype());
  r.attrs.ints("dilation");
  r.set_shape(pooled_shape(r, pooled_input(r)));
}

void avg_pool_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.common_dtype(kFloats));
  r.require(!r.attrs.has("divisor") || r.attrs.integer("divisor") != 0, "the divisor cannot be 0");
  r.set_shape(pooled_shape(r, pooled_input(r)));
}

template <bool IsAverage>
void pool_grad_rule(Rule& r) {
  r.expect_inputs(IsAverage ? 1 : 2);
  r.output(r.common_dtype(kFloats));
  const Shape image = IsAverage ? r.extents("shape") : pooled_input(r);
  const Shape result = pooled_shape(r, image);
  r.require(image.size() >= 4, "needs 2 or 3 spatial axes");
  r.require(r.type(IsAverage ? 0 : 1).is_compatible({r.dtype(), result}),
            "the gradient must have shape ", result);
  r.set_shape(image);
}

// With what ceil_mode lets hang over the end as padding (B61).
Window explicit_window(Call& c) {
  Window w(c.attrs);
  for (int64_t i = 0; i < w.axes(); ++i) {
    const int64_t end = (c.shape()[2 + i] - 1) * w.stride[i] + w.span(i);
    w.after[i] = std::max(w.after[i], end - w.before[i] - c[0].extent(2 + i));
  }
  return w;
}

Expr max_pool(std::string_view op, Expr x, const Window& w) {
  if (w.axes() == 1) return max_pool(op, expand_dims(x, 2), w.lifted());
  return apply(op, Exprs{x}, w.attrs().with({"kernel", w.kernel}));
}

Attrs averaging(const Window& w, bool count_padding) {
  return {{"kernel", w.kernel},
          {"stride", w.stride},
          {"before", w.before},
          {"after", w.after},
          {"count_padding", count_padding}};
}

Expr avg_pool(Expr x, const Window& w, bool count_padding) {
  if (w.axes() == 1) return avg_pool(expand_dims(x, 2), w.lifted(), count_padding);
  return apply("avg_pool", Exprs{x}, averaging(w, count_padding));
}

bool is_plain(Call& c) {
  return c[0].rank() > 3 && !c.attrs.has("ceil_mode") && !c.attrs.has("divisor");
}

Exprs simplify_max_pool(Call& c) {
  if (is_plain(c)) return {};
  return {reshape(max_pool(c.op.name, c[0], explicit_window(c)), c.shape())};
}

Exprs simplify_avg_pool(Call& c) {
  if (is_plain(c)) return {};
  Window w = explicit_window(c);
  if (c.attrs.has("divisor")) {
    const double factor = double(element_count(w.kernel)) / double(c.attrs.integer("divisor"));
    const Expr mean = avg_pool(widened(c[0]), w, true);
    return {reshape(cast(mean * factor, c.dtype()), c.shape())};
  }
  const Window given(c.attrs);
  const bool count_padding = c.attrs.flag("count_padding");
  if (!count_padding || w.after == given.after) {
    return {reshape(avg_pool(c[0], w, count_padding), c.shape())};
  }
  // The padding counts but the overhang does not, so the padding becomes part of the input.
  for (int64_t i = 0; i < w.axes(); ++i) {
    w.before[i] = 0;
    w.after[i] -= given.after[i];
  }
  const Expr padded = pad(c[0], joined({0, 0}, given.before), joined({0, 0}, given.after));
  return {reshape(avg_pool(padded, w, false), c.shape())};
}

Exprs decompose_max_pool(Call& c) { return {pooled("max", c[0], sliding_taps(Window(c.attrs)))}; }

Exprs decompose_max_pool_indices(Call& c) {
  return {cast(maximum_positions(c[0], sliding_taps(Window(c.attrs))), DType::Int64)};
}

Exprs decompose_avg_pool(Call& c) {
  return {pooled("sum", c[0], sliding_taps(Window(c.attrs))) /
          window_sizes(c[0], c.attrs, c[0].shape())};
}

Expr flattened(Expr x) { return reshape(x, {x.extent(0) * x.extent(1), -1}); }

Exprs decompose_max_pool_grad(Call& c) {
  const Expr positions = maximum_positions(c[0], sliding_taps(Window(c.attrs)));
  const Expr zeros = flattened(full_like(c[0], 0));
  return {reshape(scatter(zeros, flattened(positions), flattened(c[1]), 1, "add"), c.shape())};
}

Exprs decompose_avg_pool_grad(Call& c) {
  const Window window(c.attrs);
  Expr x = c[0] / window_sizes(c[0], c.attrs, c.shape());
  for (int64_t i = window.axes() - 1; i >= 0; --i) {
    x = spread_taps(expand_dims(x, 0), 0, window, i, c.shape()[2 + i]);
  }
  return {x};
}

Exprs max_pool_gradient(Vjp& s) { return {apply("max_pool_grad", {s[0], s.grad()}, s.attrs)}; }

Exprs avg_pool_gradient(Vjp& s) {
  return {apply("avg_pool_grad", s.grads, s.attrs.with({"shape", s[0].shape()}))};
}

Exprs avg_pool_grad_gradient(Vjp& s) {
  return {avg_pool(s.grad(), Window(s.attrs), s.attrs.flag("count_padding"))};
}

void adaptive_pool_rule(Rule& r) {
  r.expect_inputs(1);
  const std::string& result = r.choice("result", {"mean", "max", "indices"});
  r.expect_dtype(0, result == "mean" ? kFloats : kReals);
  r.output(result == "indices" ? DType::Int64 : r.dtype());
  const Shape size = r.extents("size"), image = r.shape_of_rank(0, size.size() + 2);
  r.require(!size.empty() && size.size() <= 3, "needs 1 to 3 spatial axes");
  r.require(element_count(spatial(image)) != 0, "a spatial axis is empty");
  r.set_shape(joined({image[0], image[1]}, size));
}

Expr uneven_pool(Expr x, const Shape& size, const std::string& result) {
  const Taps taps_of = adaptive_taps(size);
  if (result == "mean") {
    const Expr ones =
        full(x.builder(), {compute_type(x.dtype()), joined({1, 1}, spatial(x.shape()))}, 1);
    const Expr total = pooled("sum", widened(x), taps_of);
    return cast(total / pooled("sum", ones, taps_of), x.dtype());
  }
  const Expr positions = maximum_positions(x, taps_of);
  if (result == "indices") return cast(positions, DType::Int64);
  // Gathered, so that the gradient goes to the first maximum alone.
  return gather(flattened(x), flattened(positions), 1);
}

Exprs expand_adaptive_pool(Call& c) {
  const std::string& result = c.attrs.text("result");
  const Shape size = spatial(c.shape());
  if (result == "mean" && element_count(size) == 1) {
    return {reduce("mean", c[0], spatial(all_axes(c[0].rank())))};
  }
  Ints kernel = spatial(c[0].shape()), none(size.size(), 0);
  for (size_t i = 0; i < size.size(); ++i) {
    if (kernel[i] % size[i] != 0) return {reshape(uneven_pool(c[0], size, result), c.shape())};
    kernel[i] /= size[i];
  }
  const Window window({{"stride", kernel}, {"before", none}, {"after", none}}, kernel);
  if (result == "mean") return {reshape(avg_pool(c[0], window, true), c.shape())};
  const std::string_view op = result == "max" ? "max_pool" : "max_pool_indices";
  return {reshape(max_pool(op, c[0], window), c.shape())};
}

}  // namespace

Ops pooling_ops() {
  // As recorded, a pool may also have one spatial axis or `ceil_mode`, and an average a `divisor`.
  return {
      {"max_pool(kernel, stride, dilation, before, after, ceil_mode)", max_pool_rule<false>,
       kKeepsPrecision, simplify_max_pool, decompose_max_pool, max_pool_gradient},
      // max_pool_indices(x; the same): each first maximum's place in the flattened spatial axes.
      {"max_pool_indices(kernel, stride, dilation, before, after, ceil_mode)", max_pool_rule<true>,
       kKeepsPrecision, simplify_max_pool, decompose_max_pool_indices},
      // max_pool_grad(x, dy; the same): each of dy goes to its window's first maximum.
      {"max_pool_grad(kernel, stride, dilation, before, after)", pool_grad_rule<false>, 0, nullptr,
       decompose_max_pool_grad},
      {"avg_pool(kernel, stride, before, after, count_padding, ceil_mode, divisor)", avg_pool_rule,
       0, simplify_avg_pool, decompose_avg_pool, avg_pool_gradient},
      // avg_pool_grad(dy; those of avg_pool, shape)
      {"avg_pool_grad(kernel, stride, before, after, count_padding, shape)", pool_grad_rule<true>,
       0, nullptr, decompose_avg_pool_grad, avg_pool_grad_gradient},
      {"adaptive_pool(size, result)", adaptive_pool_rule, 0, expand_adaptive_pool},
  };
}

}  // namespace mg
