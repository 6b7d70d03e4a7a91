// Matrix products, dense and sparse, and stencils.
#include <algorithm>

#include "metal/ops/gather.h"
#include "metal/ops/sorting.h"
#include "metal/ops/window.h"
#include "metal/translator.h"

namespace mg::metal {
namespace {

Tensor swap_last_axes(const Tensor& x) {
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  std::swap(axes[x.rank() - 1], axes[x.rank() - 2]);
  return transpose(x, axes);
}

// As one stack of matrices, spread over the batch axes of `result` unless it is a single one.
Tensor stacked(const Tensor& x, Shape result) {
  const int64_t rows = x.shape[x.rank() - 2], columns = x.shape.back();
  result[x.rank() - 2] = rows;
  result.back() = columns;
  const Tensor all = x.size() == rows * columns ? x : broadcast(x, result);
  return reshape(all, {all.size() / (rows * columns), rows, columns});
}

// Long products have been silently wrong: from an inner extent of 32767 with at least 16 rows and
// columns (B119), and before macOS 14.4 past 32768 columns (B120).
Tensor product_in_halves(const Tensor& a, const Tensor& b, MacOS macos) {
  constexpr int64_t kFewestLines = 16, kMostColumns = 32768;
  const int64_t last = a.rank() - 1, inner = a.shape[last], columns = b.shape[last];
  const auto half = [](const Tensor& x, int64_t axis, bool is_second) {
    const int64_t first = x.shape[axis] / 2;
    return is_second ? slice(x, axis, first, x.shape[axis] - first) : slice(x, axis, 0, first);
  };
  if (a.shape[last - 1] < kFewestLines || columns < kFewestLines) return product(a, b);
  if (inner > kLongestProductSide) {
    const auto term = [&](bool is_second) {
      return widened(
          product_in_halves(half(a, last, is_second), half(b, last - 1, is_second), macos));
    };
    return term(false) + term(true);
  }
  if (columns <= kMostColumns || macos >= MacOS::From15) return product(a, b);
  return concatenate({product_in_halves(a, half(b, last, false), macos),
                      product_in_halves(a, half(b, last, true), macos)},
                     last);
}

// Whether MPSGraph could take this product for the end of an attention that it gets wrong (B68) or
// that leaks (B124).
bool ends_faulty_attention(const Site& site) {
  const Node* weights = &site.producer(0);
  while (weights->is("reshape") || weights->is("cast") || weights->is("broadcast_to")) {
    weights = &site.source.producer(weights->inputs[0]);
  }
  if (weights->is("softmax") && may_leak_when_fused(site.dtype(), site.target.macos)) return true;
  const Shape& shape = site[0].shape;
  return (weights->is("softmax") || weights->is("divide")) &&
         (is_faulty_attention_length(shape.back()) ||
          is_faulty_attention_length(shape[shape.size() - 2]));
}

// Whether the left operand is flattened from a shape that MPSGraph may then mistake (B125).
bool has_faulty_flattening(const Site& site, bool is_folded) {
  const auto has_many_ones = [](const Shape& shape) {
    return shape.size() >= 4 && std::count(shape.begin(), shape.end(), 1) >= 2;
  };
  const Node& left = site.producer(0);
  return (is_folded && has_many_ones(site[0].shape)) ||
         (left.is("reshape") && has_many_ones(site.source.type(left.inputs[0]).shape));
}

// The coordinates as compressed rows, the one sparse form whose axes Apple's documentation names.
// Nor does it say what repeats do, so they are summed first; the entries that this frees go to one
// more row, at the end.
Tensors compressed_rows(const Site& site, int64_t rows, int64_t columns) {
  const int64_t count = site[0].size();
  const auto line = [&](const Tensor& x) { return reshape(x, {1, count, 1}); };
  const auto filled = [](const Tensor& like, int64_t value, int64_t length) {
    return broadcast(number(like, value), {1, length, 1});
  };
  const Tensor given = line(cast(site[1], DType::Int32) * columns + cast(site[2], DType::Int32));
  const Tensor order = stable_order(given), sorted = gather_along(given, order, 1);
  const Tensor previous = maximum(coordinates(site.graph, sorted.shape, 1) - 1, 0);
  const Tensor slots = running_sum(widened(not_equal(sorted, gather_along(sorted, previous, 1))));
  const Tensor values =
      scatter_middle(filled(site[0], 0, count), slots, gather_along(line(site[0]), order, 1),
                     MPSGraphScatterModeAdd);
  const Tensor cells =
      scatter_middle(filled(sorted, rows * columns, count), slots, sorted, MPSGraphScatterModeSet);
  const Tensor row = cells / columns;
  const Tensor lengths = scatter_middle(filled(row, 0, rows + 2), row + 1, filled(row, 1, count),
                                        MPSGraphScatterModeAdd);
  return {reshape(values, {count}), reshape(cells - row * columns, {count}),
          reshape(running_sum(lengths), {rows + 2})};
}

}  // namespace

Outputs translate_matmul(const Site& site) {
  const bool is_folded = site[0].rank() > 4;  // a higher rank has aborted (B134)
  const Tensor a = is_folded ? stacked(site[0], site.shape()) : site[0];
  const Tensor b = is_folded ? stacked(site[1], site.shape()) : site[1];
  const bool is_misread = ends_faulty_attention(site) || has_faulty_flattening(site, is_folded);
  if (!is_misread) return product_in_halves(a, b, site.target.macos);
  // MPSGraph does not recognise those patterns in the transposed product.
  return swap_last_axes(product_in_halves(swap_last_axes(b), swap_last_axes(a), site.target.macos));
}

Outputs translate_sparse_matmul(const Site& site) {
  const int64_t rows = site.shape()[0], columns = site[3].shape[0];
  const Shape shape = {rows + 1, columns};
  MPSGraphTensor* sparse =
      [site.graph sparseTensorWithType:MPSGraphSparseStorageCSR
                               tensors:raw_tensors(compressed_rows(site, rows, columns))
                                 shape:mps_shape(shape)
                              dataType:MPSDataTypeFloat32
                                  name:nil];
  return slice(product(site[0].with(sparse, shape), site[3]), 0, 0, rows);
}

Outputs translate_stencil(const Site& site) {
  const Window window(site.attrs);
  const auto four_axes = [](Shape shape) {
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return shape;
  };
  MPSGraphStencilOpDescriptor* descriptor =
      [MPSGraphStencilOpDescriptor descriptorWithExplicitPadding:window.padding_pairs(4)];
  descriptor.paddingStyle = MPSGraphPaddingStyleExplicit;
  descriptor.boundaryMode = MPSGraphPaddingModeZero;
  descriptor.reductionMode = MPSGraphReductionModeSum;
  const Tensor x = reshape(site[0], four_axes(site[0].shape));
  const Tensor weights = reshape(site[1], four_axes(site[1].shape));
  return x.with([site.graph stencilWithSourceTensor:x.raw
                                      weightsTensor:weights.raw
                                         descriptor:descriptor
                                               name:nil],
                four_axes(site.shape()));
}

}  // namespace mg::metal
