// Recognises a sort of which only a few places are read, as for a median.
#include "graph/expr.h"
#include "passes/patterns.h"

namespace mg {
namespace {

constexpr int64_t kMostPlaces = 64;

Expr as_order_statistics(const Match& m) {
  if (!m[0].is("sort") || m[0].value().index != 0 || m.is_shared(m[0])) return {};
  const int64_t axis = m.node.attrs.integer("axis");
  if (axis != m[0].node().attrs.integer("axis") || m[1].size() > kMostPlaces) return {};
  const Expr places = cast(reshape(m[1], {-1}), DType::Int64);
  return reshape(apply("order_statistics", {m[0].input(0), places}, {{"axis", axis}}),
                 m.node.outputs[0].shape);
}

}  // namespace

Patterns sorting_patterns() { return {{"take", as_order_statistics}}; }

}  // namespace mg
