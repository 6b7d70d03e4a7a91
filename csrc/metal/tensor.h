// An MPSGraphTensor with the type that we inferred for it (B2), and the ops that translations
// share.
#pragma once

#include <functional>

#include "metal/objc.h"

namespace mg::metal {

// A scalar's `raw` has one element (B69).
struct Tensor {
  Tensor();
  Tensor(MPSGraph* graph, MPSGraphTensor* raw, Shape shape, DType dtype);
  Tensor(const Tensor&);
  Tensor& operator=(const Tensor&);
  ~Tensor();

  // Another tensor of this graph, with this shape and type unless they are given.
  Tensor with(MPSGraphTensor* other) const;
  Tensor with(MPSGraphTensor* other, const Shape& other_shape) const;
  Tensor with(MPSGraphTensor* other, const Shape& other_shape, DType other_dtype) const;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t size() const { return element_count(shape); }

  MPSGraph* graph = nil;
  MPSGraphTensor* raw = nil;
  Shape shape;
  DType dtype = DType::Float32;
};
using Tensors = std::vector<Tensor>;

NSArray<MPSGraphTensor*>* raw_tensors(const Tensors& tensors);

Tensor literal(MPSGraph* graph, const TensorType& type, const void* bytes);
// Scalars of the type of `like`.
Tensor number(const Tensor& like, double value);
Tensor integer(const Tensor& like, int64_t value);
// Each element's int32 coordinate along `axis`.
Tensor coordinates(MPSGraph* graph, const Shape& shape, int64_t axis);

// A tensor, or a number that takes the other operand's type (B3).
class Term {
 public:
  Term(const Tensor& tensor) : tensor_(&tensor) {}
  Term(double number) : number_(number) {}
  Tensor beside(const Term& other) const;

 private:
  const Tensor* tensor_ = nullptr;
  double number_ = 0;
};

using Binary = MPSGraphTensor* (*)(MPSGraph*, MPSGraphTensor*, MPSGraphTensor*);
Tensor combine(Binary op, Term a, Term b);

Tensor operator+(Term a, Term b);
Tensor operator-(Term a, Term b);
Tensor operator*(Term a, Term b);
Tensor operator/(Term a, Term b);  // integers truncate (B37)
Tensor operator&(Term a, Term b);  // logical on bool, as are the next three
Tensor operator|(Term a, Term b);
Tensor operator^(Term a, Term b);
Tensor operator~(const Tensor& x);
Tensor operator<(Term a, Term b);
Tensor operator<=(Term a, Term b);
Tensor equal(Term a, Term b);
Tensor not_equal(Term a, Term b);
Tensor maximum(Term a, Term b);  // NaN propagates
Tensor minimum(Term a, Term b);
Tensor absolute(const Tensor& x);
Tensor negative(const Tensor& x);
Tensor round_down(const Tensor& x);
Tensor is_infinite(const Tensor& x);
Tensor sign_bit(const Tensor& x);
Tensor is_nan(const Tensor& x);
Tensor where(const Tensor& condition, Term yes, Term no);
Tensor cast(const Tensor& x, DType dtype);
Tensor bitcast(const Tensor& x, DType dtype);
// What fills the top of a negative number is not documented.
Tensor shift_right(const Tensor& x, Term count);
Tensor high_word(const Tensor& x);  // of an int64, as int32

Tensor sigmoid(const Tensor& x);
Tensor hyperbolic_tangent(const Tensor& x);
// Of matrices of equal ranks, whose batch axes broadcast.
Tensor product(const Tensor& a, const Tensor& b);

Tensor real_part(const Tensor& z);
Tensor imaginary_part(const Tensor& z);
Tensor complex_from(const Tensor& real, const Tensor& imaginary);

Tensor reshape(const Tensor& x, const Shape& shape);
// For a result whose extents MPSGraph may not have inferred (B25).
Tensor with_static_shape(const Tensor& x);
Tensor broadcast(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, const Ints& axes);
Tensor reverse(const Tensor& x, const Ints& axes);
Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t count);
Tensor concatenate(const Tensors& parts, int64_t axis);
// As (outer, axis, inner): many ops reach only the last four axes (B7, B8, B9).
Tensor around(const Tensor& x, int64_t axis);
// Applies a gather in a way that keeps integers whole (B121).
Tensor gather_exactly(const Tensor& x, const std::function<Tensor(const Tensor&)>& gather);
// The shapes must be equal off the axis (B24).
Tensor gather_along(const Tensor& x, const Tensor& indices, int64_t axis);
Tensor running_sum(const Tensor& x);  // along axis 1

// As int32, int64 or float32, the types that MPSGraph's reductions, scans and scatters are known
// to have (B16, B18). Sums and products wrap as they did.
Tensor widened(const Tensor& x);
// Widened in a way that keeps the order, and back.
Tensor ordered(const Tensor& x);
Tensor from_ordered(const Tensor& x, DType dtype);

// MPSGraph's running maxima and minima skip NaN and may start from a finite number (B34, B64).
// Applied to these grades, the same maximum finds where that matters, and `regraded` mends it.
Tensor grades(const Tensor& x, bool is_maximum);
Tensor regraded(const Tensor& result, const Tensor& top_grades, bool is_maximum);

}  // namespace mg::metal
