// Samples images or volumes at the points of a grid.
#include "ops/gather.h"
#include "ops/resampling.h"
#include "ops/window.h"

namespace mg {
namespace {

void grid_sample_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kFloats));
  const std::string mode = r.choice("mode", {"bilinear", "nearest", "bicubic"});
  r.choice("padding_mode", {"zeros", "border", "reflection"});
  r.attrs.flag("align_corners");
  const Shape image = r.shape(), grid = r.shape_of_rank(1, image.size());
  r.require(image.size() == 4 || (image.size() == 5 && mode != "bicubic"),
            "the input must have rank 4, or 5 unless the mode is bicubic");
  r.require(element_count(spatial(image)) != 0, "a spatial axis is empty");
  r.same_extent(grid.back(), std::ssize(image) - 2, "the grid's last extent and the spatial axes");
  const int64_t batch = r.same_extent(image[0], grid[0], "the batch sizes of the input and grid");
  r.set_shape(joined({batch, image[1]}, Shape(grid.begin() + 1, grid.end() - 1)));
}

// One of the elements that each point reads. Any but the index may be none.
struct Tap {
  Expr index, weight, is_inside;
};

// Turns the grid's coordinates along one axis into taps.
class Sampler {
 public:
  Sampler(const Attrs& attrs, int64_t extent)
      : mode_(attrs.text("mode")),
        padding_(attrs.text("padding_mode")),
        aligns_(attrs.flag("align_corners")),
        extent_(double(extent)) {}

  std::vector<Tap> taps(Expr normalised) const {
    Expr at =
        aligns_ ? (normalised + 1) * ((extent_ - 1) / 2) : ((normalised + 1) * extent_ - 1) / 2;
    if (mode_ != "bicubic") at = padded(at);
    if (mode_ == "nearest") return {tap(apply("rint", at), {})};
    const Expr below = apply("floor", at), past = at - below;
    if (mode_ == "bilinear") return {tap(below, 1 - past), tap(below + 1, past)};
    return {tap(padded(below - 1), cubic_weight(past + 1, false)),
            tap(padded(below), cubic_weight(past, true)),
            tap(padded(below + 1), cubic_weight(1 - past, true)),
            tap(padded(below + 2), cubic_weight(2 - past, false))};
  }

 private:
  // NaN becomes 0, so that no index is out of range.
  Expr clamped(Expr at) const { return where(at > 0, where(at < extent_ - 1, at, extent_ - 1), 0); }

  Expr padded(Expr at) const {
    if (padding_ == "zeros") return at;
    const double edge = aligns_ ? 0 : -0.5, span = aligns_ ? extent_ - 1 : extent_;
    if (padding_ == "border" || span == 0) return clamped(at);
    const Expr folded = binary("fmod", abs(at - edge), 2 * span);
    return clamped(where(folded < span, folded, 2 * span - folded) + edge);
  }

  Tap tap(Expr at, Expr weight) const {
    const Expr inside = clamped(at);
    // The second clamp is for extents that float32 rounds up.
    return {minimum(cast(inside, DType::Int32), extent_ - 1), weight,
            padding_ == "zeros" ? equal(inside, at) : Expr{}};
  }

  const std::string &mode_, &padding_;
  bool aligns_;
  double extent_;
};

// Every pairing of a tap over the outer axes with one along the next axis.
std::vector<Tap> combined(const std::vector<Tap>& outer, const std::vector<Tap>& inner,
                          int64_t extent) {
  std::vector<Tap> taps;
  for (const Tap& a : outer) {
    for (const Tap& b : inner) {
      taps.push_back({a.index * double(extent) + b.index, a.weight ? a.weight * b.weight : Expr{},
                      a.is_inside ? a.is_inside & b.is_inside : Expr{}});
    }
  }
  return taps;
}

Exprs decompose_grid_sample(Call& c) {
  const int64_t batch = c.shape()[0], channels = c.shape()[1], axes = c[0].rank() - 2;
  const Expr image = reshape(widened(c[0]), {batch, channels, -1});
  std::vector<Tap> taps;
  for (int64_t i = 0; i < axes; ++i) {
    // The grid gives x first.
    const Expr along = reshape(slice(c[1], -1, axes - 1 - i, 1), {batch, 1, -1});
    const int64_t extent = c[0].extent(2 + i);
    const std::vector<Tap> next = Sampler(c.attrs, extent).taps(widened(along));
    taps = i == 0 ? next : combined(taps, next, extent);
  }
  Exprs terms;
  for (const Tap& tap : taps) {
    Expr term = gather(image, broadcast_to(tap.index, {batch, channels, tap.index.extent(2)}), 2);
    if (tap.weight) term = term * tap.weight;
    terms.push_back(tap.is_inside ? where(tap.is_inside, term, 0) : term);
  }
  return {cast(reshape(reduce_taps("sum", terms, 3), c.shape()), c.dtype())};
}

}  // namespace

Ops vision_grid_sample_ops() {
  // grid_sample(x, grid; mode, padding_mode, align_corners): as in PyTorch.
  return {{"grid_sample(mode, padding_mode, align_corners)", grid_sample_rule, 0, nullptr,
           decompose_grid_sample}};
}

}  // namespace mg
