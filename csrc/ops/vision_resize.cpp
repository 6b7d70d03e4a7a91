// Resizing, one axis at a time, and trading channels for pixels.
#include <algorithm>
#include <cmath>
#include <optional>

#include "graph/gradient.h"
#include "ops/resampling.h"
#include "ops/window.h"

namespace mg {
namespace {

std::string factor_name(size_t i) { return text("factor", i); }

void resize_rule(Rule& r) {
  r.expect_inputs(1);
  const std::string mode = r.choice("mode", {"nearest", "nearest-exact", "linear", "cubic"});
  r.output(r.common_dtype(mode.starts_with("nearest") ? kAnyDType : kFloats));
  for (std::string_view flag : {"align_corners", "antialias"}) {
    r.require(!r.attrs.flag(flag) || !mode.starts_with("nearest"), flag, " does not suit ", mode);
  }
  const Shape size = r.extents("size"), image = r.shape_of_rank(0, size.size() + 2);
  r.require(!size.empty() && size.size() <= 3, "needs 1 to 3 spatial axes");
  r.require(element_count(size) != 0 && element_count(spatial(image)) != 0,
            "no spatial axis may be empty, before or after");
  for (size_t i = 0; i < size.size(); ++i) {
    if (!r.attrs.has(factor_name(i))) continue;
    const double factor = r.attrs.real(factor_name(i));
    r.require(factor * kMaxElements >= 1 && factor <= kMaxElements,
              "a scale factor is out of range");
  }
  r.set_shape(joined({image[0], image[1]}, size));
}

// A factor matters only where the size was rounded from it.
Exprs drop_exact_factors(Call& c) {
  Attrs kept;
  for (const Attr& attr : c.attrs.all()) {
    bool is_needed = true;
    for (int64_t i = 0; i < c[0].rank() - 2; ++i) {
      if (attr.name != factor_name(i)) continue;
      is_needed = !c.attrs.flag("align_corners") &&
                  c.attrs.real(attr.name) * double(c[0].extent(2 + i)) != double(c.shape()[2 + i]);
    }
    if (is_needed) kept.set(attr);
  }
  if (kept.all().size() == c.attrs.all().size()) return {};
  return {apply("resize", c.inputs, kept)};
}

// How one axis of the result lies over the input's.
struct Axis {
  Axis(Call& c, int64_t i)
      : index(2 + i),
        from(c[0].extent(index)),
        to(c.shape()[index]),
        aligns(c.attrs.flag("align_corners")),
        step(double(from) / double(to)) {
    if (aligns) step = to > 1 ? double(from - 1) / double(to - 1) : 0;
    if (c.attrs.has(factor_name(i))) step = 1 / c.attrs.real(factor_name(i));
  }

  double source(int64_t j) const { return aligns ? step * double(j) : step * (j + 0.5) - 0.5; }
  double clamped(double at) const { return std::clamp(at, 0.0, double(from - 1)); }

  int64_t index, from, to;
  bool aligns;
  double step;
};

// Per tap and then per element of the result: which sample it reads, and with what weight.
struct Filter {
  Filter(int64_t count, int64_t length)
      : taps(count), indices(count * length), weights(count * length) {}
  int64_t taps;
  std::vector<double> indices, weights;
};

Filter interpolating(const Axis& axis, bool is_cubic) {
  Filter filter(is_cubic ? 4 : 2, axis.to);
  for (int64_t j = 0; j < axis.to; ++j) {
    const double at = is_cubic ? axis.source(j) : axis.clamped(axis.source(j));
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      const double sample = std::floor(at) + double(tap - is_cubic);
      const double distance = std::abs(sample - at);
      filter.indices[tap * axis.to + j] = axis.clamped(sample);
      filter.weights[tap * axis.to + j] =
          is_cubic ? cubic_weight(distance, distance <= 1) : 1 - distance;
    }
  }
  return filter;
}

// The kernel widens with the step, as in Pillow.
Filter antialiasing(const Axis& axis, bool is_cubic) {
  const double width = std::max(axis.step, 1.0), reach = (is_cubic ? 2 : 1) * width;
  Filter filter(std::min(2 * static_cast<int64_t>(std::ceil(reach)) + 1, axis.from), axis.to);
  for (int64_t j = 0; j < axis.to; ++j) {
    const double centre = axis.step * (j + 0.5);
    const double first = axis.clamped(std::floor(centre - reach + 0.5));
    double total = 0;
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      const double sample = first + double(tap), distance = std::abs(sample + 0.5 - centre) / width;
      const bool counts = sample < double(axis.from) && distance * width < reach;
      const double weight = is_cubic ? cubic_weight(distance, distance < 1, -0.5) : 1 - distance;
      filter.indices[tap * axis.to + j] = counts ? sample : first;
      total += filter.weights[tap * axis.to + j] = counts ? weight : 0;
    }
    for (int64_t tap = 0; tap < filter.taps && total != 0; ++tap) {
      filter.weights[tap * axis.to + j] /= total;
    }
  }
  return filter;
}

