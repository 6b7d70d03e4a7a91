// The counted loop. docs/primitives.md gives its form.
#include <algorithm>

#include "graph/expr.h"
#include "graph/loop.h"
#include "graph/rule.h"
#include "ops/control.h"

namespace mg {
namespace {

void check_sliced(const Rule& r, size_t input, int64_t length, const TensorType& parameter) {
  TensorType row = r.type(input);
  if (row.ranked) {
    r.require(row.rank() > 0, "a tensor that is scanned over needs an axis");
    r.same_extent(length, row.shape[0], "the number of turns and the length of each sequence");
    row.shape.erase(row.shape.begin());
  }
  r.require(parameter.is_compatible(row), "the rows of input ", input, " do not suit the body");
}

void loop_rule(Rule& r) {
  const RegionPtr body = r.attrs.object<Graph>("body");
  const int64_t carries = r.attrs.integer("carries"), sliced = r.attrs.integer("sliced");
  const int64_t given = r.attrs.integer("length"), count = r.input_count();
  const int64_t length = given == kDeferred ? kUnknown : std::max<int64_t>(given, 0);
  const int64_t results = body->results.size();
  r.attrs.flag("reverse");
  r.attrs.flag("status");
  r.expect_inputs(body->parameters.size());
  r.require(carries >= 0 && sliced >= 0 && carries <= count && sliced <= count - carries,
            "'carries' and 'sliced' count inputs");
  r.require(results > 0 && results >= carries, "the body must return its carries, or something");
  for (int64_t i = 0; i < count; ++i) {
    const TensorType& parameter = body->type(body->parameters[i]);
    if (i >= carries && i < carries + sliced) {
      check_sliced(r, i, length, parameter);
    } else {
      r.require(parameter.is_compatible(r.type(i)), "input ", i, " does not suit the body");
    }
  }
  for (int64_t i = 0; i < results; ++i) {
    TensorType result = body->type(body->results[i]);
    if (i < carries) {
      add_carried_output(r, i, r.type(i), result);
      continue;
    }
    r.output(result.dtype);
    result.shape.insert(result.shape.begin(), length);
    if (result.ranked) r.set_shape(result.shape, i);
  }
}

// For packages, where no host drives it. It reads and writes rows at a counter that it carries.
Exprs as_while(Call& c) {
  const size_t carries = c.attrs.integer("carries"), sliced = c.attrs.integer("sliced");
  const int64_t length = c.attrs.integer("length");
  Builder body;
  body.origin = c.builder.origin;
  OpenLoop loop(c.builder, body);
  const DType counted = length <= kMaxElements ? DType::Int32 : DType::Int64;
  const Expr turn = loop.carry(scalar(c.builder, 0, counted));
  const Expr row =
      c.attrs.flag("reverse") ? integer_scalar(body, length - 1, counted) - turn : turn;
  Exprs arguments;
  for (size_t i = 0; i < c.inputs.size(); ++i) {
    const Expr x = i < carries ? loop.carry(c[i]) : loop.capture(c[i]);
    arguments.push_back(i >= carries && i < carries + sliced ? take(x, row, 0) : x);
  }
  loop.next = body.inline_graph(*c.attrs.object<Graph>("body"), arguments);
  for (size_t i = carries; i < loop.next.size(); ++i) {
    const Expr rows = loop.carry(full(c.builder, c.outputs[i], 0));
    const Expr update = expand_dims(loop.next[i], 0);
    loop.next[i] = scatter(rows, broadcast_to(row, update.shape()), update, 0, "set");
  }
  loop.next.insert(loop.next.begin(), turn + 1);
  loop.predicate = {scalar(c.builder, 1, DType::Bool),
                    loop.next[0] < integer_scalar(body, length, counted)};
  const Exprs outputs = loop.close();
  return {outputs.begin() + 1, outputs.end()};
}

}  // namespace

Ops control_loop_ops() {
  return {{.name = "loop(body, carries, sliced, length, reverse, status)",
           .rule = loop_rule,
           .traits = kOpaque | kKeepsPrecision,
           .decompose = as_while,
           .gradient = reverse_loop}};
}

}  // namespace mg
