// How a loop computes an op.
#pragma once

#include "cpu/loops/routines.h"

namespace mg::cpu {

// The ways in which lowering.cpp turns an op into lane ops.
enum class Form : uint8_t {
  Access,  // a view, a join or a count, which fusion turns into the loop's accesses
  // These apply the LoopOp's lane op for the operands' type.
  Direct,
  Wrapping,  // the low bits of an integer result depend only on those of the operands
  Bitwise,
  Extreme,  // unsigned integers are compared as signed ones
  Power,
  // These have lane ops of their own.
  Negative,
  Abs,
  Sign,
  Invert,
  Reciprocal,
  Rsqrt,
  IsNan,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Where,
  Cast,
  Bitcast,
  Real,
  Imag,
  Complex,
  Reduction,
};

struct LoopOp {
  Form form = Form::Access;
  LaneOp of_floats = LaneOp::End, of_signed = LaneOp::End, of_unsigned = of_signed;
  ReduceOp reduction = ReduceOp::Sum;
};

}  // namespace mg::cpu
