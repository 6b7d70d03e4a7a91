// One layer and one direction of an RNN, LSTM or GRU, with PyTorch's order of gates.
#include "ops/recurrent.h"
#include "graph/expr.h"
#include "graph/loop.h"
#include "graph/rule.h"

namespace mg {
namespace {

void recurrent_rule(Rule& r) {
  const std::string cell = r.choice("cell", {"tanh", "relu", "lstm", "gru"});
  const bool is_lstm = cell == "lstm";
  r.attrs.flag("reverse");
  r.expect_inputs(is_lstm ? 7 : 6);
  r.output(r.common_dtype(kFloats));
  const Shape x = r.shape_of_rank(kSequence, 3), w = r.shape_of_rank(kInputWeights, 2),
              u = r.shape_of_rank(kHiddenWeights, 2);
  r.require(x[0] != 0, "a sequence must have 1 or more steps");
  r.same_extent(x[2], w[1], "the input's features and the columns of weight_ih");
  int64_t batch = x[1], width = u[1];
  for (size_t state = kHidden; state < r.input_count(); ++state) {
    const Shape shape = r.shape_of_rank(state, 2);
    batch = r.same_extent(batch, shape[0], "the batch sizes of the input and of the state");
    width = r.same_extent(width, shape[1], "the columns of weight_hh and the state's width");
  }
  const int64_t rows = multiply_extents(width, is_lstm ? 4 : cell == "gru" ? 3 : 1);
  for (int64_t given :
       {w[0], u[0], r.shape_of_rank(kInputBias, 1)[0], r.shape_of_rank(kHiddenBias, 1)[0]}) {
    r.same_extent(rows, given, "the gates' total width and the rows of each weight and bias");
  }
  r.set_shape({x[0], batch, width});
  if (!is_lstm) return;
  r.output(r.dtype());
  r.set_shape({batch, width}, 1);
}

Expr sigmoid(Expr x) { return apply("sigmoid", x); }
Expr tanh(Expr x) { return apply("tanh", x); }

Exprs decompose_recurrent(Call& c) {
  const std::string& kind = c.attrs.text("cell");
  const int64_t width = c[kHidden].extent(1);
  auto gate = [&](Expr gates, int64_t i) { return slice(gates, 1, i * width, width); };
  // A GRU resets part of its hidden bias, which therefore cannot join the input's.
  const Expr bias = kind == "gru" ? c[kInputBias] : c[kInputBias] + c[kHiddenBias];
  const Expr projected = matmul(c[kSequence], transpose(c[kInputWeights], {1, 0})) + bias;
  Builder body;
  body.origin = c.builder.origin;
  OpenLoop loop(c.builder, body);
  loop.length = c[kSequence].extent(0);
  loop.reverse = c.attrs.flag("reverse");
  const Expr step = loop.slice(projected), hidden = loop.carry(c[kHidden]);
  const Expr fed_back = matmul(hidden, loop.capture(transpose(c[kHiddenWeights], {1, 0})));
  if (kind == "gru") {
    const Expr own = fed_back + loop.capture(c[kHiddenBias]);
    const Expr reset = sigmoid(gate(step, 0) + gate(own, 0));
    const Expr candidate = tanh(gate(step, 2) + reset * gate(own, 2));
    loop.next = {candidate + sigmoid(gate(step, 1) + gate(own, 1)) * (hidden - candidate)};
  } else if (kind == "lstm") {
    const Expr gates = fed_back + step;
    const Expr cell = sigmoid(gate(gates, 1)) * loop.carry(c[kCell]) +
                      sigmoid(gate(gates, 0)) * tanh(gate(gates, 2));
    loop.next = {sigmoid(gate(gates, 3)) * tanh(cell), cell};
  } else {
    loop.next = {apply(kind, fed_back + step)};
  }
  loop.stacked = {loop.next[0]};
  const Exprs outputs = loop.close();
  return kind == "lstm" ? Exprs{outputs[2], outputs[1]} : Exprs{outputs[1]};
}

}  // namespace

Ops recurrent_ops() {
  return {
      // recurrent(x, weight_ih, weight_hh, bias_ih, bias_hh, h[, c]; cell, reverse): x is (steps,
      // batch, features). Gives every step's h, in the order of x, and for an LSTM the final c.
      {"recurrent(cell, reverse)", recurrent_rule, 0, nullptr, decompose_recurrent},
  };
}

}  // namespace mg
