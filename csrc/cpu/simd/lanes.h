// Walks a row of floats a vector at a time, its ragged end included. For *.simd.cpp files.
#pragma once

#include "cpu/simd/vec.h"

#define MG_INLINE_LAMBDA __attribute__((always_inline))

namespace mg::cpu::MG_ISA {

// The same `count` lanes, from `start`, of any row.
struct Lanes {
  int64_t start;
  int count;

  MG_INLINE Floats read(const float* row) const {
    return count == kLanes ? load(row + start) : load_first(row + start, count);
  }
  MG_INLINE void write(float* row, Floats v) const {
    count == kLanes ? store(row + start, v) : store_first(row + start, v, count);
  }
  MG_INLINE Floats keep(Floats v, Floats filler) const {
    return count == kLanes ? v : lane_numbers() < count ? v : filler;
  }
};

template <class Body>
MG_INLINE void for_lanes(int64_t length, Body body) {
  int64_t start = 0;
  for (; start + kLanes <= length; start += kLanes) body(Lanes{start, kLanes});
  if (start < length) body(Lanes{start, static_cast<int>(length - start) & (kLanes - 1)});
}

}  // namespace mg::cpu::MG_ISA
