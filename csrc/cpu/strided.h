// Single ops on small arrays with any strides, for a caller that cannot afford to plan a loop.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// Those from Copy on ignore their second operand.
enum class StridedOp {
  Add,
  Subtract,
  Multiply,
  Divide,
  Minimum,
  Maximum,
  Copy,
  Negative,
  Abs,
  Sqrt
};
constexpr int kStridedOps = 10;

// A matrix. Its steps are in bytes, and are 0 along an axis that is broadcast.
struct Strided {
  std::byte* data;
  int64_t row_step, column_step;
};

struct ComplexPair {
  double real, imag;
};

struct StridedRoutines {
  // Takes the result and two operands, each of which is the result itself or lies apart from it.
  // It is null for an op that the type lacks.
  void (*ops[kStridedOps])(const Strided* arrays, int64_t rows, int64_t columns);
  // Null for integers.
  void (*dot)(const std::byte* a, int64_t a_step, const std::byte* b, int64_t b_step, int64_t count,
              std::byte* result);
};

// T is int32_t, int64_t, float, double or ComplexPair.
MG_DECLARE_PER_ISA(template <class T> StridedRoutines strided_routines())

}  // namespace mg::cpu
