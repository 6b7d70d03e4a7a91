#include "cpu/loops/lane_functions.h"

#include "cpu/simd/convert.h"
#include "cpu/simd/divide.h"

namespace mg::cpu::MG_ISA {
namespace {

template <class V, class Function>
LaneFunction unary(Function) {
  return [](Floats* values, const Floats*, int count) {
    for (int i = 0; i < count; ++i) values[i] = bits_as<Floats>(Function{}(bits_as<V>(values[i])));
  };
}

template <class V, class Function>
LaneFunction binary(Function) {
  return [](Floats* values, const Floats* others, int count) {
    for (int i = 0; i < count; ++i)
      values[i] = bits_as<Floats>(Function{}(bits_as<V>(values[i]), bits_as<V>(others[i])));
  };
}

#define MG_UNARY(V, function) unary<V>([](V x) MG_INLINE_LAMBDA { return function(x); })
#define MG_BINARY(V, function) binary<V>([](V x, V y) MG_INLINE_LAMBDA { return function(x, y); })

// Below kLeastWhole, a quotient of floats never rounds up to a whole number. Others go lane by
// lane.
template <class Real, class T, T (*kExact)(T, T), bool kGivesRemainder>
LaneFunction division() {
  using I = Vec<SignedAs<T>>;
  return binary<I>([](I a, I b) MG_INLINE_LAMBDA {
    if (any(((a | b) >> (std::numeric_limits<Real>::digits - 1) != 0) | (b == 0))) {
      return bits_as<I>(each_lane(kExact, bits_as<Vec<T>>(a), bits_as<Vec<T>>(b)));
    }
    const I quotient = __builtin_convertvector(
        __builtin_convertvector(a, Vec<Real>) / __builtin_convertvector(b, Vec<Real>), I);
    return kGivesRemainder ? a - quotient * b : quotient;
  });
}

template <class V, class T = ElementOf<V>>
MG_INLINE auto to_unsigned(V x) {
  constexpr T kHalf = T(UnsignedAs<T>{1} << (8 * sizeof(T) - 1));
  return __builtin_convertvector(x >= kHalf ? x - 2 * kHalf : x, Vec<SignedAs<T>>);
}

// Rounding first to a double could round twice.
template <class V>
MG_INLINE Doubles to_nearest_float(V integers) {
  return __builtin_convertvector(__builtin_convertvector(integers, Vec<float, kLanesOf<double>>),
                                 Doubles);
}

MG_INLINE Floats widen_half(Int32s x) { return from_float16(truncate<uint16_t>(x)); }
MG_INLINE Int32s narrow_half(Floats x) { return extend<uint16_t>(to_float16(x)); }

template <class V>
MG_INLINE V sign(V x) {
  return x > 0 ? as_vector<V>(1) : x < 0 ? as_vector<V>(-1) : x == 0 ? V{} : x;
}

template <class U>
constexpr ElementOf<U> kLastBit = 8 * sizeof(ElementOf<U>) - 1;

template <class U>
MG_INLINE U shift_left(U x, U count) {
  return count <= kLastBit<U> ? x << (count & kLastBit<U>) : U{};
}
template <class U>
MG_INLINE U shift_right(U x, U count) {
  return count <= kLastBit<U> ? x >> (count & kLastBit<U>) : U{};
}
template <class U, class I = Vec<SignedAs<ElementOf<U>>>>
MG_INLINE I shift_right_signed(U x, U count) {
  return bits_as<I>(x) >> bits_as<I>(count <= kLastBit<U> ? count : splat(kLastBit<U>));
}

template <class V, class T = ElementOf<V>>
MG_INLINE V fmod(V x, V y) {
  const V a = abs(x), b = abs(y), quotient = floor(a / b);
  if (!kHasFma || any(~((quotient < kLeastWhole<T> / 2) & (b < kInfinity<T>)))) {
    return each_lane(MG_LIBM(fmod), x, y);
  }
  // The quotient is right or one too large, and either way the remainder is exact.
  const V rest = fma(-quotient, b, a);
  return with_sign_of(x, rest < 0 ? rest + b : rest);
}

template <class T>
LaneFunction function_of(LaneOp op) {
  using Signed = SignedAs<T>;
  using Unsigned = UnsignedAs<T>;
  using F = Vec<T>;
  using U = Vec<Unsigned>;
  switch (op) {
    case LaneOp::UIntToFloat: return unary<U>([](U x) { return __builtin_convertvector(x, F); });
    case LaneOp::FloatToUInt: return MG_UNARY(F, to_unsigned);
    case LaneOp::IntToFloat32: return MG_UNARY(Vec<int64_t>, to_nearest_float);
    case LaneOp::UIntToFloat32: return MG_UNARY(UInt64s, to_nearest_float);
    case LaneOp::FromFloat16: return MG_UNARY(Int32s, widen_half);
    case LaneOp::ToFloat16: return MG_UNARY(Floats, narrow_half);
    case LaneOp::RoundToBFloat16: return MG_UNARY(Floats, round_to_bfloat16);
    case LaneOp::Sign: return MG_UNARY(F, sign);
    case LaneOp::Floor: return MG_UNARY(F, floor);
    case LaneOp::Ceil: return MG_UNARY(F, ceil);
    case LaneOp::Trunc: return MG_UNARY(F, trunc);
    case LaneOp::Rint: return MG_UNARY(F, rint);
    case LaneOp::Exp: return MG_UNARY(F, exp);
    case LaneOp::Exp2: return MG_UNARY(F, exp2);
    case LaneOp::Expm1: return MG_UNARY(F, expm1);
    case LaneOp::Log: return MG_UNARY(F, log);
    case LaneOp::Log2: return MG_UNARY(F, log2);
    case LaneOp::Log10: return MG_UNARY(F, log10);
    case LaneOp::Log1p: return MG_UNARY(F, log1p);
    case LaneOp::Sin: return MG_UNARY(F, sin);
    case LaneOp::Cos: return MG_UNARY(F, cos);
    case LaneOp::Tan: return MG_UNARY(F, tan);
    case LaneOp::Arcsin: return MG_UNARY(F, arcsin);
    case LaneOp::Arccos: return MG_UNARY(F, arccos);
    case LaneOp::Arctan: return MG_UNARY(F, arctan);
    case LaneOp::Sinh: return MG_UNARY(F, sinh);
    case LaneOp::Cosh: return MG_UNARY(F, cosh);
    case LaneOp::Tanh: return MG_UNARY(F, tanh);
    case LaneOp::Arcsinh: return MG_UNARY(F, arcsinh);
    case LaneOp::Arccosh: return MG_UNARY(F, arccosh);
    case LaneOp::Arctanh: return MG_UNARY(F, arctanh);
    case LaneOp::Erf: return MG_UNARY(F, erf);
    case LaneOp::Erfc: return MG_UNARY(F, erfc);
    case LaneOp::Sigmoid: return MG_UNARY(F, sigmoid);
    case LaneOp::SigmoidDerivative: return MG_UNARY(F, sigmoid_derivative);
    case LaneOp::Gelu: return MG_UNARY(F, gelu);
    case LaneOp::GeluDerivative: return MG_UNARY(F, gelu_derivative);
    case LaneOp::GeluTanh: return MG_UNARY(F, gelu_tanh);
    case LaneOp::Power: return MG_BINARY(F, power);
    case LaneOp::Arctan2: return MG_BINARY(F, arctan2);
    case LaneOp::Fmod: return MG_BINARY(F, fmod);
    case LaneOp::ShiftLeft: return MG_BINARY(U, shift_left);
    case LaneOp::ShiftRight: return MG_BINARY(U, shift_right);
    case LaneOp::IntShiftRight: return MG_BINARY(U, shift_right_signed);
    case LaneOp::IntFloorDivide: return division<T, Signed, floored_quotient, false>();
    case LaneOp::IntRemainder: return division<T, Signed, floored_remainder, true>();
    case LaneOp::IntFmod: return division<T, Signed, truncated_remainder, true>();
    case LaneOp::UIntDivide: return division<T, Unsigned, floored_quotient, false>();
    case LaneOp::UIntRemainder: return division<T, Unsigned, truncated_remainder, true>();
    default: return nullptr;
  }
}

}  // namespace

LaneFunction lane_function(LaneOp op, int lane_bytes) {
  return lane_bytes == 8 ? function_of<double>(op) : function_of<float>(op);
}

}  // namespace mg::cpu::MG_ISA
