// Recognises copies that could be views, which loops and kernels read where they lie.
#include "graph/expr.h"
#include "passes/patterns.h"

namespace mg {
namespace {

// As exporters part the queries, keys and values of one product.
Expr as_slice(const Match& m) {
  const int64_t axis = m.node.attrs.integer("axis");
  double index;
  if (m[1].size() != 1 || !is_uniform(m[1], index) || index < 0 || index >= m[0].extent(axis)) {
    return {};
  }
  return reshape(slice(m[0], axis, int64_t(index), 1), m.node.outputs[0].shape);
}

// If x is the first (0) or the second (1) half of each row of something: that.
Expr halved(Expr x, int64_t which) {
  if (!x.is("slice")) return {};
  const Expr whole = x.input(0);
  const Attrs& attrs = x.node().attrs;
  const bool is_half = 2 * x.size() == whole.size() && 2 * x.extent(-1) == whole.extent(-1) &&
                       attrs.ints("starts").back() == which * x.extent(-1) &&
                       attrs.ints("steps") == Ints(x.rank(), 1);
  return is_half ? whole : Expr{};
}

// A rotary embedding joins each row's second half, negated, to its first. As a view that spares a
// kernel, which counts for a few tokens. For many, the CPU is slower to read it than to copy it.
Expr as_swapped_halves(const Match& m) {
  constexpr int64_t kLargestView = 1 << 14;
  if (m.node.outputs[0].size() > kLargestView) return {};
  if (m.inputs.size() != 2 || !m[0].is("negative") || !is_float(m[0].dtype())) return {};
  const Expr x = halved(m[0].input(0), 1), other = halved(m[1], 0);
  if (!x || !other || !x.same_as(other) || m.node.attrs.integer("axis") != x.rank() - 1) return {};
  const Expr halves = reshape(x, {-1, 2, x.extent(-1) / 2});
  const Expr signs = table(x.builder(), {2, 1}, {-1, 1}, x.dtype());
  return reshape(apply("flip", Exprs{halves}, {{"axes", Ints{1}}}) * signs, x.shape());
}

}  // namespace

Patterns views_patterns() { return {{"take", as_slice}, {"concatenate", as_swapped_halves}}; }

}  // namespace mg
