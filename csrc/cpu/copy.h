// Copies between strided planes of elements.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// Steps are in bytes, and may be zero or negative.
struct Plane {
  std::byte* data;
  int64_t row_step, column_step;

  std::byte* at(int64_t row, int64_t column = 0) const {
    return data + row * row_step + column * column_step;
  }
};

// Elements have 1, 2, 4, 8 or 16 bytes. The planes do not overlap.
MG_DECLARE_PER_ISA(void copy_plane(Plane to, Plane from, int64_t rows, int64_t columns,
                                   int64_t itemsize))

}  // namespace mg::cpu
