// Pads products, attention, sliding windows and recurrent layers.
#include <algorithm>
#include <cmath>

#include "ops/recurrent.h"
#include "ops/window.h"
#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

Sizes but_last(const Padded& x, int64_t count) {
  return {x.extents.begin(), x.extents.end() - std::min(count, x.rank())};
}

// The op itself. Where a gradient passes, it meets only zeros in the padding, from both sides.
Paddeds between_masks(Site& s, const Sizes& extents) {
  if (!s.varies) return s.apply(extents);
  for (Padded& x : s.inputs) x = s.p.masked(x);
  return {s.p.masked(s.apply(extents)[0])};
}

Paddeds pad_matmul(Site& s) {
  Padded a = s[0], b = s[1];
  const int64_t rows = b.rank() - std::min<int64_t>(b.rank(), 2);
  same(a.extent(-1), b.extent(rows));
  b.extents[rows] = a.extent(-1);  // so that patterns find one length in the masks
  Sizes extents = broadcast_extents(but_last(a, 2), but_last(b, 2));
  if (a.rank() > 1) extents.push_back(a.extent(-2));
  if (b.rank() > 1) extents.push_back(b.extent(-1));
  s.inputs = {s.p.masked(a, {a.rank() - 1}), s.p.masked(b, {rows})};
  return between_masks(s, extents);
}

Paddeds by_rows(Site& s) { return s.apply_along(all_axes(s[0].rank() - 1)); }

// A transform may pack two rows into one, so the padding must be finite.
Paddeds pad_fft(Site& s) {
  s.inputs[0] = s.p.masked(s[0]);
  return by_rows(s);
}

Paddeds pad_cross_entropy(Site& s) {
  Sizes extents = broadcast_extents(s[0].extents, s[1].extents);
  fixed(extents[s.attrs.integer("axis")]);
  extents.erase(extents.begin() + s.attrs.integer("axis"));
  return s.apply(extents);
}

Paddeds pad_attention(Site& s) {
  Padder& p = s.p;
  const Size keys = same(s[1].extent(-2), s[2].extent(-2));
  fixed(s[0].extent(-1));
  fixed(s[1].extent(-1));
  Sizes scores = but_last(s[0], 2);
  for (size_t i : {1, 2}) {
    Sizes batch = but_last(s[i], 2);
    if (s.attrs.flag("grouped")) {
      fixed(batch.back());
      batch.back() = fixed(s[0].extent(-3));
    }
    scores = broadcast_extents(scores, batch);
  }
  Sizes extents = scores;
  scores.insert(scores.end(), {s[0].extent(-2), keys});
  extents.insert(extents.end(), {s[0].extent(-2), s[2].extent(-1)});
  if (s.inputs.size() > 3) broadcast_extents(scores, s[3].extents);
  if (s.varies) {
    // A repeated query has a true one's weights. One of zeros would make NaN of an infinite key.
    for (size_t i = 0; i < s.inputs.size(); ++i) {
      Padded& x = s.inputs[i];
      x = p.masked(x.varies && i == 3 ? p.broadcast(x, scores) : x);
      if (i % 3 == 0 && x.rank() > 1) x = p.with_edge(x, x.rank() - 2);
    }
  }
  if (!keys.is_fixed()) {
    if (s.inputs.size() > 3) {  // so that a query which sees no true key is known to be blind
      const Padded mask = p.broadcast(s[3], broadcast_extents(s[3].extents, {keys}));
      s.inputs[3] = p.masked(mask, {mask.rank() - 1}, -INFINITY);
    }
    s.inputs.push_back(p.of(p.scalar(keys), {}));
    s.attrs.set({"padded", true});
  }
  const Paddeds results = s.apply(extents);
  return s.varies ? Paddeds{p.masked(results[0])} : results;
}

// `extent` gives the result's along a spatial axis, and `fill` is what the op itself pads with.
Paddeds slid(Site& s, double fill, const std::function<Size(int64_t, Size)>& extent) {
  for (size_t i = 1; i < s.inputs.size(); ++i) expect(!s[i].is_padded(), "its weights are padded");
  fixed(s[0].extent(1));
  Sizes extents(s.outputs[0].shape.begin(), s.outputs[0].shape.end());
  extents[0] = s[0].extent(0);
  for (int64_t axis = 2; axis < s[0].rank(); ++axis) {
    if (!s[0].is_padded(axis)) continue;
    // The gradient would multiply zeros past the end by true elements, which may be infinite.
    expect(!s.varies, "it is differentiated");
    expect(!s.attrs.flag("ceil_mode"), "its last window hangs over the end");
    extents[axis] = settled(extent(axis - 2, s[0].extent(axis)));
    s.inputs[0] = s.p.masked(s[0], {axis}, fill);
  }
  return between_masks(s, extents);
}

