// Element types, shapes and the limits that hold on every device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/error.h"

namespace mg {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Complex64,
};
constexpr int kDTypeCount = 13;

constexpr bool is_signed(DType t) { return t >= DType::Int8 && t <= DType::Int64; }
constexpr bool is_unsigned(DType t) { return t >= DType::UInt8 && t <= DType::UInt64; }
constexpr bool is_integer(DType t) { return is_signed(t) || is_unsigned(t); }
constexpr bool is_half(DType t) { return t == DType::Float16 || t == DType::BFloat16; }
constexpr bool is_float(DType t) { return is_half(t) || t == DType::Float32; }
constexpr bool is_complex(DType t) { return t == DType::Complex64; }
constexpr bool is_inexact(DType t) { return is_float(t) || is_complex(t); }
constexpr size_t itemsize(DType t) {
  constexpr uint8_t sizes[kDTypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<int>(t)];
}

std::string_view name_of(DType dtype);  // NumPy's name
DType dtype_named(std::string_view name);

// One element's bytes, in the low bytes of the result. Floats round to nearest.
uint64_t element_bits(double value, DType dtype);
uint64_t integer_bits(int64_t value, DType dtype);
double element_value(const void* element, DType dtype);  // the real part of a complex number
int64_t integer_value(const void* element, DType dtype);

using Ints = std::vector<int64_t>;
using Shape = Ints;

// An extent that is not known until a run.
constexpr int64_t kUnknown = -1;

// Metal's limits (B6, B10, B11).
constexpr size_t kMaxRank = 16;
constexpr int64_t kMaxElements = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxBytes = (int64_t{1} << 32) - 1;

// kUnknown if an extent is unknown and none is 0. Saturates rather than overflow.
int64_t element_count(const Shape& shape);
// In elements, for C order.
Ints contiguous_strides(const Shape& shape);
// values[axes[0]], values[axes[1]] and so on.
Ints permuted(const Ints& values, const Ints& axes);

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape = {};
  bool ranked = true;  // false: even the rank is unknown, and `shape` is empty

  size_t rank() const { return shape.size(); }
  int64_t size() const { return ranked ? element_count(shape) : kUnknown; }
  size_t nbytes() const { return static_cast<size_t>(size()) * itemsize(dtype); }
  bool is_concrete() const;
  // Whether some concrete type could match both.
  bool is_compatible(const TensorType& other) const;
  bool operator==(const TensorType&) const = default;
};

// Raises ValueError, starting with `subject`, for a negative extent or a type past the limits.
void check_limits(std::string_view subject, const TensorType& type);

void append(std::string& out, DType dtype);
void append(std::string& out, const TensorType& type);

}  // namespace mg
