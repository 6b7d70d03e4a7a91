// Scans of floats, with one line in each lane of a vector.
#pragma once

#include <cstdint>

#include "cpu/isa.h"
#include "cpu/kernels/combiner.h"

namespace mg::cpu {

// The most columns that are scanned together.
constexpr int64_t kScanStrip = 256;

template <class T>
struct ScanRoutines {
  // Scans each of `width` neighbouring columns, whose elements are `stride` apart.
  void (*columns)(const T* from, T* to, int64_t length, int64_t stride, int64_t width);
  // Scans rows that follow each other, a vector's worth at a time. Returns how many it has done.
  int64_t (*rows)(const T* from, T* to, int64_t length, int64_t count);
};

// T is float or double.
MG_DECLARE_PER_ISA(template <class T> ScanRoutines<T> scan_routines(Combiner combiner))

}  // namespace mg::cpu
