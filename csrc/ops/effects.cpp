// Ops that pass a value on and mean something more: assignments, checks and gradient markers.
#include <algorithm>

#include "graph/gradient.h"
#include "ops/elementwise.h"

namespace mg {
namespace {

void first_input_rule(Rule& r) {
  r.output(r.dtype());
  r.set_shape(r.shape());
}

Exprs first_input(Call& c) { return {c[0]}; }

void assign_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kAnyDType));
  r.attrs.flag("unconditional");
  r.require(r.type(0).is_compatible(r.type(1)), "the value must have the variable's shape");
  r.set_shape(r.shape());
}

void check_rule(Rule& r) {
  r.expect_inputs(2);
  r.expect_dtype(1, kBool);
  r.attrs.text("message");
  const int64_t kind = r.attrs.integer("kind");
  r.require(kind >= 0 && kind <= static_cast<int>(ErrorKind::FloatingPoint), "unknown error kind");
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

void gradients_rule(Rule& r) {
  r.expect_inputs(2, SIZE_MAX);
  if (!is_float(r.dtype())) r.refuse(ErrorKind::Type, "the loss must be of float type");
  for (size_t i = 1; i < r.input_count(); ++i) {
    if (!is_inexact(r.dtype(i))) {
      r.refuse(ErrorKind::Type, "only float and complex tensors have gradients");
    }
    r.output(r.dtype(i));
    if (r.type(i).ranked) r.set_shape(r.shape(i), i - 1);
  }
}

Exprs expand_gradients(Call& c) {
  return backpropagate({c[0]}, {full_like(c[0], 1)}, Exprs(c.inputs.begin() + 1, c.inputs.end()));
}

constexpr unsigned kMarker = kOpaque | kKeepsPrecision;

}  // namespace

Ops effects_ops() {
  return {
      // assign(variable, value): the value. extract() makes it the variable's next one.
      {.name = "assign", .rule = assign_rule, .simplify = [](Call& c) { return Exprs{c[1]}; }},
      // after(value, assigns...): the value, which cannot run without those assignments.
      {.name = "after", .rule = first_input_rule, .simplify = first_input},
      // check(value, bad; kind, message): the value; the run fails if any of `bad` is true.
      {.name = "check",
       .rule = check_rule,
       .traits = kMarker,
       .simplify = drop_passing_check,
       .gradient = unchanged_gradient},
      {.name = "watch",
       .rule = first_input_rule,
       .traits = kMarker,
       .decompose = first_input,
       .gradient = unchanged_gradient},
      {.name = "stop_gradient",
       .rule = first_input_rule,
       .traits = kMarker,
       .decompose = first_input,
       .gradient = zero_gradient},
      // gradients(loss, sources...): those of the sum of the loss's elements.
      {.name = "gradients", .rule = gradients_rule, .simplify = expand_gradients},
  };
}

}  // namespace mg
