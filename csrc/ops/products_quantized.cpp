// Products with matrices of 4 or 8 bits.
#include "ops/products_quantized.h"

#include <algorithm>

#include "graph/expr.h"
#include "graph/rounding.h"
#include "graph/rule.h"

namespace mg {
namespace {

constexpr int64_t kLargestExtent = INT32_MAX;
// float32 holds a sum of so many products of bytes exactly.
constexpr int64_t kExactDepth = 512;

void set_product_shape(Rule& r, int64_t rows, int64_t columns) {
  Shape shape = r.shape();
  r.require(!shape.empty(), "operands need at least one axis");
  r.same_extent(shape.back(), rows, "the columns of the first operand and the rows of the second");
  shape.back() = columns;
  r.set_shape(shape);
}

void quantized_matmul_rule(Rule& r) {
  r.expect_inputs(3, 4);
  r.expect_dtype(0, kFloats);
  r.output(r.dtype());
  if (r.dtype(1) != DType::Int8 && r.dtype(1) != DType::UInt8) {
    r.refuse(ErrorKind::Type, "the levels must be int8 or uint8");
  }
  r.expect_dtype(2, kSingle);
  if (r.input_count() > 3 && r.dtype(3) != r.dtype(1)) {
    r.refuse(ErrorKind::Type, "the zero points must have the type of the levels");
  }
  const int64_t bits = r.attrs.integer("bits"), group_size = r.attrs.integer("group_size");
  const int64_t rows = r.attrs.integer("rows"), columns = r.attrs.integer("columns");
  r.require(bits == 4 || bits == 8, "bits must be 4 or 8");
  r.require(group_size > 0 && group_size <= kLargestExtent && group_size % 8 == 0,
            "group_size must be a positive multiple of 8");
  r.require(rows >= 0 && rows <= kLargestExtent && columns >= 0 && columns <= kLargestExtent,
            "the matrix cannot have ", rows, " rows and ", columns, " columns");
  const int64_t groups = divide_up(rows, group_size), per_word = kWordBits / bits;
  const int64_t lines[] = {groups * group_size / per_word, groups, divide_up(groups, per_word)};
  for (size_t input = 1; input < r.input_count(); ++input) {
    const Shape given = r.shape_of_rank(input, 4);
    const Shape needed = {divide_up(columns, kQuantizedPanel), lines[input - 1], kQuantizedPanel,
                          input == 2 ? 1 : kWordBytes};
    for (size_t axis = 0; axis < 4; ++axis) {
      r.same_extent(given[axis], needed[axis], "the extents of the packed matrix and its parts");
    }
  }
  set_product_shape(r, rows, columns);
}

// Leaves a matrix on the left, which spans whole groups.
Exprs simplify_quantized_matmul(Call& c) {
  if (c[0].size() == 0) return {full(c.builder, c.outputs[0], 0)};
  const int64_t rows = c[0].extent(-1), padded = round_up(rows, c.attrs.integer("group_size"));
  if (c[0].rank() == 2 && padded == rows) return {};
  Exprs inputs = c.inputs;
  inputs[0] = reshape(c[0], {-1, rows});
  if (padded > rows) inputs[0] = pad(inputs[0], {0, 0}, {0, padded - rows});
  Attrs attrs = c.attrs;
  attrs.set({"rows", padded});
  return {reshape(apply("quantized_matmul", inputs, attrs), c.shape())};
}

// (panels, lines, 16, 1) as (lines, columns).
Expr without_panels(Expr x, int64_t columns) {
  return slice(reshape(transpose(x, {1, 0, 2, 3}), {x.extent(1), -1}), 1, 0, columns);
}

// Each four bytes along `axis` as an int32, whose fields of `bits` bits are unsigned.
Expr words_of(Expr bytes, int64_t axis, int64_t bits) {
  Expr words;
  for (int i = 0; i < kWordBytes; ++i) {
    const Expr byte = cast(slice(bytes, axis, i, 1), DType::Int32) & 255;
    words = i == 0 ? byte : words | binary("left_shift", byte, 8 * i);
  }
  if (!is_signed(bytes.dtype())) return words;
  return words ^ integer_scalar(bytes.builder(), int32_t(sign_bits(bits)), DType::Int32);
}

// The fields of each word, along a new axis before the last. They outnumber the words, so they are
// never folded, and a constant matrix stays packed.
Expr fields(Expr words, int64_t bits) {
  std::vector<double> shifts;
  for (int64_t shift = 0; shift < kWordBits; shift += bits) shifts.push_back(shift);
  const Expr by = table(words.builder(), {kWordBits / bits, 1}, shifts, DType::Int32);
  return apply("right_shift", expand_dims(words, -2), by) & double((1 << bits) - 1);
}

Exprs decompose_quantized_matmul(Call& c) {
  const Expr x = c[0];
  const int64_t bits = c.attrs.integer("bits"), columns = c.shape()[1], groups = c[2].extent(1);
  const Shape per_group = {groups, 1, 1, columns};
  const auto words = [&](Expr bytes) { return without_panels(words_of(bytes, 3, bits), columns); };
  const Expr levels = fields(reshape(words(c[1]), {groups, -1, columns}), bits);
  const Expr scales = reshape(without_panels(c[2], columns), per_group);
  Expr zeros = scalar_like(levels, 1 << (bits - 1));
  if (c.inputs.size() > 3) {
    const Expr all = reshape(fields(words(c[3]), bits), {-1, columns});
    zeros = reshape(slice(all, 0, 0, groups), per_group);
  }
  const Expr weights = cast(cast(levels - zeros, DType::Float32) * scales, x.dtype());
  if (x.extent(0) > 1) return {matmul(x, reshape(weights, {-1, columns}))};
  // A backend can fuse this into one loop, which never stores the weights.
  const Expr terms = weights * reshape(x, {groups, -1, kWordBits / bits, 1});
  return {reshape(sum(terms, {0, 1, 2}), c.shape())};
}

void byte_matmul_rule(Rule& r) {
  r.expect_inputs(2);
  if (r.dtype(0) != DType::UInt8 || r.dtype(1) != DType::Int8) {
    r.refuse(ErrorKind::Type, "the operands must be uint8 and int8");
  }
  r.output(DType::Int32);
  const Shape matrix = r.shape_of_rank(1, 2);
  set_product_shape(r, matrix[0], matrix[1]);
}

Exprs simplify_byte_matmul(Call& c) {
  if (c[0].size() == 0) return {full(c.builder, c.outputs[0], 0)};
  if (c[0].rank() == 2) return {};
  return {reshape(apply("byte_matmul", reshape(c[0], {-1, c[0].extent(-1)}), c[1]), c.shape())};
}

// Few devices have a product of integers, but all have one of floats.
Exprs decompose_byte_matmul(Call& c) {
  const int64_t depth = c[1].extent(0), columns = c[1].extent(1);
  Expr b = c[1];
  if (b.constant() && depth % kWordBytes == 0) {  // a plain cast would be folded
    const Expr words =
        reshape(words_of(reshape(b, {-1, kWordBytes, columns}), 1, 8), {-1, columns});
    b = reshape(fields(words, 8) - 128, b.shape());
  }
  Expr total;
  for (int64_t start = 0; start < depth; start += kExactDepth) {
    const int64_t count = std::min(kExactDepth, depth - start);
    const Expr part = cast(matmul(cast(slice(c[0], 1, start, count), DType::Float32),
                                  cast(slice(b, 0, start, count), DType::Float32)),
                           DType::Int32);
    total = total ? total + part : part;
  }
  return {total};
}

}  // namespace

Ops products_quantized_ops() {
  return {
      // quantized_matmul(x, levels, scales[, zero_points]): x times a matrix of `rows` and
      // `columns`.
      {"quantized_matmul(bits, group_size, rows, columns)", quantized_matmul_rule, 0,
       simplify_quantized_matmul, decompose_quantized_matmul},
      // byte_matmul(a, b): uint8 times a matrix of int8, in int32, which wraps.
      {"byte_matmul", byte_matmul_rule, 0, simplify_byte_matmul, decompose_byte_matmul},
  };
}

}  // namespace mg
