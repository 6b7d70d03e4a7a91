// Comparisons, tests, bitwise ops and selection.
#include <cmath>

#include "ops/elementwise.h"

namespace mg {
namespace {

void where_rule(Rule& r) {
  r.expect_inputs(3);
  r.expect_dtype(0, kBool);
  r.output(r.common_dtype(kAnyDType, 1));
  set_broadcast_shape(r);
}

Exprs simplify_where(Call& c) {
  double condition;
  if (!is_uniform(c[0], condition)) return {};
  return {broadcast_to(c[condition != 0 ? 1 : 2], c.shape())};
}

Exprs decompose_where(Call& c) {
  if (!is_complex(c.dtype())) return {};
  auto part = [&](std::string_view op) { return where(c[0], apply(op, c[1]), apply(op, c[2])); };
  return {apply("complex", part("real"), part("imag"))};
}

// The answer of a test on a type that is never NaN or infinite.
template <bool Answer>
Exprs answer_if_exact(Call& c) {
  return is_inexact(c[0].dtype()) ? Exprs{} : Exprs{full(c.builder, c.outputs[0], Answer)};
}

Exprs decompose_isinf(Call& c) {
  if (!is_complex(c[0].dtype())) return {equal(abs(c[0]), INFINITY)};
  return {apply("isinf", apply("real", c[0])) | apply("isinf", apply("imag", c[0]))};
}

Exprs decompose_isfinite(Call& c) {
  if (!is_complex(c[0].dtype())) return {abs(c[0]) < INFINITY};
  return {apply("isfinite", apply("real", c[0])) & apply("isfinite", apply("imag", c[0]))};
}

Exprs decompose_signbit(Call& c) { return {as_signed_bits(c[0]) < 0}; }

// Adds neighbouring groups of bits, doubling their width each time.
Exprs decompose_population_count(Call& c) {
  Expr x = c[0];
  const size_t width = 8 * itemsize(x.dtype());
  for (size_t group = 1; group < width; group *= 2) {
    const uint64_t pattern = UINT64_MAX / ((uint64_t{1} << group) + 1);
    const Expr mask = integer_scalar(c.builder, static_cast<int64_t>(pattern), x.dtype());
    x = (x & mask) + (binary("right_shift", x, double(group)) & mask);
  }
  return {x};
}

constexpr unsigned kBits = kBool | kIntegers;

}  // namespace

Ops logic_ops() {
  return {
      {"equal", predicate_rule<2, kAnyDType>, kElementwise, nullptr, decompose_complex},
      {"not_equal", predicate_rule<2, kAnyDType>, kElementwise, nullptr, decompose_complex},
      {"less", predicate_rule<2, kOrdered>, kElementwise},
      {"less_equal", predicate_rule<2, kOrdered>, kElementwise},
      {"isnan", predicate_rule<1, kAnyDType>, kElementwise, answer_if_exact<false>,
       [](Call& c) { return Exprs{not_equal(c[0], c[0])}; }},
      {"isinf", predicate_rule<1, kAnyDType>, kElementwise, answer_if_exact<false>,
       decompose_isinf},
      {"isfinite", predicate_rule<1, kAnyDType>, kElementwise, answer_if_exact<true>,
       decompose_isfinite},
      {"signbit", predicate_rule<1, kFloats>, kElementwise, nullptr, decompose_signbit},
      {"bitwise_and", elementwise_rule<2, kBits>, kElementwise},
      {"bitwise_or", elementwise_rule<2, kBits>, kElementwise},
      {"bitwise_xor", elementwise_rule<2, kBits>, kElementwise},
      {"invert", elementwise_rule<1, kBits>, kElementwise},
      {"left_shift", elementwise_rule<2, kIntegers>, kElementwise},
      {"right_shift", elementwise_rule<2, kIntegers>, kElementwise},
      // The number of set bits, in the operand's type.
      {"population_count", elementwise_rule<1, kIntegers>, kElementwise, nullptr,
       decompose_population_count},
      {"where", where_rule, kElementwise | kKeepsPrecision, simplify_where, decompose_where,
       [](Vjp& s) { return Exprs{{}, where(s[0], s.grad(), 0), where(s[0], 0, s.grad())}; }},
  };
}

}  // namespace mg
