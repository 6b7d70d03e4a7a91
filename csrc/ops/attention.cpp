// Scaled dot-product attention: as PyTorch takes it, and in the rank-4 form that backends get.
#include <algorithm>
#include <cmath>

#include "ops/window.h"

namespace mg {
namespace {

enum Input { kQuery, kKey, kValue, kMask };

Shape without_last(const Shape& shape, size_t count) {
  return Shape(shape.begin(), shape.end() - std::min(count, shape.size()));
}

// The batch axes of an operand, with grouped heads counted as the query's.
Shape batch_of(Rule& r, size_t input) {
  const bool is_grouped = r.attrs.flag("grouped");
  r.require(r.rank(input) >= (is_grouped ? 3 : 2), "the query, key and value need at least ",
            is_grouped ? 3 : 2, " axes");
  Shape batch = without_last(r.shape(input), 2);
  if (!is_grouped || input == kQuery) return batch;
  const int64_t heads = r.shape(kQuery).end()[-3], groups = batch.back();
  r.require(!is_known(heads) || !is_known(groups) || (groups > 0 && heads % groups == 0),
            "the query's heads must be a multiple of the key's and of the value's");
  batch.back() = heads;
  return batch;
}

// Checks the operands, and returns the shape of the scores.
Shape scores_shape(Rule& r) {
  r.expect_inputs(3, 4);
  r.common_dtype(kFloats, kQuery, kValue);
  if (r.attrs.has("scale")) r.attrs.real("scale");
  r.attrs.flag("causal");
  Shape batch;
  for (size_t input : {kQuery, kKey, kValue}) batch = r.broadcast(batch, batch_of(r, input));
  const Shape &q = r.shape(kQuery), &k = r.shape(kKey), &v = r.shape(kValue);
  r.same_extent(q.back(), k.back(), "the widths of the query and of the key");
  const int64_t keys = r.same_extent(k.end()[-2], v.end()[-2], "the numbers of keys and of values");
  const Shape scores = joined(batch, {q.end()[-2], keys});
  if (r.input_count() <= kMask) return scores;
  if (r.dtype(kMask) != DType::Bool && r.dtype(kMask) != r.dtype()) {
    r.refuse(ErrorKind::Type, "the mask must be bool or of the query's type");
  }
  const TensorType masked{r.dtype(), r.broadcast(scores, r.shape(kMask))};
  r.require(masked.is_compatible({r.dtype(), scores}), "the mask must broadcast to ", scores);
  return scores;
}

void general_rule(Rule& r) {
  r.output(r.dtype());
  Shape shape = scores_shape(r);
  shape.back() = r.shape(kValue).back();
  r.set_shape(shape);
}

void rank4_rule(Rule& r) {
  r.common_dtype(kFloats);
  r.attrs.real("scale");
  general_rule(r);
  const TensorType heads{r.dtype(), without_last(r.shape_of_rank(kQuery, 4), 2)};
  for (size_t input : {kKey, kValue}) {
    r.require(heads.is_compatible({r.dtype(), without_last(r.shape_of_rank(input, 4), 2)}),
              "the query, key and value must have the same batch and heads");
  }
}

// (..., heads, rows, columns) with these batch axes, as rank 4. Fewer heads are each repeated.
Expr as_rank4(Expr x, const Shape& batch) {
  const Shape matrix(x.shape().end() - 2, x.shape().end());
  const Shape outer = without_last(batch, 1);
  const int64_t heads = batch.empty() ? 1 : batch.back(), given = x.rank() > 2 ? x.extent(-3) : 1;
  x = reshape(x, joined(joined(without_last(x.shape(), 3), {given, 1}), matrix));
  x = broadcast_to(x, joined(joined(outer, {given, heads / given}), matrix));
  return reshape(x, joined({element_count(outer), heads}, matrix));
}

Expr causally_masked(Expr scores, int64_t queries, int64_t keys) {
  Builder& builder = scores.builder();
  return where(iota(builder, {1, keys}, 1) <= iota(builder, {queries, 1}, 0), scores, -INFINITY);
}

// The operands of `attention`. A query that may see no key gives zeros, as in PyTorch, so it is
// left unmasked and noted in `is_blind`.
struct Canonical {
  explicit Canonical(Call& c) {
    const Shape batch = without_last(c.shape(), 2);
    for (size_t i : {kQuery, kKey, kValue}) inputs.push_back(as_rank4(c[i], batch));
    const double usual = 1 / std::sqrt(double(std::max<int64_t>(c[kQuery].extent(-1), 1)));
    const bool has_mask = c.inputs.size() > kMask, is_causal = c.attrs.flag("causal");
    attrs = {{"scale", c.attrs.has("scale") ? c.attrs.real("scale") : usual},
             {"causal", is_causal && !has_mask}};
    if (!has_mask) return;
    Expr mask = c[kMask];
    if (mask.dtype() == DType::Bool) mask = where(mask, scalar_like(c[kQuery], 0), -INFINITY);
    if (is_causal) mask = causally_masked(mask, c[kQuery].extent(-2), c[kKey].extent(-2));
    while (mask.rank() < 3) mask = expand_dims(mask, 0);
    const Shape outer = without_last(mask.shape(), 3);
    mask = as_rank4(mask, joined(element_count(outer) == 1 ? outer : without_last(batch, 1),
                                 {mask.extent(-3)}));
    is_blind = equal(reduce("max", mask, {3}), -INFINITY);
    inputs.push_back(where(is_blind, 0, mask));
  }

  Expr finished(Expr result, const Shape& shape) const {
    return reshape(is_blind ? where(is_blind, 0, result) : result, shape);
  }

  Exprs inputs;
  Attrs attrs;
  Expr is_blind;
};

Expr weights(const Exprs& inputs, const Attrs& attrs) {
  Expr scores = matmul(inputs[kQuery] * attrs.real("scale"), move_axis(inputs[kKey], 2, 3));
  if (inputs.size() > kMask) scores = scores + inputs[kMask];
  if (attrs.flag("causal")) scores = causally_masked(scores, scores.extent(2), scores.extent(3));
  return apply("softmax", Exprs{scores}, {{"axis", 3}});
}

Exprs expand_general(Call& c) {
  if (c[kValue].size() == 0) return {full(c.builder, c.outputs[0], 0)};
  const Canonical form(c);
  return {form.finished(apply("attention", form.inputs, form.attrs), c.shape())};
}

void factors_rule(Rule& r) {
  r.output(r.dtype());
  r.output(r.dtype());
  const Shape scores = scores_shape(r);
  r.set_shape(scores);
  r.set_shape(joined(without_last(scores, 2), {scores.back(), r.shape(kValue).back()}), 1);
}

Exprs expand_factors(Call& c) {
  if (c.outputs[0].size() == 0) return {};
  const Canonical form(c);
  return {form.finished(weights(form.inputs, form.attrs), c.shape()),
          reshape(form.inputs[kValue], c.outputs[1].shape)};
}

}  // namespace

Ops attention_ops() {
  return {
      {"attention(scale, causal)", rank4_rule, 0, nullptr,
       [](Call& c) { return Exprs{matmul(weights(c.inputs, c.attrs), c[kValue])}; }},
      // batched_attention(q, k, v[, mask]; [scale,] causal, grouped): the batch axes broadcast, and
      // the mask may be bool.
      {"batched_attention(scale, causal, grouped)", general_rule, kKeepsPrecision, expand_general},
      // attention_factors(the same): the weights and the values, whose product is the attention.
      {"attention_factors(scale, causal, grouped)", factors_rule, 0, expand_factors},
  };
}

}  // namespace mg
