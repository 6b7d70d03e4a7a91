// Softmax and its logarithm, over contiguous rows.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

MG_DECLARE_PER_ISA(void softmax_rows(const float* from, float* to, int64_t rows, int64_t length);
                   void log_softmax_rows(const float* from, float* to, int64_t rows,
                                         int64_t length))

}  // namespace mg::cpu
