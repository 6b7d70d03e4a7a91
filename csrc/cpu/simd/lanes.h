// Walks a row of floats or doubles a vector at a time, its ragged end included. For *.simd.cpp
// files.
#pragma once

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {

// The same `count` lanes, from `start`, of any row.
template <class T>
struct Lanes {
  int64_t start;
  int count;

  MG_INLINE Vec<T> read(const T* row) const {
    return count == kLanesOf<T> ? load<Vec<T>>(row + start) : load_first(row + start, count);
  }
  MG_INLINE void write(T* row, Vec<T> v) const {
    count == kLanesOf<T> ? store(row + start, v) : store_first(row + start, v, count);
  }
  MG_INLINE Vec<T> keep(Vec<T> v, Vec<T> filler) const {
    return count == kLanesOf<T> ? v : lane_numbers<T>() < count ? v : filler;
  }
};

template <class T, class Body>
MG_INLINE void for_lanes(int64_t length, Body body) {
  int64_t start = 0;
  for (; start + kLanesOf<T> <= length; start += kLanesOf<T>) body(Lanes<T>{start, kLanesOf<T>});
  if (start < length) body(Lanes<T>{start, static_cast<int>(length - start) & (kLanesOf<T> - 1)});
}

}  // namespace mg::cpu::MG_ISA
