// Scaled dot-product attention in the rank-4 form that backends get.
#include "ops/attention.h"

#include <cmath>

namespace mg {
namespace {

using Form = AttentionForm;

std::vector<TensorType> types_of_operands(const Exprs& inputs) {
  std::vector<TensorType> types;
  for (const Expr& input : inputs) types.push_back(input.type());
  return types;
}

void attention_rule(Rule& r) {
  r.output(r.dtype());
  if (r.attrs.flag("statistics")) r.output(compute_type(r.dtype()));
  Shape shape = attention_shape(r, r.input_count());
  r.set_shape(shape);
  shape.back() = 1;
  if (r.attrs.flag("statistics")) r.set_shape(shape, 1);
}

Expr key_numbers(Expr key) { return iota(key.builder(), {1, 1, 1, key.extent(2)}, 3); }

Expr offered_again(const AttentionOperands& x) { return apply("attention", x.inputs(), x.attrs); }

Exprs without_statistics(AttentionOperands x) {
  x.attrs.set({"statistics", false});
  const Expr result = offered_again(x);
  for (Expr* operand : {&x.query, &x.key, &x.mask}) {
    if (*operand) *operand = widened(*operand);
  }
  return {result, reduce("logsumexp", x.scores(), {3})};
}

// Weights of zero still pass on a NaN or an infinity among the values.
Expr without_guard(AttentionOperands x) {
  x.attrs.set({"guarded", false});
  x.clear_padding();
  const Expr result = x.by_groups(offered_again(x));
  return x.by_heads(where(apply("isnan", result), sum(x.value * 0, {2}), result));
}

Expr without_counts(AttentionOperands x) {
  x.clear_padding();
  x.mask = where(key_numbers(x.key) < x.counts, x.mask ? x.mask : scalar_like(x.key, 0), -INFINITY);
  x.counts = {};
  x.attrs.set({"counted", false});
  return offered_again(x);
}

Expr without_groups(AttentionOperands x) {
  const Shape batch = {x.query.extent(0), x.query.extent(1)};
  if (x.query.extent(2) > 1 || x.attrs.flag("causal")) {
    x.key = as_heads(x.key, batch);
    x.value = as_heads(x.value, batch);
    return offered_again(x);
  }
  // A group's single queries are the rows of one head, which spares a copy of the cache.
  AttentionOperands rows = x;
  rows.query = x.by_groups(x.query);
  if (x.mask && x.mask.extent(1) > 1) rows.mask = x.by_groups(x.mask);
  return x.by_heads(offered_again(rows));
}

// Gives up one feature at a time, so that a backend's own op serves for as much as it can.
Exprs decompose_attention(Call& c) {
  const Form form(c.op.name, c.attrs, c.inputs);
  AttentionOperands x(c.op.name, c.inputs, c.attrs);
  if (form.has_statistics) return without_statistics(x);
  if (!form.has_floor) {
    if (form.is_guarded) return {without_guard(x)};
    if (form.has_counts) return {without_counts(x)};
    if (form.is_grouped) return {without_groups(x)};
  }
  if (is_half(c.dtype()) && x.query.size() > 0) return {};
  x.clear_padding();
  return {x.by_heads(matmul(x.by_groups(x.weights()), x.value))};
}

}  // namespace

AttentionForm::AttentionForm(const Node& node, const std::vector<TensorType>& inputs)
    : is_grouped(inputs[kQuery].shape[1] != inputs[kKey].shape[1]),
      has_counts(node.attrs.flag("counted")),
      has_floor(node.attrs.has("floor")),
      is_guarded(node.attrs.flag("guarded")),
      has_statistics(node.attrs.flag("statistics")) {
  const size_t trailing = node.is("attention") ? 0 : has_statistics ? 3 : 1;
  has_mask = inputs.size() > kMask + has_counts + trailing;
}

AttentionForm::AttentionForm(std::string_view op, const Attrs& attrs, const Exprs& inputs)
    : AttentionForm({.op = &op_named(op), .attrs = attrs}, types_of_operands(inputs)) {}

double excluding_mask(DType dtype) {
  return dtype == DType::Float16 ? -65504 : dtype == DType::Float64 ? -0x1p1023 : -0x1p127;
}

AttentionOperands::AttentionOperands(std::string_view op, const Exprs& inputs, const Attrs& given)
    : query(inputs[Form::kQuery]),
      key(inputs[Form::kKey]),
      value(inputs[Form::kValue]),
      attrs(given) {
  const Form form(op, given, inputs);
  if (form.has_mask) mask = inputs[Form::kMask];
  if (form.has_counts) counts = inputs[form.counts_input()];
}

Exprs AttentionOperands::inputs() const {
  Exprs all = {query, key, value};
  if (mask) all.push_back(mask);
  if (counts) all.push_back(counts);
  return all;
}

Expr AttentionOperands::scores() const {
  Expr result = by_heads(matmul(by_groups(query * attrs.real("scale")), move_axis(key, 2, 3)));
  if (mask) {
    const Expr added = result + mask;
    result = attrs.has("floor") ? where(mask <= attrs.real("floor"), mask, added) : added;
  }
  AttentionOperands counted = *this;
  counted.count_causally();
  return counted.counts ? where(key_numbers(key) < counted.counts, result, -INFINITY) : result;
}

Expr AttentionOperands::weights() const {
  const Expr shares = apply("softmax", Exprs{scores()}, {{"axis", 3}});
  return attrs.flag("guarded") ? where(apply("isnan", shares), 0, shares) : shares;
}

void AttentionOperands::count_causally() {
  if (!attrs.flag("causal")) return;
  const Expr own = iota(query.builder(), {1, 1, query.extent(2), 1}, 2) + 1;
  counts = counts ? minimum(counts, own) : own;
  attrs.set({"causal", false});
  attrs.set({"counted", true});
}

void AttentionOperands::clear_padding() {
  if (!attrs.flag("padded")) return;
  const Expr is_given = move_axis(key_numbers(key), 2, 3) < reduce("max", counts, {1, 2});
  key = where(is_given, key, 0);
  value = where(is_given, value, 0);
  attrs.set({"padded", false});
}

void with_key_count(std::string_view op, Exprs& inputs, Attrs& attrs, Expr count) {
  const Form form(op, attrs, inputs);
  count = reshape(cast(count, DType::Int32), {1, 1, 1, 1});
  const auto place = inputs.begin() + form.counts_input();
  if (form.has_counts) {
    *place = minimum(*place, count);
  } else {
    inputs.insert(place, count);
  }
  attrs.set({"counted", true});
  attrs.set({"padded", true});
}

Shape attention_shape(Rule& r, size_t count) {
  const bool has_counts = r.attrs.flag("counted");
  r.require(count >= 3u + has_counts && count <= 4u + has_counts && count <= r.input_count(),
            "takes a query, a key, a value, perhaps a mask, and counts if it is 'counted'");
  r.require(has_counts || !r.attrs.flag("padded"), "padding needs counts");
  r.common_dtype(kFloats, 0, count - has_counts - 1);
  r.attrs.real("scale");
  r.attrs.flag("causal");
  r.attrs.flag("guarded");
  if (r.attrs.has("floor")) r.attrs.real("floor");
  const Shape q = r.shape_of_rank(Form::kQuery, 4), k = r.shape_of_rank(Form::kKey, 4),
              v = r.shape_of_rank(Form::kValue, 4);
  const int64_t batch =
      r.same_extent(r.same_extent(q[0], k[0], "the batches"), v[0], "the batches");
  const int64_t groups = r.same_extent(k[1], v[1], "the heads of the key and of the value");
  r.require(!is_known(q[1]) || !is_known(groups) || (groups > 0 && q[1] % groups == 0),
            "the query's heads must be a multiple of the key's");
  r.same_extent(q[3], k[3], "the widths of the query and of the key");
  const int64_t keys = r.same_extent(k[2], v[2], "the numbers of keys and of values");
  for (size_t i = Form::kMask; i < count; ++i) {
    const bool is_counts = has_counts && i + 1 == count;
    if (is_counts && r.dtype(i) != DType::Int32) r.refuse(ErrorKind::Type, "counts must be int32");
    const TensorType whole{r.dtype(), {batch, q[1], q[2], is_counts ? 1 : keys}};
    r.require(whole.is_compatible({r.dtype(), r.broadcast(whole.shape, r.shape_of_rank(i, 4))}),
              "input ", i, " must broadcast to ", whole.shape);
  }
  return {batch, q[1], q[2], v[3]};
}

Ops attention_ops() {
  return {{"attention(scale, causal, counted, padded, floor, guarded, statistics)", attention_rule,
           kKeepsPrecision, nullptr, decompose_attention, attention_gradient}};
}

}  // namespace mg
