#include "cpu/loops/lane_functions.h"

#include "cpu/simd/convert.h"
#include "cpu/simd/divide.h"

namespace mg::cpu::MG_ISA {
namespace {

template <Floats (*kFunction)(Floats)>
void unary(Floats* values, const Floats*, int count) {
  for (int i = 0; i < count; ++i) values[i] = kFunction(values[i]);
}

template <Floats (*kFunction)(Floats, Floats)>
void binary(Floats* values, const Floats* others, int count) {
  for (int i = 0; i < count; ++i) values[i] = kFunction(values[i], others[i]);
}

// Below 2^23, a quotient of floats never rounds up to a whole number. Others go lane by lane.
template <class T, T (*kExact)(T, T), bool kGivesRemainder>
void divide(Floats* values, const Floats* others, int count) {
  for (int i = 0; i < count; ++i) {
    const Int32s a = bits_as<Int32s>(values[i]), b = bits_as<Int32s>(others[i]);
    if (any(((a | b) >> 23 != 0) | (b == 0))) {
      values[i] = bits_as<Floats>(each_lane(kExact, bits_as<Vec<T>>(a), bits_as<Vec<T>>(b)));
      continue;
    }
    const Int32s quotient = __builtin_convertvector(to_floats(a) / to_floats(b), Int32s);
    values[i] = bits_as<Floats>(kGivesRemainder ? a - quotient * b : quotient);
  }
}

MG_INLINE UInt32s as_uint(Floats x) { return bits_as<UInt32s>(x); }

MG_INLINE Floats uint_to_float(Floats x) { return __builtin_convertvector(as_uint(x), Floats); }
MG_INLINE Floats float_to_uint(Floats x) {
  return bits_as<Floats>(__builtin_convertvector(x >= 0x1p31f ? x - 0x1p32f : x, Int32s));
}
MG_INLINE Floats widen_half(Floats x) {
  return from_float16(truncate<uint16_t>(bits_as<Int32s>(x)));
}
MG_INLINE Floats narrow_half(Floats x) { return bits_as<Floats>(extend<uint16_t>(to_float16(x))); }
MG_INLINE Floats sign(Floats x) {
  return x > 0.f ? splat(1.f) : x < 0.f ? splat(-1.f) : x == 0.f ? Floats{} : x;
}

MG_INLINE Floats shift_left(Floats x, Floats count) {
  return bits_as<Floats>(as_uint(count) < 32 ? as_uint(x) << (as_uint(count) & 31) : UInt32s{});
}
MG_INLINE Floats shift_right(Floats x, Floats count) {
  return bits_as<Floats>(as_uint(count) < 32 ? as_uint(x) >> (as_uint(count) & 31) : UInt32s{});
}
MG_INLINE Floats shift_right_signed(Floats x, Floats count) {
  const Int32s bounded = as_uint(count) < 32 ? bits_as<Int32s>(count) : splat(31);
  return bits_as<Floats>(bits_as<Int32s>(x) >> bounded);
}

MG_INLINE Floats fmod(Floats x, Floats y) {
  const Floats a = abs(x), b = abs(y), quotient = floor(a / b);
  if (!kHasFma || any(~((quotient < 0x1p22f) & (b < kInfinity)))) {
    return each_lane([](float u, float v) { return __builtin_fmodf(u, v); }, x, y);
  }
  // The quotient is right or one too large, and either way the remainder is exact.
  const Floats rest = fma(-quotient, b, a);
  return with_sign_of(x, rest < 0.f ? rest + b : rest);
}

}  // namespace

LaneFunction lane_function(LaneOp op) {
  switch (op) {
    case LaneOp::UIntToFloat: return unary<uint_to_float>;
    case LaneOp::FloatToUInt: return unary<float_to_uint>;
    case LaneOp::FromFloat16: return unary<widen_half>;
    case LaneOp::ToFloat16: return unary<narrow_half>;
    case LaneOp::RoundToBFloat16: return unary<round_to_bfloat16>;
    case LaneOp::Sign: return unary<sign>;
    case LaneOp::Floor: return unary<floor>;
    case LaneOp::Ceil: return unary<ceil>;
    case LaneOp::Trunc: return unary<trunc>;
    case LaneOp::Rint: return unary<rint>;
    case LaneOp::Exp: return unary<exp>;
    case LaneOp::Exp2: return unary<exp2>;
    case LaneOp::Expm1: return unary<expm1>;
    case LaneOp::Log: return unary<log>;
    case LaneOp::Log2: return unary<log2>;
    case LaneOp::Log10: return unary<log10>;
    case LaneOp::Log1p: return unary<log1p>;
    case LaneOp::Sin: return unary<sin>;
    case LaneOp::Cos: return unary<cos>;
    case LaneOp::Tan: return unary<tan>;
    case LaneOp::Arcsin: return unary<arcsin>;
    case LaneOp::Arccos: return unary<arccos>;
    case LaneOp::Arctan: return unary<arctan>;
    case LaneOp::Sinh: return unary<sinh>;
    case LaneOp::Cosh: return unary<cosh>;

    case LaneOp::Arcsinh: return unary<arcsinh>;
    case LaneOp::Arccosh: return unary<arccosh>;
    case LaneOp::Arctanh: return unary<arctanh>;
    case LaneOp::Erf: return unary<erf>;
    case LaneOp::Erfc: return unary<erfc>;
    case LaneOp::Sigmoid: return unary<sigmoid>;
    case LaneOp::Gelu: return unary<gelu>;
    case LaneOp::GeluTanh: return unary<gelu_tanh>;
    case LaneOp::Power: return binary<power>;
    case LaneOp::Arctan2: return binary<arctan2>;
    case LaneOp::Fmod: return binary<fmod>;
    case LaneOp::ShiftLeft: return binary<shift_left>;
    case LaneOp::ShiftRight: return binary<shift_right>;
    case LaneOp::IntShiftRight: return binary<shift_right_signed>;
    case LaneOp::IntFloorDivide: return divide<int32_t, floored_quotient, false>;
    case LaneOp::IntRemainder: return divide<int32_t, floored_remainder, true>;
    case LaneOp::IntFmod: return divide<int32_t, truncated_remainder, true>;
    case LaneOp::UIntDivide: return divide<uint32_t, floored_quotient, false>;
    case LaneOp::UIntRemainder: return divide<uint32_t, truncated_remainder, true>;
    default: return nullptr;
  }
}

}  // namespace mg::cpu::MG_ISA
