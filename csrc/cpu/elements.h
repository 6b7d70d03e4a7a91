// From a DType to the C++ type that a kernel is instantiated for. Each function returns visit(T{}),
// and raises for a type that it does not cover.
#pragma once

#include <type_traits>

#include "graph/types.h"

namespace mg::cpu {

[[noreturn]] inline void fail_for(DType dtype) {
  fail(ErrorKind::NotImplemented, "a kernel of the CPU has no form for ", dtype);
}

// Whether kernels compute in this type itself. 16-bit floats are widened for them.
constexpr bool is_plain_float(DType dtype) {
  return is_float(dtype) && compute_type(dtype) == dtype;
}
constexpr bool is_plain_number(DType dtype) { return is_integer(dtype) || is_plain_float(dtype); }

template <class Visit>
auto with_float(DType dtype, Visit visit) {
  if (dtype == DType::Float32) return visit(float{});
  if (dtype == DType::Float64) return visit(double{});
  fail_for(dtype);
}

// The unsigned integer that holds an element's bits.
template <class Visit>
auto with_unsigned(DType dtype, Visit visit) {
  switch (itemsize(dtype)) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    case 8: return visit(uint64_t{});
  }
  fail_for(dtype);
}

// For kernels that only move elements, of any type.
template <class Visit>
auto with_bits(DType dtype, Visit visit) {
  struct TwoWords {
    uint64_t first, second;
  };
  return itemsize(dtype) == sizeof(TwoWords) ? visit(TwoWords{}) : with_unsigned(dtype, visit);
}

// For sums and products of plain numbers. Integers wrap, which unsigned ones do alike.
template <class Visit>
auto with_arithmetic(DType dtype, Visit visit) {
  return is_integer(dtype) ? with_unsigned(dtype, visit) : with_float(dtype, visit);
}

// A plain number's own type.
template <class Visit>
auto with_number(DType dtype, Visit visit) {
  if (!is_signed(dtype)) return with_arithmetic(dtype, visit);
  return with_unsigned(dtype, [&]<class T>(T) { return visit(std::make_signed_t<T>{}); });
}

}  // namespace mg::cpu
