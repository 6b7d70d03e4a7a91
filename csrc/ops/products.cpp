// The matrix product, with NumPy's rules for vectors and batches.
#include <algorithm>

#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

// A product made of elementwise ops holds about this many terms at a time.
constexpr int64_t kTermsPerChunk = 1 << 24;

Shape batch_of(const Shape& shape) {
  return Shape(shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2));
}

void matmul_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kAnyDType));
  const Shape &a = r.shape(0), &b = r.shape(1);
  r.require(!a.empty() && !b.empty(), "operands need at least one axis");
  r.same_extent(a.back(), b[b.size() - std::min<size_t>(b.size(), 2)],
                "the columns of the first operand and the rows of the second");
  Shape shape = r.broadcast(batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  r.set_shape(shape);
}

Expr with_rank(Expr x, int64_t rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, shape);
}

Exprs simplify_matmul(Call& c) {
  Expr a = c[0], b = c[1];
  if (a.size() == 0 || b.size() == 0) return {full(c.builder, c.outputs[0], 0)};
  if (b.rank() == 1) b = expand_dims(b, 1);
  // One matrix on the right makes the whole batch one product.
  if (b.rank() == 2) a = reshape(a, {a.size() / a.extent(-1), a.extent(-1)});
  const int64_t rank = std::max(a.rank(), b.rank());
  a = with_rank(a, rank);
  b = with_rank(b, rank);
  if (a.same_as(c[0]) && b.same_as(c[1])) return {};
  return {reshape(matmul(a, b), c.shape())};
}

Exprs decompose_matmul(Call& c) {
  const Expr a = c[0], b = c[1];
  if (c.dtype() == DType::Bool) {
    return {matmul(cast(a, DType::Float32), cast(b, DType::Float32)) > 0};
  }
  if (is_complex(c.dtype())) {
    const Expr ar = apply("real", a), ai = apply("imag", a);
    const Expr br = apply("real", b), bi = apply("imag", b);
    return {apply("complex", matmul(ar, br) - matmul(ai, bi), matmul(ar, bi) + matmul(ai, br))};
  }
  const int64_t depth = a.extent(-1),
                chunk = std::max<int64_t>(kTermsPerChunk / c.outputs[0].size(), 1);
  Expr total;
  for (int64_t start = 0; start < depth; start += chunk) {
    const int64_t count = std::min(chunk, depth - start);
    const Expr terms =
        expand_dims(slice(a, -1, start, count), -1) * expand_dims(slice(b, -2, start, count), -3);
    const Expr part = reshape(sum(terms, {-2}), c.shape());
    total = total ? total + part : part;
  }
  return {total};
}

Exprs matmul_gradient(Vjp& s) {
  return {s.needs[0] ? matmul(s.grad(), adjoint(s[1])) : Expr{},
          s.needs[1] ? matmul(adjoint(s[0]), s.grad()) : Expr{}};
}

}  // namespace

Ops products_ops() {
  return {{"matmul", matmul_rule, 0, simplify_matmul, decompose_matmul, matmul_gradient}};
}

}  // namespace mg
