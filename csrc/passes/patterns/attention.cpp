// Recognises softmax(q @ k.mT * scale + mask) @ v, as people and exporters write it.
#include "ops/attention.h"

#include <optional>
#include <utility>

#include "passes/patterns.h"
#include "passes/patterns/product.h"

namespace mg {
namespace {

Shape batch_axes(Expr x) { return Shape(x.shape().begin(), x.shape().end() - 2); }

Expr with_batch(Expr x, Shape batch) {
  batch.insert(batch.end(), x.shape().end() - 2, x.shape().end());
  return reshape(x, batch);
}

// Whether x is a reshape that leaves the matrices as they are.
bool regroups(Expr x) {
  return x.is("reshape") && x.input(0).rank() >= 2 && x.input(0).extent(-1) == x.extent(-1) &&
         x.input(0).extent(-2) == x.extent(-2);
}

// If x is a constant multiple of something: that, and `scale` takes the constant.
Expr multiplicand(Expr x, double& scale) {
  const Product product = Product::of(x);
  if (product.factors.size() != 1 || product.factors[0].same_as(x) ||
      product.factors[0].shape() != x.shape() ||
      !std::isnormal(float(scale * product.coefficient))) {
    return {};
  }
  scale *= product.coefficient;
  return product.factors[0];
}

Expr without_scale(Expr x, double& scale) {
  while (const Expr inner = regroups(x) ? x.input(0) : multiplicand(x, scale)) x = inner;
  return x;
}

// The way back from the weights to the product of queries and keys.
class WrittenAttention {
 public:
  explicit WrittenAttention(const Match& match) : match_(match), dtype_(match[1].dtype()) {}

  Expr fused() {
    // In a padded plan the values, the weights and the scores are each masked past the last key.
    const Expr given = regroups(match_[1]) ? match_[1].input(0) : match_[1];
    if (given.is("mask_padding")) key_count_ = given.input(1);
    const Expr value = unmasked(given, -2, 0);
    const Expr logits = value ? logits_of(match_[0]) : value;
    if (!logits || !read_scores(logits, 12)) return {};
    if (batch_axes(match_[0]) !=
        Shape(match_.node.outputs[0].shape.begin(), match_.node.outputs[0].shape.end() - 2)) {
      return {};
    }
    const Expr query = without_scale(product_.input(0), scale_);
    const Expr key = move_axis(without_scale(product_.input(1), scale_), -1, -2);
    // Constant operands are a layer's weights, which a matrix product packs once.
    if (key.constant() && key.rank() == 2) return {};
    const auto spread = [&](Expr x, Expr given, Expr like) {
      return as_heads(with_batch(x, batch_axes(given)), batch_axes(like));
    };
    Exprs heads = {spread(query, product_.input(0), product_),
                   spread(key, product_.input(1), product_), spread(value, match_[1], match_[0])};
    // Heads that were merged with the batch are parted again, so that they are read where they lie.
    const bool was_merged = query.rank() == 4 && query.size() == heads[0].size();
    const Shape batch = batch_axes(was_merged ? query : heads[0]);
    for (Expr& operand : heads) operand = with_batch(operand, batch);
    Attrs attrs = {{"scale", scale_}, {"causal", false}, {"guarded", is_guarded_}};
    const Exprs masks = masks_for(batch, attrs);
    if (masks.empty() != masks_.empty()) return {};
    return reshape(attention_of(heads, masks, attrs, key_count_), match_.node.outputs[0].shape);
  }

 private:
  // Added to scores with these batch axes; or with a `fill`, a condition that keeps them.
  struct Mask {
    Expr values;
    Shape batch;
    std::optional<double> fill = {};
  };

  // Whether x is its input in another shape, or in a type that is no narrower than the operands'.
  bool is_view(Expr x) const {
    if (!x.is("cast")) return regroups(x);
    const DType from = x.input(0).dtype();
    return from == dtype_ || (is_float(from) && itemsize(from) > itemsize(dtype_));
  }

  // Where the keys are counted, what is under a mask of that padding with this value, or none.
  Expr unmasked(Expr x, int64_t axis, double fill) const {
    if (!key_count_) return x;
    const bool is_masked = x.is("mask_padding") && x.input(1).same_as(key_count_) &&
                           x.node().attrs.integer("axis") == x.rank() + axis &&
                           x.node().attrs.real("value") == fill;
    return is_masked ? x.input(0) : Expr{};
  }

