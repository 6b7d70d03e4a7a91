// Assignments to variables, and their order.
#include "ops/elementwise.h"

namespace mg {
namespace {

void assign_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kAnyDType));
  r.attrs.flag("unconditional");
  r.require(r.type(0).is_compatible(r.type(1)), "the value must have the variable's shape");
  r.set_shape(r.shape());
}

}  // namespace

Ops variables_ops() {
  return {
      // assign(variable, value): the value. extract() makes it the variable's next one.
      {.name = "assign(unconditional)",
       .rule = assign_rule,
       .simplify = [](Call& c) { return Exprs{c[1]}; }},
      // after(value, assigns...): the value, which cannot run without those assignments.
      {.name = "after", .rule = first_input_rule, .simplify = first_input},
  };
}

}  // namespace mg
