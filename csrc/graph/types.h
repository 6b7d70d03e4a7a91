// Element types, shapes and the limits that hold on every device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/error.h"
#include "graph/rounding.h"

namespace mg {

// Saved kernels hold these numbers, so new types go at the end.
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
  Float64,
  Complex128,
};

enum class DTypeKind : uint8_t { Bool, Signed, Unsigned, Float, Complex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;  // NumPy's
  DTypeKind kind;
  uint8_t size;
  DType real;     // of a complex number's parts; otherwise the type itself
  DType compute;  // what intermediate results are kept in
  // Of a float or a part: the bits of its significand, and the power of 2 at which it overflows.
  int digits = 0, max_exponent = 0;
};

// In the order of DType.
inline constexpr DTypeInfo kDTypes[] = {
    {DType::Bool, "bool", DTypeKind::Bool, 1, DType::Bool, DType::Bool},
    {DType::Int8, "int8", DTypeKind::Signed, 1, DType::Int8, DType::Int8},
    {DType::Int16, "int16", DTypeKind::Signed, 2, DType::Int16, DType::Int16},
    {DType::Int32, "int32", DTypeKind::Signed, 4, DType::Int32, DType::Int32},
    {DType::Int64, "int64", DTypeKind::Signed, 8, DType::Int64, DType::Int64},
    {DType::UInt8, "uint8", DTypeKind::Unsigned, 1, DType::UInt8, DType::UInt8},
    {DType::UInt16, "uint16", DTypeKind::Unsigned, 2, DType::UInt16, DType::UInt16},
    {DType::UInt32, "uint32", DTypeKind::Unsigned, 4, DType::UInt32, DType::UInt32},
    {DType::UInt64, "uint64", DTypeKind::Unsigned, 8, DType::UInt64, DType::UInt64},
    {DType::Float16, "float16", DTypeKind::Float, 2, DType::Float16, DType::Float32, 11, 16},
    {DType::BFloat16, "bfloat16", DTypeKind::Float, 2, DType::BFloat16, DType::Float32, 8, 128},
    {DType::Float32, "float32", DTypeKind::Float, 4, DType::Float32, DType::Float32, 24, 128},
    {DType::Complex64, "complex64", DTypeKind::Complex, 8, DType::Float32, DType::Complex64, 24,
     128},
    {DType::Float64, "float64", DTypeKind::Float, 8, DType::Float64, DType::Float64, 53, 1024},
    {DType::Complex128, "complex128", DTypeKind::Complex, 16, DType::Float64, DType::Complex128, 53,
     1024},
};
constexpr int kDTypeCount = sizeof kDTypes / sizeof kDTypes[0];
constexpr size_t kMaxItemsize = 16;

constexpr const DTypeInfo& info_of(DType t) { return kDTypes[static_cast<int>(t)]; }
constexpr std::string_view name_of(DType t) { return info_of(t).name; }
constexpr DTypeKind kind_of(DType t) { return info_of(t).kind; }
constexpr size_t itemsize(DType t) { return info_of(t).size; }
constexpr DType real_type(DType t) { return info_of(t).real; }
constexpr DType compute_type(DType t) { return info_of(t).compute; }

constexpr bool is_signed(DType t) { return kind_of(t) == DTypeKind::Signed; }
constexpr bool is_unsigned(DType t) { return kind_of(t) == DTypeKind::Unsigned; }
constexpr bool is_integer(DType t) { return is_signed(t) || is_unsigned(t); }
constexpr bool is_float(DType t) { return kind_of(t) == DTypeKind::Float; }
constexpr bool is_complex(DType t) { return kind_of(t) == DTypeKind::Complex; }
constexpr bool is_inexact(DType t) { return is_float(t) || is_complex(t); }
constexpr bool is_half(DType t) { return t == DType::Float16 || t == DType::BFloat16; }
constexpr bool is_double(DType t) { return real_type(t) == DType::Float64; }  // complex128 too
// The narrowest complex type that holds an inexact type.
constexpr DType complex_type(DType t) {
  return is_double(t) ? DType::Complex128 : DType::Complex64;
}

DType dtype_named(std::string_view name);

// Of an inexact type, as numpy.finfo has them.
double epsilon_of(DType dtype);
double largest_finite(DType dtype);
double smallest_normal(DType dtype);

// The bits of a real element or of a complex one's real part. Floats round to nearest.
uint64_t element_bits(double value, DType dtype);
uint64_t integer_bits(int64_t value, DType dtype);
// Writes a whole element that has those bits. An imaginary part is zero.
void store_bits(void* element, uint64_t bits, DType dtype);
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
