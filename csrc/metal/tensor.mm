#include "metal/tensor.h"

#include <algorithm>
#include <cmath>

namespace mg::metal {
namespace {

using Raw = MPSGraphTensor*;

Shape broadcast_shape(Shape a, Shape b) {
  if (a.size() < b.size()) a.swap(b);
  const size_t lead = a.size() - b.size();
  for (size_t i = 0; i < b.size(); ++i) a[lead + i] = std::max(a[lead + i], b[i]);
  return a;
}

// Bool operands are not safe in arithmetic (B18).
Tensor compare(Binary op, Term a, Term b) {
  const auto numeric = [](const Tensor& x) {
    return x.dtype == DType::Bool ? cast(x, DType::Int8) : x;
  };
  Tensor result = combine(op, numeric(a.beside(b)), numeric(b.beside(a)));
  result.dtype = DType::Bool;  // B49
  return result;
}

// Applies `other` unless the operands' type passes `test`.
Tensor combine_by_type(bool (*test)(DType), Binary op, Binary other, Term a, Term b) {
  const Tensor first = a.beside(b);
  return combine(test(first.dtype) ? op : other, first, b);
}

bool is_bool(DType dtype) { return dtype == DType::Bool; }

// A translation's own steps, a widened copy for one, can pass limits that its node is within (B11).
void check_step(const TensorType& type) { check_limits("on Metal, a step towards a result", type); }

Tensor convert(const Tensor& x, DType dtype) {
  if (x.dtype == dtype) return x;
  check_step({dtype, x.shape});
  return x.with([x.graph castTensor:x.raw toType:mps_type(dtype) name:nil], x.shape, dtype);
}

Tensor flip_top_bit(const Tensor& x) { return x ^ integer(x, INT64_MIN); }

}  // namespace

Tensor::Tensor() = default;
Tensor::Tensor(const Tensor&) = default;
Tensor& Tensor::operator=(const Tensor&) = default;
Tensor::~Tensor() = default;

Tensor::Tensor(MPSGraph* graph, MPSGraphTensor* raw, Shape shape, DType dtype)
    : graph(graph), raw(raw), shape(std::move(shape)), dtype(dtype) {
  if (!raw) fail(ErrorKind::Device, "MPSGraph refused to build an op");
  check_step({dtype, this->shape});
}

Tensor Tensor::with(MPSGraphTensor* other) const { return {graph, other, shape, dtype}; }

Tensor Tensor::with(MPSGraphTensor* other, const Shape& other_shape) const {
  return {graph, other, other_shape, dtype};
}

Tensor Tensor::with(MPSGraphTensor* other, const Shape& other_shape, DType other_dtype) const {
  return {graph, other, other_shape, other_dtype};
}

NSArray<MPSGraphTensor*>* raw_tensors(const Tensors& tensors) {
  NSMutableArray<MPSGraphTensor*>* array = [NSMutableArray arrayWithCapacity:tensors.size()];
  for (const Tensor& tensor : tensors) [array addObject:tensor.raw];
  return array;
}

// From bytes, since a scalar constant passes through a double (B41). A bool goes as int8 (B18).
Tensor literal(MPSGraph* graph, const TensorType& type, const void* bytes) {
  const DType stored = is_bool(type.dtype) ? DType::Int8 : type.dtype;
  Raw raw = [graph constantWithData:[NSData dataWithBytes:bytes length:type.nbytes()]
                              shape:mps_shape(type.shape)
                           dataType:mps_type(stored)];
  return convert({graph, raw, type.shape, stored}, type.dtype);
}

Tensor number(const Tensor& like, double value) {
  const uint64_t bits = element_bits(value, like.dtype);
  return literal(like.graph, {like.dtype}, &bits);
}

Tensor integer(const Tensor& like, int64_t value) {
  const uint64_t bits = integer_bits(value, like.dtype);
  return literal(like.graph, {like.dtype}, &bits);
}

Tensor coordinates(MPSGraph* graph, const Shape& shape, int64_t axis) {
  const Shape line = {shape[axis]};
  Raw raw = [graph coordinateAlongAxis:0 withShape:mps_shape(line) name:nil];
  Shape placed(shape.size(), 1);
  placed[axis] = shape[axis];
  return broadcast(reshape({graph, raw, line, DType::Int32}, placed), shape);
}

Tensor Term::beside(const Term& other) const {
  return tensor_ ? *tensor_ : number(*other.tensor_, number_);
}

Tensor combine(Binary op, Term a, Term b) {
  const Tensor x = a.beside(b), y = b.beside(a);
  return x.with(op(x.graph, x.raw, y.raw), broadcast_shape(x.shape, y.shape));
}

// clang-format off
Tensor operator+(Term a, Term b) {
  return combine([](MPSGraph* g, Raw x, Raw y) {
    return [g additionWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor operator-(Term a, Term b) {
  return combine([](MPSGraph* g, Raw x, Raw y) {
    return [g subtractionWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

// Of 64-bit integers, equal factors become a square, which MPSGraph lacks (B146). It does not see
// that the larger of x and x is the smaller too.
Tensor operator*(Term a, Term b) {
  const Tensor p = a.beside(b), q = b.beside(a);
  const bool may_be_square = is_integer(p.dtype) && itemsize(p.dtype) == 8 && p.size() == q.size();
  return combine([](MPSGraph* g, Raw x, Raw y) {
    return [g multiplicationWithPrimaryTensor:x secondaryTensor:y name:nil]; },
    may_be_square ? maximum(p, p) : p, may_be_square ? minimum(q, q) : q);
}

Tensor operator/(Term a, Term b) {
  return combine([](MPSGraph* g, Raw x, Raw y) {
    return [g divisionWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor operator<(Term a, Term b) {
  return compare([](MPSGraph* g, Raw x, Raw y) {
    return [g lessThanWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor operator<=(Term a, Term b) {
  return compare([](MPSGraph* g, Raw x, Raw y) {
    return [g lessThanOrEqualToWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor equal(Term a, Term b) {
  return compare([](MPSGraph* g, Raw x, Raw y) {
    return [g equalWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor not_equal(Term a, Term b) {
  return compare([](MPSGraph* g, Raw x, Raw y) {
    return [g notEqualWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

// The bitwise ops take integers only (B18).
Tensor operator&(Term a, Term b) {
  return combine_by_type(is_bool, [](MPSGraph* g, Raw x, Raw y) {
    return [g logicalANDWithPrimaryTensor:x secondaryTensor:y name:nil];
  }, [](MPSGraph* g, Raw x, Raw y) {
    return [g bitwiseANDWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor operator|(Term a, Term b) {
  return combine_by_type(is_bool, [](MPSGraph* g, Raw x, Raw y) {
    return [g logicalORWithPrimaryTensor:x secondaryTensor:y name:nil];
  }, [](MPSGraph* g, Raw x, Raw y) {
    return [g bitwiseORWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor operator^(Term a, Term b) {
  return combine_by_type(is_bool, [](MPSGraph* g, Raw x, Raw y) {
    return [g logicalXORWithPrimaryTensor:x secondaryTensor:y name:nil];
  }, [](MPSGraph* g, Raw x, Raw y) {
    return [g bitwiseXORWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

// The plain forms ignore NaN (B33), and the others are fatal for integers (B16).
Tensor maximum(Term a, Term b) {
  return combine_by_type(is_float, [](MPSGraph* g, Raw x, Raw y) {
    return [g maximumWithNaNPropagationWithPrimaryTensor:x secondaryTensor:y name:nil];
  }, [](MPSGraph* g, Raw x, Raw y) {
    return [g maximumWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}

Tensor minimum(Term a, Term b) {
  return combine_by_type(is_float, [](MPSGraph* g, Raw x, Raw y) {
    return [g minimumWithNaNPropagationWithPrimaryTensor:x secondaryTensor:y name:nil];
  }, [](MPSGraph* g, Raw x, Raw y) {
    return [g minimumWithPrimaryTensor:x secondaryTensor:y name:nil]; }, a, b);
}
// clang-format on

Tensor operator~(const Tensor& x) {
  return x.with(is_bool(x.dtype) ? [x.graph notWithTensor:x.raw name:nil]
                                 : [x.graph bitwiseNOTWithTensor:x.raw name:nil]);
}

Tensor absolute(const Tensor& x) {
  return is_unsigned(x.dtype) ? x : x.with([x.graph absoluteWithTensor:x.raw name:nil]);
}

Tensor negative(const Tensor& x) {
  return is_unsigned(x.dtype) ? 0 - x : x.with([x.graph negativeWithTensor:x.raw name:nil]);
}

Tensor round_down(const Tensor& x) { return x.with([x.graph floorWithTensor:x.raw name:nil]); }

Tensor is_infinite(const Tensor& x) {
  return x.with([x.graph isInfiniteWithTensor:x.raw name:nil], x.shape, DType::Bool);
}

// Nobody is known to have checked MPSGraph's own (B136).
Tensor sign_bit(const Tensor& x) { return bitcast(widened(x), DType::Int32) < 0; }

Tensor is_nan(const Tensor& x) {
  return x.with([x.graph isNaNWithTensor:x.raw name:nil], x.shape, DType::Bool);
}

// Operands of several shapes have crashed it (B137), though single elements are in wide use.
Tensor where(const Tensor& condition, Term yes, Term no) {
  const Tensor a = yes.beside(no), b = no.beside(yes);
  const Shape shape = broadcast_shape(condition.shape, broadcast_shape(a.shape, b.shape));
  const auto spread = [&](const Tensor& x) { return x.size() > 1 ? broadcast(x, shape) : x; };
  Raw raw = [a.graph selectWithPredicateTensor:spread(condition).raw
                           truePredicateTensor:spread(a).raw
                          falsePredicateTensor:spread(b).raw
                                          name:nil];
  return a.with(raw, shape);
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_bool(dtype)) return not_equal(x, 0);
  // Straight to a float, a uint8's top bit has been read as a sign (B48).
  const Tensor source = x.dtype == DType::UInt8 && is_float(dtype) ? convert(x, DType::Int32) : x;
  const bool has_half = is_half(x.dtype) || is_half(dtype);
  return convert(has_half ? convert(source, DType::Float32) : source, dtype);
}

Tensor bitcast(const Tensor& x, DType dtype) {
  if (is_integer(x.dtype) && is_integer(dtype)) return cast(x, dtype);  // it wraps (B48)
  return x.with([x.graph reinterpretCastTensor:x.raw toType:mps_type(dtype) name:nil], x.shape,
                dtype);
}

Tensor shift_right(const Tensor& x, Term count) {
  const Binary op = [](MPSGraph* g, Raw a, Raw b) {
    return [g bitwiseRightShiftWithPrimaryTensor:a secondaryTensor:b name:nil];
  };
  return combine(op, x, count);
}

Tensor high_word(const Tensor& x) { return cast(shift_right(x, 32), DType::Int32); }

Tensor sigmoid(const Tensor& x) { return x.with([x.graph sigmoidWithTensor:x.raw name:nil]); }

Tensor hyperbolic_tangent(const Tensor& x) {
  return x.with([x.graph tanhWithTensor:x.raw name:nil]);
}

Tensor product(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape;
  for (int64_t axis = 0; axis < a.rank() - 2; ++axis) {
    if (shape[axis] == 1) shape[axis] = b.shape[axis];
  }
  shape.back() = b.shape.back();
  return a.with(
      [a.graph matrixMultiplicationWithPrimaryTensor:a.raw secondaryTensor:b.raw name:nil], shape);
}

Tensor real_part(const Tensor& z) {
  return z.with([z.graph realPartOfTensor:z.raw name:nil], z.shape, DType::Float32);
}

Tensor imaginary_part(const Tensor& z) {
  return z.with([z.graph imaginaryPartOfTensor:z.raw name:nil], z.shape, DType::Float32);
}

Tensor complex_from(const Tensor& real, const Tensor& imaginary) {
  const Shape shape = broadcast_shape(real.shape, imaginary.shape);
  Raw raw = [real.graph complexTensorWithRealTensor:broadcast(real, shape).raw
                                    imaginaryTensor:broadcast(imaginary, shape).raw
                                               name:nil];
  return real.with(raw, shape, DType::Complex64);
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Tensor result = x.with(x.raw, shape);
  return stored_shape(shape) == stored_shape(x.shape) ? result : with_static_shape(result);
}

Tensor with_static_shape(const Tensor& x) {
  return x.with([x.graph reshapeTensor:x.raw withShape:mps_shape(x.shape) name:nil]);
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  if (x.size() == element_count(shape)) return reshape(x, shape);
  Shape aligned = x.shape;
  aligned.insert(aligned.begin(), shape.size() - aligned.size(), 1);
  return x.with([x.graph broadcastTensor:reshape(x, aligned).raw toShape:mps_shape(shape) name:nil],
                shape);
}

Tensor transpose(const Tensor& x, const Ints& axes) {
  if (std::is_sorted(axes.begin(), axes.end())) return x;
  Shape shape;
  for (int64_t axis : axes) shape.push_back(x.shape[axis]);
  return x.with([x.graph transposeTensor:x.raw permutation:numbers(axes) name:nil], shape);
}

Tensor reverse(const Tensor& x, const Ints& axes) {
  if (axes.empty()) return x;  // to MPSGraph, no axes means all (B50)
  return x.with([x.graph reverseTensor:x.raw axes:numbers(axes) name:nil]);
}

Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t count) {
  if (count == x.shape[axis]) return x;
  Shape shape = x.shape;
  shape[axis] = count;
  return x.with([x.graph sliceTensor:x.raw dimension:axis start:start length:count name:nil],
                shape);
}

Tensor concatenate(const Tensors& parts, int64_t axis) {
  const Tensor& first = parts.front();
  if (parts.size() == 1) return first;
  Shape shape = first.shape;
  for (size_t i = 1; i < parts.size(); ++i) shape[axis] += parts[i].shape[axis];
  return first.with([first.graph concatTensors:raw_tensors(parts) dimension:axis name:nil], shape);
}

Tensor around(const Tensor& x, int64_t axis) {
  const int64_t outer = element_count(Shape(x.shape.begin(), x.shape.begin() + axis));
  return reshape(x, {outer, x.shape[axis], x.size() / outer / x.shape[axis]});
}

// MPSGraph's gathers round integers as float32 would, so each word goes as the float with its bits.
Tensor gather_exactly(const Tensor& x, const std::function<Tensor(const Tensor&)>& gather) {
  if (!is_integer(x.dtype) || itemsize(x.dtype) < 4) return gather(x);
  const auto gather_words = [&](const Tensor& words) {
    return bitcast(gather(bitcast(words, DType::Float32)), words.dtype);
  };
  if (itemsize(x.dtype) == 4) return gather_words(x);
  constexpr double kTwoTo32 = 4294967296.0;
  const Tensor wide = cast(x, DType::Int64);
  const Tensor high = cast(gather_words(high_word(wide)), DType::Int64);
  const Tensor low = cast(gather_words(cast(wide, DType::Int32)), DType::Int64);
  return cast(high * kTwoTo32 + (low & (kTwoTo32 - 1)), x.dtype);
}

Tensor gather_along(const Tensor& x, const Tensor& indices, int64_t axis) {
  const Tensor narrow = cast(indices, DType::Int32);
  return gather_exactly(x, [&](const Tensor& source) {
    return source.with([x.graph gatherAlongAxis:axis
                              withUpdatesTensor:source.raw
                                  indicesTensor:narrow.raw
                                           name:nil],
                       indices.shape);
  });
}

Tensor running_sum(const Tensor& x) {
  return x.with([x.graph cumulativeSumWithTensor:x.raw axis:1 name:nil]);
}

Tensor widened(const Tensor& x) {
  if (is_float(x.dtype)) return cast(x, DType::Float32);
  const bool fits_int32 = itemsize(x.dtype) < 4 || x.dtype == DType::Int32;
  return cast(x, fits_int32 ? DType::Int32 : DType::Int64);
}

Tensor ordered(const Tensor& x) {
  return x.dtype == DType::UInt64 ? flip_top_bit(widened(x)) : widened(x);
}

Tensor from_ordered(const Tensor& x, DType dtype) {
  return cast(dtype == DType::UInt64 ? flip_top_bit(x) : x, dtype);
}

// 0 for the infinity that always loses, 2 for NaN, and 1 for the rest.
Tensor grades(const Tensor& x, bool is_maximum) {
  return where(is_nan(x), 2, cast(not_equal(x, is_maximum ? -INFINITY : INFINITY), x.dtype));
}

Tensor regraded(const Tensor& result, const Tensor& top_grades, bool is_maximum) {
  return where(1 < top_grades, NAN,
               where(top_grades < 1, is_maximum ? -INFINITY : INFINITY, result));
}

}  // namespace mg::metal
