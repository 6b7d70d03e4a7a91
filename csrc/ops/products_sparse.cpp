// Products with sparse matrices, and with the banded ones that stencils are.
#include "graph/rule.h"
#include "ops/gather.h"

namespace mg {
namespace {

// Up to this many weights, one fused sum of shifted copies beats a convolution.
constexpr int64_t kFewWeights = 27;

void sparse_matmul_rule(Rule& r) {
  r.expect_inputs(4);
  r.common_dtype(kIntegers, 1, 2);
  r.expect_dtype(0, kNumbers);
  if (r.dtype(3) != r.dtype()) r.refuse(ErrorKind::Type, "the matrices must have one type");
  r.output(r.dtype());
  int64_t count = kUnknown;
  for (size_t input : {0, 1, 2}) {
    count = r.same_extent(count, r.shape_of_rank(input, 1)[0], "the counts of values and indices");
  }
  r.set_shape({r.extent("rows"), r.shape_of_rank(3, 2)[1]});
}

// With a `mode` the coordinates are brought into range first; without, they are trusted.
Exprs simplify_sparse_matmul(Call& c) {
  if (!c.attrs.has("mode")) return {};
  auto in_range = [&](Expr indices, int64_t extent, int axis) {
    return apply("wrap_index", Exprs{indices},
                 {{"extent", extent}, {"mode", c.attrs.text("mode")}, {"axis", axis}});
  };
  const int64_t rows = c.shape()[0];
  return {apply("sparse_matmul",
                {c[0], in_range(c[1], rows, 0), in_range(c[2], c[3].extent(0), 1), c[3]},
                {{"rows", rows}})};
}

Exprs decompose_sparse_matmul(Call& c) {
  const Expr terms = expand_dims(c[0], 1) * take(c[3], c[2], 0);
  const Expr rows = broadcast_to(expand_dims(c[1], 1), terms.shape());
  return {scatter(full(c.builder, c.outputs[0], 0), rows, terms, 0, "add")};
}

void stencil_rule(Rule& r) {
  r.expect_inputs(2);
  r.output(r.common_dtype(kNumbers));
  const Shape before = r.extents("before"), after = r.extents("after");
  r.require(before.size() == after.size(), "'before' and 'after' must be equally long");
  Shape shape = r.shape_of_rank(0, before.size());
  const Shape weights = r.shape_of_rank(1, before.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    r.require(weights[axis] != 0, "the weights must not be empty");
    const int64_t padded = add_extents(shape[axis], add_extents(before[axis], after[axis]));
    const bool known = is_known(padded) && is_known(weights[axis]);
    r.require(!known || padded + 1 >= weights[axis], "the weights are longer than axis ", axis);
    shape[axis] = known ? padded - weights[axis] + 1 : kUnknown;
  }
  r.set_shape(shape);
}

// Sums in pairs, for accuracy. x is already padded.
Expr shifted_sum(Expr x, Expr weights) {
  if (weights.size() == 1) return x * weights;
  int64_t axis = 0;
  while (weights.extent(axis) == 1) ++axis;
  const int64_t n = weights.extent(axis), spare = x.extent(axis) - n;
  auto part = [&](int64_t start, int64_t count) {
    return shifted_sum(slice(x, axis, start, spare + count), slice(weights, axis, start, count));
  };
  return part(0, n / 2) + part(n / 2, n - n / 2);
}

// The last `count` entries, with `fill` for those that are missing.
Ints last(Ints values, size_t count, int64_t fill) {
  values.insert(values.begin(), count, fill);
  return {values.end() - count, values.end()};
}

Expr as_convolution(Call& c, size_t spatial) {
  Shape image = last(c[0].shape(), spatial, 1), kernel = last(c[1].shape(), spatial, 1);
  image.insert(image.begin(), {-1, 1});
  kernel.insert(kernel.begin(), {1, 1});
  const Expr x = reshape(c[0], image);
  const Ints ones(spatial, 1);
  return apply("conv", Exprs{x, reshape(c[1], kernel)},
               {{"stride", ones},
                {"dilation", ones},
                {"before", last(c.attrs.ints("before"), spatial, 0)},
                {"after", last(c.attrs.ints("after"), spatial, 0)},
                {"groups", 1}});
}

Exprs decompose_stencil(Call& c) {
  if (c[0].size() == 0) return {};
  const Ints &before = c.attrs.ints("before"), &after = c.attrs.ints("after");
  if (is_complex(c.dtype())) {
    auto part = [&](std::string_view of_x, std::string_view of_weights) {
      return apply("stencil", Exprs{apply(of_x, c[0]), apply(of_weights, c[1])}, c.attrs);
    };
    return {apply("complex", part("real", "real") - part("imag", "imag"),
                  part("real", "imag") + part("imag", "real"))};
  }
  int64_t batch = 0;
  while (batch < c[1].rank() && c[1].extent(batch) + before[batch] + after[batch] == 1) ++batch;
  const int64_t spatial = c[1].rank() - batch;
  if (c[1].size() <= kFewWeights || !is_float(c.dtype()) || spatial > 3) {
    return {shifted_sum(pad(c[0], before, after), c[1])};
  }
  return {reshape(as_convolution(c, spatial == 3 ? 3 : 2), c.shape())};
}

}  // namespace

Ops products_sparse_ops() {
  return {
      // sparse_matmul(values, rows, columns, dense; rows): coordinates in range, which may repeat.
      {"sparse_matmul(rows, mode)", sparse_matmul_rule, 0, simplify_sparse_matmul,
       decompose_sparse_matmul},
      // stencil(x, weights; before, after): correlation over every axis, of x padded with zeros.
      {"stencil(before, after)", stencil_rule, 0, nullptr, decompose_stencil},
  };
}

}  // namespace mg
