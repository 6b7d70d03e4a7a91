// What an op's shape and type rule works with.
#pragma once

#include "graph/op.h"

namespace mg {

enum DTypeSet : unsigned {
  kBool = 1,
  kIntegers = 2,
  kHalves = 4,
  kSingle = 8,
  kDouble = 16,
  kComplexSingle = 32,
  kComplexDouble = 64,
  kFloats = kHalves | kSingle | kDouble,
  kComplex = kComplexSingle | kComplexDouble,
  kReals = kIntegers | kFloats,
  kInexact = kFloats | kComplex,
  kNumbers = kReals | kComplex,
  kOrdered = kBool | kReals,
  kAnyDType = kBool | kNumbers,
};
DTypeSet set_of(DType dtype);

// At recording an extent may be kUnknown, an integer attribute kDeferred, and a rank unknown. A
// rule sets its output types first: asking for the shape of an unranked input ends the rule and
// leaves the outputs unranked. It must read and check every attribute, since files supply them too.
class Rule {
 public:
  Rule(const std::vector<TensorType>& inputs, Node& node);

  Attrs& attrs;

  size_t input_count() const { return inputs_.size(); }
  void expect_inputs(size_t count) const { expect_inputs(count, count); }
  void expect_inputs(size_t least, size_t most) const;
  const TensorType& type(size_t input) const;
  DType dtype(size_t input = 0) const { return type(input).dtype; }
  const Shape& shape(size_t input = 0) const;
  size_t rank(size_t input = 0) const { return shape(input).size(); }
  // Requires this rank; an unranked input gives unknown extents.
  Shape shape_of_rank(size_t input, size_t rank) const;

  void expect_dtype(size_t input, unsigned allowed) const;
  // Requires inputs first..last (inclusive, clamped) to share one allowed type, and returns it.
  DType common_dtype(unsigned allowed, size_t first = 0, size_t last = SIZE_MAX) const;
  // The attribute, which must be one of `choices`.
  const std::string& choice(std::string_view attr,
                            std::initializer_list<std::string_view> choices) const;
  // These wrap negative axes, refuse repeated ones, and write the result back (B19).
  size_t axis(size_t rank, std::string_view attr = "axis");
  Ints axes(size_t rank, std::string_view attr = "axes");
  // An attribute of extents: none negative, and kUnknown where deferred.
  int64_t extent(std::string_view attr) const;
  Shape extents(std::string_view attr) const;

  Shape broadcast(const Shape& a, const Shape& b) const;
  // The extent that both stand for. `what` names them in the error.
  int64_t same_extent(int64_t a, int64_t b, std::string_view what) const;

  // Adds an output, unranked until set_shape.
  void output(DType dtype);
  void set_shape(Shape shape, size_t output = 0);

  // These raise with the op's name, the reason and the inputs' types.
  template <class... Parts>
  void require(bool holds, const Parts&... reason) const {
    if (!holds) refuse(ErrorKind::Value, text(reason...));
  }
  [[noreturn]] void refuse(ErrorKind kind, const std::string& reason) const;

 private:
  const std::vector<TensorType>& inputs_;
  Node& node_;
};

// Runs the op's rule, which fills in node.outputs, and checks them against the limits.
void infer(const std::vector<TensorType>& inputs, Node& node);

// Arithmetic on extents that may be kUnknown or kDeferred.
constexpr bool is_known(int64_t extent) { return extent >= 0; }
int64_t add_extents(int64_t a, int64_t b);
int64_t multiply_extents(int64_t a, int64_t b);

}  // namespace mg
