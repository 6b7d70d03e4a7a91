// The ops of a chain that are loops over an array of vectors.
#pragma once

#include "cpu/loops/routines.h"
#include "cpu/simd/math.h"

namespace mg::cpu::MG_ISA {

// values[i] = f(values[i]) or f(values[i], others[i]). Floats stands for any vector.
using LaneFunction = void (*)(Floats* values, const Floats* others, int count);

// Null for an op that works in registers.
LaneFunction lane_function(LaneOp op, int lane_bytes);

}  // namespace mg::cpu::MG_ISA
