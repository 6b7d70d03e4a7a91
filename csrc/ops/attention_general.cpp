// Attention as PyTorch takes it, and the way from there to the form that backends get.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/attention.h"
#include "ops/attention_masks.h"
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
  const size_t is_padded = r.attrs.flag("padded"), operands = r.input_count() - is_padded;
  r.expect_inputs(3 + is_padded, 4 + is_padded);
  r.require(!is_padded || r.type(operands).is_compatible({DType::Int32}),
            "the number of keys must be an int32 scalar");
  r.common_dtype(kFloats, kQuery, kValue);
  if (r.attrs.has("scale")) r.attrs.real("scale");
  r.attrs.flag("causal");
  Shape batch;
  for (size_t input : {kQuery, kKey, kValue}) batch = r.broadcast(batch, batch_of(r, input));
  const Shape &q = r.shape(kQuery), &k = r.shape(kKey), &v = r.shape(kValue);
  r.same_extent(q.back(), k.back(), "the widths of the query and of the key");
  const int64_t keys = r.same_extent(k.end()[-2], v.end()[-2], "the numbers of keys and of values");
  const Shape scores = joined(batch, {q.end()[-2], keys});
  if (operands <= kMask) return scores;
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

// x with each head once, if its heads are repeated.
Expr distinct_heads(Expr x) {
  const Ints order = x.is("transpose") ? x.node().attrs.ints("axes") : all_axes(4);
  const Expr heads = x.is("transpose") ? x.input(0) : x;
  const Expr spread = heads.is("reshape") ? heads.input(0) : heads;
  const int64_t trailing = 3 - order[1], axis = spread.rank() - 1 - trailing;
  if (!spread.is("broadcast_to") || axis < 0) return x;
  const Expr source = spread.input(0);
  Shape shape = heads.shape(), once = spread.shape();
  if (!std::equal(once.end() - trailing, once.end(), shape.end() - trailing) ||
      (source.rank() > trailing && source.extent(-1 - trailing) > 1) ||
      shape[order[1]] % once[axis] != 0) {
    return x;
  }
  shape[order[1]] /= std::exchange(once[axis], 1);
  return transpose(reshape(broadcast_to(source, once), shape), order);
}

// The operands of `attention`. A query that is to give zeros since it sees no key is left unmasked,
// and noted in `is_blind`.
struct Canonical {
  Canonical(const Exprs& heads, const Exprs& masks, const Attrs& attrs, bool zeroes_blind)
      : x("attention", heads, attrs) {
    const Expr key = distinct_heads(x.key), value = distinct_heads(x.value);
    if (key.extent(1) == value.extent(1)) x.key = key, x.value = value;
    for (const Expr& mask : masks) add_mask(mask, masks.size() == 1 && !attrs.flag("causal"));
    if (zeroes_blind && may_be_blind) unmask_blind();
    if (x.mask && x.mask.extent(3) == 1) {
      x.mask = broadcast_to(x.mask, joined(without_last(x.mask.shape(), 1), {x.key.extent(2)}));
    }
    x.attrs.set({"counted", bool(x.counts)});
  }

  void add_mask(Expr mask, bool is_alone) {
    double before, after;
    const std::optional<StepMask> step = StepMask::of(mask);
    const bool goes_by_position =
        step && is_uniform(step->before, before) && is_uniform(step->after, after) && before == 0 &&
        (after == -INFINITY || (is_alone && after <= excluding_mask(mask.dtype())));
    if (goes_by_position && step->is_causal && mask.extent(2) == x.query.extent(2)) {
      return x.attrs.set({"causal", true});
    }
    if (goes_by_position) {
      Expr counts = step->counts;
      while (counts.rank() < 4) counts = expand_dims(counts, 0);
      // Where a finite mask covers a whole row, it weighs all keys alike.
      if (after != -INFINITY) counts = where(counts > 0, counts, double(x.key.extent(2)));
      x.counts = x.counts ? minimum(x.counts, counts) : counts;
    }
    may_be_blind |= !goes_by_position || after == -INFINITY;
    if (!goes_by_position || after != -INFINITY) x.mask = x.mask ? x.mask + mask : mask;
  }

