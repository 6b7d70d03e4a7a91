#include "graph/types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace mg {
namespace {

constexpr bool is_table_in_order() {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (kDTypes[i].dtype != static_cast<DType>(i) || kDTypes[i].size > kMaxItemsize) return false;
  }
  return true;
}
static_assert(is_table_in_order());

uint64_t half_bits(double value, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1;
  const uint64_t infinity = uint64_t(2 * bias + 1) << mantissa_bits;
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return infinity | 1u << (mantissa_bits - 1);
  if (std::isinf(value)) return sign | infinity;
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  // A mantissa that rounds up carries into the exponent, as it should.
  const auto mantissa = uint64_t(std::rint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  return sign | std::min((uint64_t(exponent + bias - 1) << mantissa_bits) + mantissa, infinity);
}

double float16_value(uint16_t bits) {
  const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
  const double size = exponent == 31  ? (mantissa ? NAN : INFINITY)
                      : exponent == 0 ? std::ldexp(mantissa, -24)
                                      : std::ldexp(mantissa + 1024, exponent - 25);
  return bits & 0x8000 ? -size : size;
}

uint64_t load_bits(const void* element, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, itemsize(real_type(dtype)));
  return bits;
}

}  // namespace

DType dtype_named(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  fail(ErrorKind::Type, "there is no data type named '", name, "'");
}

double epsilon_of(DType dtype) { return std::ldexp(1.0, 1 - info_of(dtype).digits); }

double largest_finite(DType dtype) {
  return std::ldexp(2 - epsilon_of(dtype), info_of(dtype).max_exponent - 1);
}

double smallest_normal(DType dtype) { return std::ldexp(1.0, 2 - info_of(dtype).max_exponent); }

uint64_t element_bits(double value, DType dtype) {
  if (dtype == DType::Float16) return half_bits(value, 10);
  if (dtype == DType::BFloat16) return half_bits(value, 7);
  if (is_double(dtype)) return std::bit_cast<uint64_t>(value);
  if (is_inexact(dtype)) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::Bool) return value != 0;
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) {
    if (dtype != DType::UInt64) return integer_bits(INT64_MAX, dtype);
    return value >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(value);
  }
  return integer_bits(static_cast<int64_t>(std::max(value, -0x1p63)), dtype);
}

uint64_t integer_bits(int64_t value, DType dtype) {
  if (!is_integer(dtype)) return element_bits(static_cast<double>(value), dtype);
  return static_cast<uint64_t>(value) & UINT64_MAX >> (64 - 8 * itemsize(dtype));
}

void store_bits(void* element, uint64_t bits, DType dtype) {
  std::memset(element, 0, itemsize(dtype));
  std::memcpy(element, &bits, itemsize(real_type(dtype)));
}

double element_value(const void* element, DType dtype) {
  const uint64_t bits = load_bits(element, dtype);
  if (dtype == DType::Float16) return float16_value(uint16_t(bits));
  if (dtype == DType::BFloat16) return std::bit_cast<float>(uint32_t(bits << 16));
  if (is_double(dtype)) return std::bit_cast<double>(bits);
  if (is_inexact(dtype)) return std::bit_cast<float>(uint32_t(bits));
  return is_signed(dtype) ? double(integer_value(element, dtype)) : double(bits);
}

int64_t integer_value(const void* element, DType dtype) {
  if (is_inexact(dtype)) return int64_t(element_bits(element_value(element, dtype), DType::Int64));
  const size_t spare = is_signed(dtype) ? 64 - 8 * itemsize(dtype) : 0;
  return int64_t(load_bits(element, dtype) << spare) >> spare;
}

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  bool unknown = false;
  for (int64_t extent : shape) {
    if (extent == 0) return 0;
    if (extent < 0) {
      unknown = true;
    } else if (__builtin_mul_overflow(count, extent, &count)) {
      count = INT64_MAX;
    }
  }
  return unknown ? kUnknown : count;
}

Ints permuted(const Ints& values, const Ints& axes) {
  Ints result;
  for (int64_t axis : axes) result.push_back(values[axis]);
  return result;
}

Ints contiguous_strides(const Shape& shape) {
  Ints strides(shape.size());
  uint64_t stride = 1;  // an empty shape's other extents may overflow
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    strides[axis] = static_cast<int64_t>(stride);
  }
  return strides;
}

bool TensorType::is_concrete() const {
  return ranked && std::all_of(shape.begin(), shape.end(), [](int64_t n) { return n >= 0; });
}

bool TensorType::is_compatible(const TensorType& other) const {
  if (dtype != other.dtype) return false;
  if (!ranked || !other.ranked) return true;
  return std::equal(shape.begin(), shape.end(), other.shape.begin(), other.shape.end(),
                    [](int64_t a, int64_t b) { return a == b || a < 0 || b < 0; });
}

void check_limits(std::string_view subject, const TensorType& type) {
  auto refuse = [&](std::string_view rule) {
    fail(ErrorKind::Value, subject, ": ", type, " ", rule);
  };
  if (type.rank() > kMaxRank) {
    fail(ErrorKind::Value, subject, ": rank ", type.rank(), " is above the limit of ", kMaxRank);
  }
  for (int64_t extent : type.shape) {
    if (extent < kUnknown) refuse("has a negative extent");
    if (extent > kMaxElements) refuse("is too large: an extent must be under 2^31");
  }
  const int64_t size = type.size();
  if (size > kMaxElements) refuse("is too large: a tensor has under 2^31 elements");
  if (size * int64_t(itemsize(type.dtype)) > kMaxBytes) {
    refuse("is too large: a tensor has under 2^32 bytes");
  }
}

void append(std::string& out, DType dtype) { out += name_of(dtype); }

void append(std::string& out, const TensorType& type) {
  append(out, type.dtype);
  out += ' ';
  if (type.ranked) return append(out, type.shape);
  out += "(any rank)";
}

}  // namespace mg
