// Softmax, its logarithm and logsumexp, over contiguous rows.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// T is float or double.
MG_DECLARE_PER_ISA(template <class T> void softmax_rows(const T* from, T* to, int64_t rows,
                                                        int64_t length, bool takes_log))
MG_DECLARE_PER_ISA(template <class T>
                   void logsumexp_rows(const T* from, T* to, int64_t rows, int64_t length))

}  // namespace mg::cpu
