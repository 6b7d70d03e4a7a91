// The matrix product, with NumPy's rules for vectors and batches.
#include <algorithm>
#include <utility>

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

// A product broadcasts its batch by itself, and its gradient then knows that a matrix is shared.
Expr without_repeats(Expr x) {
  if (!x.is("broadcast_to") || x.rank() < 3) return x;
  const Expr given = with_rank(x.input(0), x.rank());
  return given.extent(-1) == x.extent(-1) && given.extent(-2) == x.extent(-2) ? given : x;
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
  if (a.same_as(c[0]) && b.same_as(c[1])) {
    a = without_repeats(a);
    b = without_repeats(b);
    if (a.same_as(c[0]) && b.same_as(c[1])) return {};
    return {broadcast_to(matmul(a, b), c.shape())};
  }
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

Expr flipped(Expr x) { return move_axis(x, -1, -2); }

// The rows of x that differ along the `shared` axes of its batch, as the rows of one matrix.
Expr stacked_rows(Expr x, const Ints& shared) {
  Ints order = all_axes(x.rank());
  std::erase_if(order,
                [&](int64_t axis) { return std::count(shared.begin(), shared.end(), axis); });
  order.insert(order.end() - 2, shared.begin(), shared.end());
  Shape shape = x.shape();
  for (int64_t axis : shared) shape[x.rank() - 2] *= std::exchange(shape[axis], 1);
  return reshape(transpose(x, order), shape);
}

// The gradient of `operand`, which is a.mT @ b summed over the axes that it was broadcast along.
Expr operand_gradient(Expr operand, Expr a, Expr b) {
  // It is made in the order in which the operand lies.
  const int64_t last = operand.rank() - 1;
  if (operand.is("transpose") && operand.node().attrs.ints("axes")[last - 1] == last) {
    return flipped(operand_gradient(flipped(operand), b, a));
  }
  Ints shared;
  for (int64_t axis = 0; axis < last - 1; ++axis) {
    if (operand.extent(axis) == 1 && a.extent(axis) > 1) shared.push_back(axis);
  }
  // One deep product does the sum, unless rearranging its operands costs more than its terms.
  if (!shared.empty() &&
      2 * a.extent(-1) * b.extent(-1) > a.extent(-2) * (a.extent(-1) + b.extent(-1))) {
    a = stacked_rows(a, shared);
    b = stacked_rows(b, shared);
  }
  return matmul(flipped(a), b);
}

Exprs matmul_gradient(Vjp& s) {
  return {s.needs[0] ? operand_gradient(s[0], flipped(s.grad()), adjoint(s[1])) : Expr{},
          s.needs[1] ? operand_gradient(s[1], conj(s[0]), s.grad()) : Expr{}};
}

}  // namespace

Ops products_ops() {
  return {{"matmul", matmul_rule, 0, simplify_matmul, decompose_matmul, matmul_gradient}};
}

}  // namespace mg
