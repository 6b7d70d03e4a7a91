// Recognises softmax and its logarithm, written with x - max(x), exp and sum.
#include "graph/expr.h"
#include "passes/patterns.h"

namespace mg {
namespace {

bool applies(Expr result, std::string_view op, Expr x) {
  return result.is(op) && result.input(0).same_as(x);
}

// `op` of x, if `shifted` is x - max(x) and `total` is sum(exp(shifted)).
Expr along_one_axis(const Match& m, std::string_view op, Expr shifted, Expr total) {
  if (!total.is("sum") || m.is_shared(total) || !applies(total.input(0), "exp", shifted)) return {};
  if (!shifted.is("subtract")) return {};
  const Expr shift = shifted.input(1), peak = shift.is("stop_gradient") ? shift.input(0) : shift;
  if (!applies(peak, "max", shifted.input(0))) return {};
  const Ints& axes = total.node().attrs.ints("axes");
  if (axes.size() != 1 || axes != peak.node().attrs.ints("axes")) return {};
  return apply(op, Exprs{shifted.input(0)}, {{"axis", axes[0]}});
}

Expr as_softmax(const Match& m) {
  return m[0].is("exp") ? along_one_axis(m, "softmax", m[0].input(0), m[1]) : Expr{};
}

Expr as_log_softmax(const Match& m) {
  return m[1].is("log") ? along_one_axis(m, "log_softmax", m[0], m[1].input(0)) : Expr{};
}

}  // namespace

Patterns softmax_patterns() {
  return {{"divide", as_softmax, true}, {"subtract", as_log_softmax, true}};
}

}  // namespace mg
