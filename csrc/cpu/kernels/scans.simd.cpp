#include "cpu/kernels/scans.h"

#include "cpu/simd/arithmetic.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/transpose.h"
#include "cpu/sums.h"

namespace mg::cpu::MG_ISA {
namespace {

// Each of these holds the state of a vector of scans. `next` takes one element of each, and gives
// their results.

template <class T, Combiner kCombiner>
struct Running {
  Vec<T> value = splat<T>(kCombiner == Combiner::Multiply  ? 1
                          : kCombiner == Combiner::Minimum ? kInfinity<T>
                                                           : -kInfinity<T>);

  MG_INLINE Vec<T> next(Vec<T> x) {
    if constexpr (kCombiner == Combiner::Multiply) return value *= x;
    return value = kCombiner == Combiner::Minimum ? minimum(value, x) : maximum(value, x);
  }
};

// Sums start from -0, to which adding anything is exact.
template <>
struct Running<float, Combiner::Add> {
  using Wide = Vec<double, kLanes>;
  Wide total = -Wide{};

  MG_INLINE Floats next(Floats x) {
    total += __builtin_convertvector(x, Wide);
    return __builtin_convertvector(total, Floats);
  }
};

template <>
struct Running<double, Combiner::Add> {
  Compensated<Doubles> total = -Doubles{};

  MG_INLINE Doubles next(Doubles x) { return total += x; }
};

template <class T, Combiner kCombiner>
void scan_columns(const T* from, T* to, int64_t length, int64_t stride, int64_t width) {
  Running<T, kCombiner> running[kScanStrip / kLanesOf<T>];
  for (; length > 0; --length, from += stride, to += stride) {
    auto* current = running;
    for_lanes<T>(width, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      lanes.write(to, current++->next(lanes.read(from)));
    });
  }
}

// Squares are transposed, scanned as columns, and transposed back.
template <class T, Combiner kCombiner>
int64_t scan_rows(const T* from, T* to, int64_t length, int64_t count) {
  constexpr int kSide = kLanesOf<T>;
  if (2 * length < kSide) return 0;
  for (int64_t row = 0; row + kSide <= count; row += kSide) {
    Running<T, kCombiner> running;
    for (int64_t start = 0; start < length; start += kSide) {
      const Lanes<T> lanes{start, length - start < kSide ? int(length - start) : kSide};
      Vec<T> square[kSide];
      MG_UNROLL
      for (int i = 0; i < kSide; ++i) square[i] = lanes.read(from + (row + i) * length);
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kSide; ++i) square[i] = running.next(square[i]);
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kSide; ++i) lanes.write(to + (row + i) * length, square[i]);
    }
  }
  return count - count % kSide;
}

template <class T, Combiner kCombiner>
constexpr ScanRoutines<T> kRoutines = {scan_columns<T, kCombiner>, scan_rows<T, kCombiner>};

}  // namespace

template <class T>
ScanRoutines<T> scan_routines(Combiner combiner) {
  switch (combiner) {
    case Combiner::Add: return kRoutines<T, Combiner::Add>;
    case Combiner::Multiply: return kRoutines<T, Combiner::Multiply>;
    case Combiner::Minimum: return kRoutines<T, Combiner::Minimum>;
    case Combiner::Maximum: return kRoutines<T, Combiner::Maximum>;
  }
  return {};
}
template ScanRoutines<float> scan_routines(Combiner);
template ScanRoutines<double> scan_routines(Combiner);

}  // namespace mg::cpu::MG_ISA