Expr filtered(Expr x, int64_t axis, const Filter& filter) {
  const Shape shape = {filter.taps, std::ssize(filter.indices) / filter.taps};
  const Expr indices = table(x.builder(), shape, filter.indices, DType::Int32);
  const Expr weights = table(x.builder(), shape, filter.weights, x.dtype());
  return apply("interpolate", {x, indices, weights}, {{"axis", axis}});
}

void interpolate_rule(Rule& r) {
  r.expect_inputs(3);
  r.expect_dtype(0, kFloats);
  r.output(r.dtype());
  Shape shape = r.shape();
  const size_t axis = r.axis(shape.size());
  const Shape table = r.shape_of_rank(1, 2);
  r.require(r.type(1).dtype == DType::Int32, "the indices must be int32");
  r.require(r.type(2).is_compatible({r.dtype(), table}), "needs a weight for each index");
  r.require(shape[axis] != 0 && table[0] != 0, "needs at least one sample and one tap");
  shape[axis] = table[1];
  r.set_shape(shape);
}

Exprs decompose_interpolate(Call& c) {
  constexpr int64_t kMostSeparateTaps = 8;
  const int64_t axis = c.attrs.integer("axis"), taps = c[1].extent(0), length = c[1].extent(1);
  const Shape line = joined({length}, Shape(c[0].rank() - 1 - axis, 1));
  const Expr indices =
      minimum(maximum(c[1], 0), integer_scalar(c.builder, c[0].extent(axis) - 1, DType::Int32));
  if (taps > kMostSeparateTaps) {
    const Expr terms = take(c[0], indices, axis) * reshape(c[2], joined({taps}, line));
    return {reshape(sum(terms, {axis}), c.shape())};
  }
  Exprs terms;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Expr samples = take(c[0], reshape(slice(indices, 0, tap, 1), {length}), axis);
    terms.push_back(samples * reshape(slice(c[2], 0, tap, 1), line));
  }
  return {reduce_taps("sum", terms, c[0].rank())};
}

// The filter that takes the result back to the samples. None unless each has a few readers.
std::optional<Filter> transposed(const Constant& indices, const Constant& weights, int64_t extent) {
  constexpr size_t kMostReaders = 64;
  const Bytes index_bytes = indices.bytes(), weight_bytes = weights.bytes();
  const DType dtype = weights.type().dtype;
  std::vector<Ints> readers(extent);
  size_t taps = 0;
  for (int64_t i = 0; i < indices.type().size(); ++i) {
    const int64_t sample = reinterpret_cast<const int32_t*>(index_bytes.get())[i];
    Ints& list = readers[std::clamp<int64_t>(sample, 0, extent - 1)];
    list.push_back(i);
    taps = std::max(taps, list.size());
  }
  if (taps > kMostReaders || std::ranges::count(readers, Ints{}) > 0) return {};
  Filter filter(taps, extent);
  for (int64_t sample = 0; sample < extent; ++sample) {
    for (size_t tap = 0, last = readers[sample].size() - 1; tap < taps; ++tap) {
      const int64_t i = readers[sample][std::min(tap, last)], at = tap * extent + sample;
      // Spare taps share the last reader's weight, since a zero would make NaN of an infinity.
      const int halvings = tap < last ? 0 : int(std::min(tap + 1, taps - 1) - last);
      filter.indices[at] = double(i % indices.type().shape[1]);
      filter.weights[at] =
          std::ldexp(element_value(weight_bytes.get() + i * itemsize(dtype), dtype), -halvings);
    }
  }
  return filter;
}

Exprs interpolate_gradient(Vjp& s) {
  const int64_t axis = s.attrs.integer("axis");
  if (s[1].constant() && s[2].constant()) {
    const auto filter = transposed(*s[1].constant(), *s[2].constant(), s[0].extent(axis));
    if (filter) return {filtered(s.grad(), axis, *filter)};
  }
  return differentiate_decomposition(s);
}

// In float32, as PyTorch finds them, since rounding decides which sample is nearest. On an axis
// whose positions float32 cannot hold, that would skip samples.
Expr nearest(Expr x, const Axis& axis, float offset) {
  const bool is_long = std::max(axis.from, axis.to) > 1 << 23;
  std::vector<double> indices(axis.to);
  for (int64_t j = 0; j < axis.to; ++j) {
    const double at =
        is_long ? (double(j) + offset) * axis.step : (float(j) + offset) * float(axis.step);
    indices[j] = axis.clamped(std::floor(at));
  }
  return take(x, table(x.builder(), {axis.to}, indices, DType::Int32), axis.index);
}