Paddeds sliding(Site& s, const Window& w, double fill) {
  return slid(s, fill, [&](int64_t i, Size n) {
    expect(!s.attrs.flag("same") || w.stride[i] == 1, "its padding depends on the length");
    if (s.attrs.flag("same")) return n;
    return floored((n + (w.before[i] + w.after[i] - w.span(i))) / w.stride[i]) + 1;
  });
}

Paddeds pad_conv_transpose(Site& s) {
  const Window w(s.attrs, spatial(s[1].capacity()));
  const Ints& extra = s.attrs.ints("output_padding");
  return slid(s, 0, [&](int64_t i, Size n) {
    return (n - 1) * w.stride[i] + (w.span(i) - w.before[i] - w.after[i] + extra[i]);
  });
}

Paddeds pad_avg_pool(Site& s) {
  const Window w(s.attrs);
  for (int64_t i = 0; i < w.axes(); ++i) {
    expect(!s[0].is_padded(2 + i) || w.after[i] == 0 || s.attrs.flag("count_padding"),
           "its last windows are divided by less");
  }
  return sliding(s, w, 0);
}

// At the same ratio of sizes each coordinate is the same, and the edge is repeated as it would be.
Paddeds pad_resize(Site& s) {
  Sizes extents = s[0].extents;
  const Sizes size = s.sizes("size");
  for (int64_t axis = 2; axis < s[0].rank(); ++axis) {
    const Size n = s[0].extent(axis), m = extents[axis] = settled(size[axis - 2]);
    if (n.is_fixed() && m.is_fixed()) continue;
    expect(!s.varies && !s.attrs.flag("align_corners") && !s.attrs.flag("antialias"),
           "its weights depend on the length");
    require(equals(m * n.capacity, n * m.capacity));
    s.inputs[0] = s.p.with_edge(s[0], axis);
  }
  return s.apply(extents);
}

Paddeds pad_recurrent(Site& s) {
  Padder& p = s.p;
  const Size steps = s[kSequence].extent(0), width = s[kHidden].extent(1);
  Size batch = s[kSequence].extent(1);
  expect(!s.varies, "it is differentiated");
  expect(steps.is_fixed() || s.outputs.size() == 1 || !s.is_used[1], "its last cell is needed");
  for (size_t i = 0; i < s.inputs.size(); ++i) {
    if (i >= kHidden) batch = same(batch, s[i].extent(0));
    expect(i == kSequence || i >= kHidden || !s[i].is_padded(), "its weights are padded");
  }
  const bool turns = s.attrs.flag("reverse") && !steps.is_fixed();
  const auto turned = [&](const Padded& x) {
    return turns ? window_of(p, x, 0, steps - 1, steps, -1) : x;
  };
  Values inputs = {p.value(turned(s[kSequence]))};
  for (size_t i = 1; i < s.inputs.size(); ++i) inputs.push_back(p.value(s[i]));
  const Value all = p.add("recurrent", inputs, turns ? s.attrs.with({"reverse", false}) : s.attrs);
  Paddeds results = {turned(p.of(all, {steps, batch, width}))};
  if (s.outputs.size() > 1) results.push_back(p.of({all.node, 1}, {batch, width}));
  return results;
}

Paddeds by_images(Site& s) { return s.apply_along({0}); }

Paddeds pad_adaptive_pool(Site& s) {
  const bool is_global = element_count(spatial(s.outputs[0].shape)) == 1;
  if (!is_global || s.attrs.text("result") != "mean") return by_images(s);
  return {s.compose("mean", {s[0]}, {{"axes", spatial(all_axes(s[0].rank()))}})};
}

Paddeds pad_pixel_shuffle(Site& s) {
  const int64_t factor = s.attrs.integer("factor"), channels = s[0].rank() - 3;
  Sizes extents = s[0].extents;
  extents[channels] = fixed(extents[channels]) / (factor * factor);
  for (const int64_t i : {1, 2}) extents[channels + i] = settled(extents[channels + i] * factor);
  return s.apply(extents);
}

}  // namespace

PaddingRules neural_rules() {
  return {
      {"matmul", pad_matmul},
      {"quantized_matmul", by_rows},
      {"byte_matmul", by_rows},
      {"fft", pad_fft},
      {"rfft", pad_fft},
      {"irfft", pad_fft},
      {"softmax_cross_entropy", pad_cross_entropy},
      {"batched_attention", pad_attention},
      {"conv", [](Site& s) { return sliding(s, {s.attrs, spatial(s[1].capacity())}, 0); }},
      {"conv_transpose", pad_conv_transpose},
      {"max_pool", [](Site& s) { return sliding(s, Window(s.attrs), -INFINITY); }},
      {"avg_pool", pad_avg_pool},
      {"resize", pad_resize},
      {"recurrent", pad_recurrent},
      {"adaptive_pool", pad_adaptive_pool},
      {"pixel_shuffle", pad_pixel_shuffle},
      {"max_pool_indices", by_images},
      {"unfold", by_images},
      {"fold", by_images},
  };
}

}  // namespace mg::bounded