  // For one mask, which has become either the counts or the mask.
  void unmask_blind() {
    if (x.counts) {
      is_blind = equal(x.counts, 0);
      x.counts = maximum(x.counts, 1);
      return;
    }
    if (x.attrs.flag("causal")) {
      const Expr keys = iota(x.mask.builder(), {1, x.key.extent(2)}, 1);
      x.mask = where(keys <= iota(keys.builder(), {x.query.extent(2), 1}, 0), x.mask, -INFINITY);
    }
    is_blind = equal(reduce("max", x.mask, {3}), -INFINITY);
    x.mask = where(is_blind, 0, x.mask);
  }

  Expr finished(Expr result) const { return is_blind ? where(is_blind, 0, result) : result; }
  Expr attention(Expr key_count) const {
    Exprs inputs = x.inputs();
    Attrs attrs = x.attrs;
    if (key_count) with_key_count("attention", inputs, attrs, key_count);
    return finished(apply("attention", inputs, attrs));
  }

  AttentionOperands x;
  bool may_be_blind = false;
  Expr is_blind;
};

Canonical canonical(Call& c) {
  const Shape batch = without_last(c.shape(), 2);
  Exprs heads, masks;
  for (size_t i : {kQuery, kKey, kValue}) heads.push_back(as_heads(c[i], batch));
  if (c.inputs.size() - c.attrs.flag("padded") > kMask) {
    const bool is_bool = c[kMask].dtype() == DType::Bool;
    const Expr mask = is_bool ? where(c[kMask], scalar_like(c[kQuery], 0), -INFINITY) : c[kMask];
    masks = {as_mask_of_heads(mask, batch)};
  }
  const double usual = 1 / std::sqrt(double(std::max<int64_t>(c[kQuery].extent(-1), 1)));
  const double scale = c.attrs.has("scale") ? c.attrs.real("scale") : usual;
  return {heads, masks, {{"scale", scale}, {"causal", c.attrs.flag("causal")}}, true};
}

Exprs expand_general(Call& c) {
  if (c[kValue].size() == 0) return {full(c.builder, c.outputs[0], 0)};
  const Expr key_count = c.attrs.flag("padded") ? c.inputs.back() : Expr{};
  return {reshape(canonical(c).attention(key_count), c.shape())};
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
  const Canonical form = canonical(c);
  return {reshape(form.finished(form.x.weights()), c.shape()),
          reshape(as_heads(c[kValue], without_last(c.shape(), 2)), c.outputs[1].shape)};
}

}  // namespace

Expr as_heads(Expr x, const Shape& batch) {
  const Shape matrix(x.shape().end() - 2, x.shape().end());
  const Shape outer = without_last(batch, 1);
  const int64_t heads = batch.empty() ? 1 : batch.back(), given = x.rank() > 2 ? x.extent(-3) : 1;
  x = reshape(x, joined(joined(without_last(x.shape(), 3), {given, 1}), matrix));
  x = broadcast_to(x, joined(joined(outer, {given, heads / given}), matrix));
  return reshape(x, joined({element_count(outer), heads}, matrix));
}

Expr as_mask_of_heads(Expr mask, const Shape& batch) {
  if (mask.is("broadcast_to")) mask = mask.input(0);
  while (mask.rank() < 3) mask = expand_dims(mask, 0);
  const Shape outer = without_last(mask.shape(), 3);
  return as_heads(
      mask, joined(element_count(outer) == 1 ? outer : without_last(batch, 1), {mask.extent(-3)}));
}

Expr attention_of(const Exprs& heads, const Exprs& masks, const Attrs& attrs, Expr key_count) {
  return Canonical(heads, masks, attrs, false).attention(key_count);
}

Ops attention_general_ops() {
  return {
      // batched_attention(q, k, v[, mask]; [scale,] causal, grouped): the batch axes broadcast, and
      // the mask may be bool. If `padded`, a last input counts the keys, past which a mask excludes
      // all.
      {"batched_attention(scale, causal, grouped, padded)", general_rule, kKeepsPrecision,
       expand_general},
      // attention_factors(the same): the weights and the values, whose product is the attention.
      {"attention_factors(scale, causal, grouped)", factors_rule, 0, expand_factors},
  };
}

}  // namespace mg