  Expr logits_of(Expr x) {
    for (double zero; !match_.is_shared(x); x = x.input(0)) {
      if (x.is("where") && x.input(0).is("isnan") && x.input(0).input(0).same_as(x.input(2)) &&
          is_uniform(x.input(1), zero) && zero == 0) {
        is_guarded_ = true;
        x = x.input(2);
      } else if (is_view(x) || (key_count_ && unmasked(x, -1, 0))) {
        continue;
      }
      const bool is_of_rows = x.is("softmax") && x.node().attrs.integer("axis") == x.rank() - 1;
      return is_of_rows ? unmasked(x.input(0), -1, -INFINITY) : Expr{};
    }
    return {};
  }

  // Changes nothing unless it succeeds.
  bool read_scores(Expr x, int depth, bool may_mask = true) {
    if (depth == 0 || match_.is_shared(x)) return false;
    if (x.is("matmul") && x.dtype() == dtype_) return product_ = x, true;
    if (is_view(x)) return read_scores(x.input(0), depth - 1, may_mask);
    double factor = 1, fill;
    if (const Expr inner = multiplicand(x, factor)) {
      return read_scores(inner, depth - 1, false) && (scale_ *= factor, true);
    }
    if (const Expr product = with_scaled_queries(x)) return product_ = product, true;
    if (!may_mask || x.dtype() != dtype_) return false;
    const auto reads = [&](size_t i) {
      return x.input(i).shape() == x.shape() && read_scores(x.input(i), depth - 1);
    };
    for (size_t side : {0, 1}) {
      if (x.is("add") && reads(side)) {
        masks_.push_back({x.input(1 - side), batch_axes(x)});
        return true;
      }
      if (x.is("where") && is_uniform(x.input(2 - side), fill) && fill < 0 && reads(1 + side)) {
        masks_.push_back({side == 0 ? x.input(0) : ~x.input(0), batch_axes(x), fill});
        return true;
      }
    }
    return false;
  }

  // If x is the product times a constant for each head, as in cosine attention: one product.
  Expr with_scaled_queries(Expr x) const {
    if (!x.is("multiply") || x.dtype() != dtype_ || is_half(dtype_)) return {};
    const size_t side = x.input(1).is("matmul");
    const Expr product = x.input(side), factors = x.input(1 - side);
    if (!product.is("matmul") || match_.is_shared(product) || product.shape() != x.shape() ||
        !factors.is("constant") || factors.rank() == 0 || factors.extent(-1) != 1) {
      return {};
    }
    return matmul(product.input(0) * factors, product.input(1));
  }

  static Expr for_batch(const Mask& mask, const Shape& batch) {
    const Expr x = as_mask_of_heads(mask.values, mask.batch);
    const int64_t heads = mask.batch.empty() ? 1 : mask.batch.back();
    if (heads == batch[1] || x.extent(0) * x.extent(1) == 1) return x;
    return with_batch(as_heads(x, {element_count(batch) / heads, heads}), batch);
  }

  // None if one floor cannot tell the scores that are replaced from those that are added to.
  Exprs masks_for(const Shape& batch, Attrs& attrs) const {
    Exprs masks;
    for (const Mask& mask : masks_) {
      const Expr x = for_batch(mask, batch);
      if (!mask.fill) {
        masks.push_back(x);
        continue;
      }
      Expr kept = scalar(x.builder(), 0, dtype_);
      double floor = *mask.fill;
      if (floor != -INFINITY && masks_.size() > 1) {
        // A mask that low swallows the score that it is added to, though not its gradient.
        floor = excluding_mask(dtype_);
        if (*mask.fill > floor || dtype_ == DType::Float16 || match_.is_differentiated) return {};
        for (const Expr& earlier : std::exchange(masks, {})) kept = kept + earlier;
      }
      attrs.set({"floor", attrs.has("floor") ? std::max(floor, attrs.real("floor")) : floor});
      masks.push_back(where(x, kept, *mask.fill));
    }
    return masks;
  }

  const Match& match_;
  DType dtype_;
  Expr product_, key_count_;
  double scale_ = 1;
  bool is_guarded_ = false;
  std::vector<Mask> masks_;  // in the order that they apply
};

Expr as_attention(const Match& m) {
  const bool is_of_matrices = m[0].rank() >= 2 && m[1].rank() >= 2 && is_float(m[0].dtype());
  return is_of_matrices && m[0].size() > 0 && m[1].size() > 0 ? WrittenAttention(m).fused()
                                                              : Expr{};
}

}  // namespace

Patterns attention_patterns() { return {{"matmul", as_attention, true}}; }

}  // namespace mg
