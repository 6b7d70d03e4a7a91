// The vectorised inner loop of the inverse.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// row[j] += the sum over k below `count` of factors[k] * others[k * length + j]
MG_DECLARE_PER_ISA(void add_rows(double* row, const double* factors, const double* others,
                                 int64_t count, int64_t length))

}  // namespace mg::cpu
