// The inner loops of quantisation to bytes.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

struct Extremes {
  float low = 0, high = 0;
};

struct EncodingRoutines {
  // Of the numbers and 0. Both are NaN if any number is.
  Extremes (*extremes)(const float* x, int64_t count);
  // rint(x / scale) + zero, within a byte's range. NaN gives 0.
  void (*quantize)(const float* x, int64_t count, float scale, float zero, uint8_t* levels);
};

MG_DECLARE_PER_ISA(const EncodingRoutines& encoding_table())

}  // namespace mg::cpu
