// The gradient of attention, which makes the weights anew and never stores them all.
#include <algorithm>

#include "graph/loop.h"
#include "ops/attention.h"

namespace mg {
namespace {

// A block has about so many scores, and no fewer queries than keep a matrix product efficient.
constexpr int64_t kScoresInBlock = 1 << 23, kLeastQueriesInBlock = 128;

void attention_grad_rule(Rule& r) {
  const bool has_statistics = r.attrs.flag("statistics"), of_mask = r.attrs.flag("mask_grad");
  const size_t trailing = has_statistics ? 3 : 1;
  r.expect_inputs(3 + trailing + r.attrs.flag("counted") + of_mask, SIZE_MAX);
  const size_t first = r.input_count() - trailing, outputs = 3 + of_mask;
  for (size_t i = 0; i < outputs; ++i) r.output(r.dtype());
  TensorType type{r.dtype(), attention_shape(r, first)};
  for (size_t i = 0; i < trailing; ++i) {
    if (i == 2) type = {compute_type(r.dtype()), {type.shape[0], type.shape[1], type.shape[2], 1}};
    r.require(type.is_compatible(r.type(first + i)), "input ", first + i, " must be ", type);
  }
  for (size_t i = 0; i < outputs; ++i) r.set_shape(r.shape(i), i);
}

// Those of the query, the key, the value and, if it is wanted, the mask.
Exprs gradients_of_block(const AttentionOperands& x, Expr grad) {
  const Expr weights = x.weights(), rows = x.by_groups(grad);
  Expr of_weights = x.by_heads(matmul(rows, move_axis(x.value, 2, 3)));
  // This shift changes nothing, but keeps a confident row from cancelling.
  of_weights = of_weights - sum(where(weights > 0.75, of_weights, 0), {3});
  Expr of_scores = weights * (of_weights - sum(of_weights * weights, {3}));
  if (x.mask && x.attrs.has("floor")) {
    of_scores = where(x.mask <= x.attrs.real("floor"), 0, of_scores);
  }
  const double scale = x.attrs.real("scale");
  Exprs results = {x.by_heads(matmul(x.by_groups(of_scores), x.key)) * scale,
                   matmul(move_axis(x.by_groups(of_scores), 2, 3), x.by_groups(x.query * scale)),
                   matmul(move_axis(x.by_groups(weights), 2, 3), rows)};
  if (x.attrs.flag("mask_grad")) results.push_back(sum_to(of_scores, x.mask.shape()));
  return results;
}

// The queries that fill no block come first, and start the sums that the loop carries.
Exprs gradients_in_blocks(AttentionOperands x, Expr grad, int64_t rows) {
  x.count_causally();
  Builder body;
  body.origin = grad.builder().origin;
  OpenLoop loop(grad.builder(), body);
  loop.length = grad.extent(2) / rows;
  const int64_t rest = grad.extent(2) % rows;
  const auto has_rows = [](Expr operand) { return operand.extent(2) > 1; };
  const auto with_rows = [&](const auto& rows_of) {
    AttentionOperands part = x;
    for (Expr* operand : {&part.query, &part.mask, &part.counts}) {
      if (*operand) *operand = rows_of(*operand);
    }
    return part;
  };
  const auto first_rows = [&](Expr y) { return has_rows(y) ? slice(y, 2, 0, rest) : y; };
  const auto block = [&](Expr y) {
    if (!has_rows(y)) return loop.capture(y);
    const Shape blocks = {y.extent(0), y.extent(1), loop.length, rows, y.extent(3)};
    return loop.slice(move_axis(reshape(slice(y, 2, rest, loop.length * rows), blocks), 2, 0));
  };
  Exprs results = gradients_of_block(with_rows(first_rows), first_rows(grad));
  AttentionOperands inside = with_rows(block);
  inside.key = loop.capture(x.key);
  inside.value = loop.capture(x.value);
  const Exprs parts = gradients_of_block(inside, block(grad));
  const auto is_stacked = [&](size_t i) {
    return i == AttentionForm::kQuery || (i == AttentionForm::kMask && has_rows(x.mask));
  };
  for (size_t i = 0; i < parts.size(); ++i) {
    if (is_stacked(i)) {
      loop.stacked.push_back(parts[i]);
    } else {
      loop.next.push_back(loop.carry(results[i]) + parts[i]);
    }
  }
  const Exprs outputs = loop.close();
  for (size_t i = 0, carried = 0, stacked = loop.next.size(); i < parts.size(); ++i) {
    if (!is_stacked(i)) {
      results[i] = outputs[carried++];
      continue;
    }
    Shape shape = parts[i].shape();
    shape[2] *= loop.length;
    const Expr later = reshape(move_axis(outputs[stacked++], 0, 2), shape);
    results[i] = concatenate({results[i], later}, 2);
  }
  return results;
}

Exprs decompose_attention_grad(Call& c) {
  if (c.attrs.flag("statistics")) {
    return c.builder.add(c.op, {c.inputs.begin(), c.inputs.end() - 2},
                         c.attrs.with({"statistics", false}));
  }
  AttentionOperands x(c.op.name, c.inputs, c.attrs);
  const Expr grad = c.inputs.back();
  if (grad.size() == 0 || x.key.extent(2) == 0) return {};
  x.clear_padding();
  const int64_t scores_in_row = grad.extent(0) * grad.extent(1) * x.key.extent(2);
  const int64_t rows = std::max<int64_t>(kScoresInBlock / scores_in_row / kLeastQueriesInBlock, 1) *
                       kLeastQueriesInBlock;
  return grad.extent(2) < 2 * rows ? gradients_of_block(x, grad)
                                   : gradients_in_blocks(x, grad, rows);
}

}  // namespace

// The statistics serve only `attention_grad`, whose own gradient does not pass through them.
Exprs attention_gradient(Vjp& s) {
  const bool of_mask =
      AttentionForm(s.op.name, s.attrs, s.inputs).has_mask && s.needs[AttentionForm::kMask];
  const Attrs attrs = s.attrs.with({"statistics", true});
  Exprs inputs = s.inputs;
  inputs.push_back(s.grad());
  for (const Expr& output : s.builder.extend(s.output(), attrs)) inputs.push_back(output);
  return s.builder.add("attention_grad", inputs, attrs.with({"mask_grad", of_mask}));
}

Ops attention_grad_ops() {
  return {{"attention_grad(scale, causal, counted, padded, floor, guarded, statistics, mask_grad)",
           attention_grad_rule, 0, nullptr, decompose_attention_grad}};
}

}  // namespace mg
