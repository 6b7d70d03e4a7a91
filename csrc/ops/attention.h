// Attention in the rank-4 form that backends get. docs/primitives.md describes its operands.
#pragma once

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {

// What a node of `attention` or `attention_grad` asks for.
struct AttentionForm {
  static constexpr size_t kQuery = 0, kKey = 1, kValue = 2, kMask = 3;

  AttentionForm(const Node& node, const std::vector<TensorType>& inputs);
  AttentionForm(std::string_view op, const Attrs& attrs, const Exprs& inputs);

  // Whether it has no more than a scale, an added mask and `causal`.
  bool is_plain() const {
    return !is_grouped && !has_counts && !has_floor && !is_guarded && !has_statistics;
  }
  size_t counts_input() const { return kMask + has_mask; }
  // Of `attention_grad`: that of dy, which y and the statistics may follow.
  size_t gradient_input() const { return counts_input() + has_counts; }

  bool is_grouped, has_mask, has_counts, has_floor, is_guarded, has_statistics;
};

// The value of a mask at or below which a key weighs nothing, beside any key that is not masked.
double excluding_mask(DType dtype);

// (..., heads, rows, columns) with these batch axes, as rank 4. Fewer heads are each repeated.
Expr as_heads(Expr x, const Shape& batch);
// The same for a mask, which keeps what axes of extent 1 it can.
Expr as_mask_of_heads(Expr mask, const Shape& batch);

// Adds `attention` for a query, key, value and additive masks. Repeated heads become groups, and
// masks by position become `causal` or counts. Keys past `key_count`, if given, are padding.
Expr attention_of(const Exprs& heads, const Exprs& masks, const Attrs& attrs, Expr key_count = {});

// Changes the inputs and attributes of `attention` or `attention_grad` so that only the first
// `count` keys, an integer scalar, are read. The others may hold anything.
void with_key_count(std::string_view op, Exprs& inputs, Attrs& attrs, Expr count);

// The operands of `attention`, and the steps that its decompositions share.
struct AttentionOperands {
  AttentionOperands(std::string_view op, const Exprs& inputs, const Attrs& attrs);

  Exprs inputs() const;
  // The softmax of the scores, (batch, heads, queries, keys).
  Expr weights() const;
  Expr scores() const;
  // These make the counts say what `causal` said, and make padding harmless to read.
  void count_causally();
  void clear_padding();
  // The rows of a group's heads as one matrix, and back.
  Expr by_groups(Expr x) const { return regrouped(x, key.extent(1)); }
  Expr by_heads(Expr x) const { return regrouped(x, query.extent(1)); }

  Expr query, key, value, mask, counts;
  Attrs attrs;

 private:
  static Expr regrouped(Expr x, int64_t heads) {
    return reshape(x, {x.extent(0), heads, x.extent(1) * x.extent(2) / heads, x.extent(3)});
  }
};

// Checks the first `count` inputs as those of `attention`, and returns the result's shape.
Shape attention_shape(Rule& r, size_t count);
Exprs attention_gradient(Vjp& s);

}  // namespace mg
