// Branches, loops and checks. docs/primitives.md gives the forms of `cond` and `while`.
#include "ops/control.h"

#include <algorithm>

#include "graph/expr.h"
#include "graph/gradient.h"
#include "graph/region.h"
#include "ops/elementwise.h"

namespace mg {
namespace {

void expect_predicate(const Rule& r, const TensorType& type) {
  if (type.is_compatible({DType::Bool})) return;
  r.refuse(type.dtype == DType::Bool ? ErrorKind::Value : ErrorKind::Type,
           text("the predicate must be a bool scalar, not ", type));
}

RegionPtr checked_region(const Rule& r, std::string_view attr) {
  RegionPtr region = r.attrs.object<Graph>(attr);
  r.expect_inputs(region->parameters.size() + 1);
  expect_predicate(r, r.type(0));
  for (size_t i = 0; i < region->parameters.size(); ++i) {
    r.require(region->type(region->parameters[i]).is_compatible(r.type(i + 1)), "input ", i + 1,
              " does not suit the region '", attr, "'");
  }
  return region;
}

// Adds an output of the type that both stand for.
void add_common_output(Rule& r, size_t index, const TensorType& a, const TensorType& b,
                       std::string_view rule) {
  if (!a.is_compatible(b)) {
    r.refuse(a.dtype == b.dtype ? ErrorKind::Value : ErrorKind::Type,
             text(rule, ", but value ", index, " is ", a, " and ", b));
  }
  r.output(a.dtype);
  if (!a.ranked && !b.ranked) return;
  Shape shape = a.ranked ? a.shape : b.shape;
  for (size_t axis = 0; axis < b.rank(); ++axis) shape[axis] = std::max(shape[axis], b.shape[axis]);
  r.set_shape(shape, index);
}

void cond_rule(Rule& r) {
  const RegionPtr yes = checked_region(r, "then"), no = checked_region(r, "else");
  r.require(!yes->results.empty() && yes->results.size() == no->results.size(),
            "both branches must return the same number of tensors, and at least one");
  for (size_t i = 0; i < yes->results.size(); ++i) {
    add_common_output(r, i, yes->type(yes->results[i]), no->type(no->results[i]),
                      "both branches must return the same shapes and types");
  }
}

Exprs operands_of(const Exprs& inputs) { return Exprs(inputs.begin() + 1, inputs.end()); }

Exprs simplify_cond(Call& c) {
  double predicate;
  if (!is_uniform(c[0], predicate)) return {};
  return c.builder.inline_graph(*c.attrs.object<Graph>(predicate != 0 ? "then" : "else"),
                                operands_of(c.inputs));
}

// (operands..., output gradients...) -> the gradients of the operands that need one.
RegionPtr branch_gradient(const Vjp& s, const Graph& branch) {
  Builder builder;
  builder.origin = s.builder.origin;
  Exprs operands, watched, grads;
  for (size_t i = 1; i < s.inputs.size(); ++i) {
    const Expr parameter = builder.parameter(s[i].type());
    operands.push_back(s.needs[i] ? watch(parameter) : parameter);
    if (s.needs[i]) watched.push_back(operands.back());
  }
  for (const Expr& grad : s.grads) grads.push_back(builder.parameter(grad.type()));
  const Exprs results = backpropagate(builder.inline_graph(branch, operands), grads, watched);
  return std::make_shared<Graph>(builder.finish(results));
}

Exprs cond_gradient(Vjp& s) {
  Exprs inputs = s.inputs;
  inputs.insert(inputs.end(), s.grads.begin(), s.grads.end());
  const Exprs found = s.builder.add("cond", inputs,
                                    {{"then", branch_gradient(s, *s.attrs.object<Graph>("then"))},
                                     {"else", branch_gradient(s, *s.attrs.object<Graph>("else"))}});
  Exprs grads(s.inputs.size());
  for (size_t i = 1, next = 0; i < grads.size(); ++i) {
    if (s.needs[i]) grads[i] = found[next++];
  }
  return grads;
}

// `trips`, if present, is how often the body runs. Specialisation then makes it a `loop`.
void while_rule(Rule& r) {
  const RegionPtr body = checked_region(r, "body");
  if (r.attrs.has("trips")) r.attrs.integer("trips");
  r.require(body->results.size() >= 2 && body->results.size() <= r.input_count(),
            "the body must return a predicate and at least one carry");
  expect_predicate(r, body->type(body->results[0]));
  for (size_t i = 1; i < body->results.size(); ++i) {
    add_carried_output(r, i - 1, r.type(i), body->type(body->results[i]));
  }
}

void check_rule(Rule& r) {
  r.expect_inputs(2);
  r.expect_dtype(1, kBool);
  r.attrs.text("message");
  const int64_t kind = r.attrs.integer("kind");
  r.require(kind >= 0 && kind <= static_cast<int>(ErrorKind::LinAlg), "unknown error kind");
  first_input_rule(r);
}

Exprs drop_passing_check(Call& c) {
  const Expr bad = c[1].is("broadcast_to") ? c[1].input(0) : c[1];
  if (!bad.is("constant")) return {};
  const Bytes flags = bad.constant()->bytes();
  const bool passes = std::all_of(flags.get(), flags.get() + bad.size(),
                                  [](std::byte flag) { return flag == std::byte{0}; });
  return passes ? Exprs{c[0]} : Exprs{};
}

}  // namespace

void add_carried_output(Rule& r, size_t index, const TensorType& initial, const TensorType& next) {
  add_common_output(r, index, initial, next,
                    "the body must keep the shapes and types of what it carries");
}

Ops control_ops() {
  return {
      {"cond(then, else)", cond_rule, kOpaque, simplify_cond, nullptr, cond_gradient},
      {"while(body, trips)", while_rule, kOpaque | kKeepsPrecision},
      // check(value, bad; kind, message): the value; the run fails if any of `bad` is true.
      {.name = "check(kind, message)",
       .rule = check_rule,
       .traits = kOpaque | kKeepsPrecision,
       .simplify = drop_passing_check,
       .gradient = unchanged_gradient},
  };
}

}  // namespace mg
