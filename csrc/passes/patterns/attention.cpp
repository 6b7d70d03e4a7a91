// Recognises softmax(q @ k.mT * scale + mask) @ v at rank 4.
#include "passes/patterns.h"
#include "passes/patterns/product.h"

namespace mg {
namespace {

bool has_batch_of(Expr x, Expr scores) {
  return x.extent(0) == scores.extent(0) && x.extent(1) == scores.extent(1);
}

Expr attend(const Match& m, Expr scaled, Expr mask) {
  const Product product = Product::of(scaled);
  if (product.factors.size() != 1 || !std::isfinite(product.coefficient)) return {};
  const Expr scores = product.factors[0];
  if (!scores.is("matmul") || scores.type() != m[0].type() || m.is_shared(scores) ||
      m.is_shared(scaled)) {
    return {};
  }
  Exprs inputs = {scores.input(0), move_axis(scores.input(1), 2, 3), m[1]};
  for (const Expr& input : inputs) {
    if (!has_batch_of(input, scores)) return {};
  }
  if (mask) {
    Shape shape = mask.shape();
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    inputs.push_back(reshape(mask, shape));
  }
  return apply("attention", inputs, {{"scale", product.coefficient}, {"causal", false}});
}

Expr as_attention(const Match& m) {
  const Expr weights = m[0];
  if (!weights.is("softmax") || weights.rank() != 4 || weights.node().attrs.integer("axis") != 3 ||
      m.is_shared(weights)) {
    return {};
  }
  const Expr logits = weights.input(0);
  if (!logits.is("add")) return attend(m, logits, {});
  if (m.is_shared(logits)) return {};
  const Expr found = attend(m, logits.input(0), logits.input(1));
  return found ? found : attend(m, logits.input(1), logits.input(0));
}

}  // namespace

Patterns attention_patterns() { return {{"matmul", as_attention}}; }

}  // namespace mg
