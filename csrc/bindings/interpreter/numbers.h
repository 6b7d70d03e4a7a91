// Arithmetic on Python's numbers and NumPy's scalars. Wherever either would raise, warn of an
// integer, or need more than 64 bits, the answer is Nothing, and Python takes the step.
#pragma once

#include <array>
#include <cmath>

#include "bindings/interpreter/value.h"

namespace mg::interpreter {

enum class Op {
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Remainder,
  Power,
  MatMul,
  LeftShift,
  RightShift,
  And,
  Or,
  Xor,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  Equal,
  NotEqual,
};

// NumPy's rule, in which Python's numbers take the other operand's type if that is of their kind.
constexpr Type common_type(Type a, Type b) {
  if (!is_number(a) || !is_number(b)) return Type::Nothing;
  if (a > b) return common_type(b, a);
  if (a == b || is_bool(a) || is_pythons(b) || b >= Type::Float64) {
    return a == Type::PyComplex && b == Type::Float64 ? Type::Complex128 : b;
  }
  if (a == Type::PyComplex) return b == Type::Float32 ? Type::Nothing : Type::Complex128;
  if (a == Type::PyFloat) return b == Type::Float32 ? b : Type::Float64;
  if (a == Type::PyInt) return b == Type::Bool ? Type::Int64 : b;
  if (b == Type::Float32) return itemsize(a) <= 2 ? b : Type::Float64;
  if (a >= Type::UInt8 || b < Type::UInt8) return b;
  if (itemsize(a) > itemsize(b)) return a;
  return b == Type::UInt8 ? Type::Int16 : b == Type::UInt16 ? Type::Int32 : Type::Int64;
}

constexpr auto kCommonTypes = [] {
  std::array<std::array<Type, kTypes>, kTypes> table{};
  for (int a = 0; a < kTypes; ++a) {
    for (int b = 0; b < kTypes; ++b) table[a][b] = common_type(Type(a), Type(b));
  }
  return table;
}();
MG_HOT Type promoted(Type a, Type b) { return kCommonTypes[int(a)][int(b)]; }

template <Op kOp, class T>
MG_HOT Value compared(Type type, T a, T b) {
  const bool holds = kOp == Op::Less           ? a < b
                     : kOp == Op::LessEqual    ? a <= b
                     : kOp == Op::Greater      ? a > b
                     : kOp == Op::GreaterEqual ? a >= b
                     : kOp == Op::Equal        ? a == b
                                               : a != b;
  return Value::of_integer(is_pythons(type) ? Type::PyBool : Type::Bool, holds);
}

template <Op kOp>
MG_HOT Value of_floats(Type type, double a, double b) {
  // With twice the digits, rounding a float32 result twice is the same as rounding it once.
  if (type == Type::Float32) a = static_cast<float>(a), b = static_cast<float>(b);
  if constexpr (kOp >= Op::Less) return compared<kOp>(type, a, b);
  if constexpr (kOp == Op::Add) return Value::of_float(type, a + b);
  if constexpr (kOp == Op::Subtract) return Value::of_float(type, a - b);
  if constexpr (kOp == Op::Multiply) return Value::of_float(type, a * b);
  if constexpr (kOp == Op::Divide) return b == 0 ? Value() : Value::of_float(type, a / b);
  if constexpr (kOp == Op::Remainder) {
    if (a > 0 && b > 0 && std::isfinite(a)) return Value::of_float(type, std::fmod(a, b));
  }
  if constexpr (kOp == Op::Power) {
    const double power = type == Type::Float32 ? std::pow(float(a), float(b)) : std::pow(a, b);
    if (std::isfinite(power) && std::isfinite(a)) return Value::of_float(type, power);
  }
  return {};
}

template <Op kOp>
MG_HOT bool integer_result(int64_t a, int64_t b, int64_t& result) {
  if constexpr (kOp == Op::Add) return !__builtin_add_overflow(a, b, &result);
  if constexpr (kOp == Op::Subtract) return !__builtin_sub_overflow(a, b, &result);
  if constexpr (kOp == Op::Multiply) return !__builtin_mul_overflow(a, b, &result);
  if constexpr (kOp == Op::And) return result = a & b, true;
  if constexpr (kOp == Op::Or) return result = a | b, true;
  if constexpr (kOp == Op::Xor) return result = a ^ b, true;
  if constexpr (kOp == Op::FloorDivide) return b > 0 && (result = a / b - (a % b < 0), true);
  if constexpr (kOp == Op::Remainder) return b > 0 && (result = a % b + (a % b < 0) * b, true);
  if (b < 0 || b > 62) return false;
  if constexpr (kOp == Op::RightShift) return result = a >> b, true;
  if constexpr (kOp == Op::LeftShift) return !__builtin_mul_overflow(a, int64_t{1} << b, &result);
  for (result = 1; kOp == Op::Power && b > 0; --b) {
    if (__builtin_mul_overflow(result, a, &result)) return false;
  }
  return kOp == Op::Power;
}

template <Op kOp>
Value of_complex(Type type, const Value& a, const Value& b) {
  // Python's rules for a real operand differ among its versions, and it takes float64 for its own.
  if (is_pythons(type) ? a.type != b.type : a.type == Type::PyComplex && b.type != type) return {};
  double x, y;
  if (!as_double(a, x) || !as_double(b, y)) return {};
  if constexpr (kOp == Op::Add) return Value::of_float(type, x + y, a.imag + b.imag);
  if constexpr (kOp == Op::Subtract) return Value::of_float(type, x - y, a.imag - b.imag);
  if constexpr (kOp == Op::Multiply) {
    const double real = x * y - a.imag * b.imag, imag = x * b.imag + a.imag * y;
    if (std::isfinite(real) && std::isfinite(imag)) return Value::of_float(type, real, imag);
  }
  return {};
}

template <Op kOp>
Value of_any_numbers(const Value& a, const Value& b) {
  Type type = promoted(a.type, b.type);
  if (type == Type::Nothing) return {};
  if (is_complex(type)) return of_complex<kOp>(type, a, b);
  if (!is_float(type)) {
    if constexpr (kOp >= Op::Less) return compared<kOp>(type, a.integer, b.integer);
    if (is_bool(type) && kOp < Op::And) return {};
    if (!fits(type, a.integer) || !fits(type, b.integer)) return {};
    if constexpr (kOp != Op::Divide) {
      int64_t result = 0;
      const bool is_exact = integer_result<kOp>(a.integer, b.integer, result) && fits(type, result);
      return is_exact ? Value::of_integer(type, result) : Value();
    }
    type = is_pythons(type) ? Type::PyFloat : Type::Float64;
  }
  double x, y;
  return as_double(a, x) && as_double(b, y) ? of_floats<kOp>(type, x, y) : Value();
}

template <Op kOp>
MG_HOT Value of_numbers(const Value& a, const Value& b) {
  if (a.type == Type::PyInt && b.type == Type::PyInt && kOp != Op::Divide) {
    if constexpr (kOp >= Op::Less) return compared<kOp>(Type::PyInt, a.integer, b.integer);
    int64_t result = 0;
    if (!integer_result<kOp>(a.integer, b.integer, result)) return {};
    return Value::of_integer(Type::PyInt, result);
  }
  if (a.type == Type::Float64 && (b.type == Type::Float64 || b.type == Type::PyFloat)) {
    return of_floats<kOp>(Type::Float64, a.real, b.real);
  }
  return of_any_numbers<kOp>(a, b);
}

}  // namespace mg::interpreter