Exprs decompose_resize(Call& c) {
  const std::string& mode = c.attrs.text("mode");
  std::vector<Axis> axes;
  // Shrinking first keeps every intermediate within the larger of the input and the result.
  for (int64_t i = c[0].rank() - 3; i >= 0; --i) {
    const Axis axis(c, i);
    axes.insert(axis.to < axis.from ? axes.begin() : axes.end(), axis);
  }
  Expr x = c[0];
  for (const Axis& axis : axes) {
    if (axis.from == axis.to && (axis.step == 1 || mode == "linear")) continue;
    if (mode.starts_with("nearest")) {
      x = nearest(x, axis, mode == "nearest" ? 0 : 0.5f);
    } else {
      const auto make = c.attrs.flag("antialias") ? antialiasing : interpolating;
      x = filtered(x, axis.index, make(axis, mode == "cubic"));
    }
  }
  return {x};
}

void scaled_extent_rule(Rule& r) {
  r.expect_inputs(0);
  r.output(DType::Int64);
  r.set_shape({});
  r.extent("extent");
  const double factor = r.attrs.real("factor");
  r.require(factor > 0 && factor <= kMaxElements, "a scale factor is out of range");
}

Exprs scaled_extent(Call& c) {
  const double extent = double(std::min(c.attrs.integer("extent"), kMaxElements));
  return {scalar(c.builder, std::floor(extent * c.attrs.real("factor")), DType::Int64)};
}

template <bool ToPixels>
void shuffle_rule(Rule& r) {
  r.expect_inputs(1);
  r.output(r.dtype());
  const int64_t factor = r.attrs.integer("factor");
  r.require(factor >= 1 && factor <= kMaxElements, "the factor must be a positive integer");
  Shape shape = r.shape();
  r.require(shape.size() >= 3, "needs axes of channels, height and width");
  for (size_t axis = shape.size() - 3; axis < shape.size(); ++axis) {
    const bool is_channels = axis == shape.size() - 3;
    const int64_t by = is_channels ? factor * factor : factor;
    if (is_channels != ToPixels) {
      shape[axis] = multiply_extents(shape[axis], by);
    } else if (is_known(shape[axis])) {
      r.require(shape[axis] % by == 0, "the extent of axis ", axis, " must be a multiple of ", by);
      shape[axis] /= by;
    }
  }
  r.set_shape(shape);
}

Exprs decompose_shuffle(Call& c) {
  const int64_t factor = c.attrs.integer("factor");
  const Expr blocks = reshape(c[0], {-1, factor, factor, c[0].extent(-2), c[0].extent(-1)});
  return {reshape(transpose(blocks, {0, 3, 1, 4, 2}), c.shape())};
}

Exprs decompose_unshuffle(Call& c) {
  const int64_t factor = c.attrs.integer("factor");
  const Expr blocks = reshape(c[0], {-1, c.shape().end()[-2], factor, c.shape().back(), factor});
  return {reshape(transpose(blocks, {0, 2, 4, 1, 3}), c.shape())};
}

}  // namespace

Ops vision_resize_ops() {
  return {
      // resize(x; size, mode, align_corners, antialias[, factor0, ...]): as in PyTorch. A factor
      // replaces size / extent in mapping that spatial axis's coordinates.
      {"resize(size, mode, align_corners, antialias, factor0, factor1, factor2)", resize_rule, 0,
       drop_exact_factors, decompose_resize},
      // interpolate(x, indices, weights; axis): along the axis, element i is the sum over t of
      // x[indices[t, i]] * weights[t, i]. Indices are clamped.
      {"interpolate(axis)", interpolate_rule, 0, nullptr, decompose_interpolate,
       [](Vjp& s) { return in_compute_type(s, interpolate_gradient); }},
      // scaled_extent(; extent, factor): their product, in double precision and rounded down.
      {"scaled_extent(extent, factor)", scaled_extent_rule, 0, scaled_extent},
      // pixel_shuffle(x; factor) and its inverse: on (..., C, H, W), as in PyTorch.
      {"pixel_shuffle(factor)", shuffle_rule<true>, kKeepsPrecision, nullptr, decompose_shuffle,
       [](Vjp& s) { return Exprs{apply("pixel_unshuffle", s.grads, s.attrs)}; }},
      {"pixel_unshuffle(factor)", shuffle_rule<false>, kKeepsPrecision, nullptr,
       decompose_unshuffle, [](Vjp& s) { return Exprs{apply("pixel_shuffle", s.grads, s.attrs)}; }},
  };
}

}  // namespace mg
