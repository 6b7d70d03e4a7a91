#include "cpu/kernels/activations_softmax.h"

#include "cpu/simd/softmax.h"
#include "graph/rounding.h"

namespace mg::cpu::MG_ISA {
namespace {

// Short rows go through each pass in groups, so that one's waits overlap the next one's work.
constexpr int64_t kGroupFloats = 2048, kMostGrouped = 32;

// weigh(row, result, peak, next) gives what finish(result, ...) needs.
template <class Weigh, class Finish>
MG_INLINE void for_rows(const float* from, float* to, int64_t rows, int64_t length, Weigh weigh,
                        Finish finish) {
  const int64_t fitting = divide_up(kGroupFloats, length);
  const int64_t group = fitting < kMostGrouped ? fitting : kMostGrouped;
  for (; rows > 0; rows -= group) {
    const int64_t count = rows < group ? rows : group, ahead = rows > group ? group * length : 0;
    float peaks[kMostGrouped], found[kMostGrouped];
    for (int64_t i = 0; i < count; ++i) peaks[i] = row_peak(from + i * length, length);
    for (int64_t i = 0; i < count; ++i)
      found[i] = weigh(from + i * length, to + i * length, peaks[i], from + i * length + ahead);
    for (int64_t i = 0; i < count; ++i) finish(to + i * length, found[i]);
    from += count * length;
    to += count * length;
  }
}

}  // namespace

void softmax_rows(const float* from, float* to, int64_t rows, int64_t length) {
  for_rows(
      from, to, rows, length,
      [=](const float* row, float* result, float peak, const float* next)
          MG_INLINE_LAMBDA { return 1 / float(write_weights(row, result, length, peak, next)); },
      [=](float* result, float factor) MG_INLINE_LAMBDA { scale_row(result, length, factor); });
}

void log_softmax_rows(const float* from, float* to, int64_t rows, int64_t length) {
  for_rows(
      from, to, rows, length,
      [=](const float* row, float* result, float peak, const float* next) MG_INLINE_LAMBDA {
        // The largest element's 1 is kept out of the sum, where it would swamp the rest.
        Int32s peak_counts = {};
        const double rest = sum_over_weights(
            row, length, peak, next, [&](Lanes lanes, Floats x, Floats weight) MG_INLINE_LAMBDA {
              lanes.write(result, x);
              peak_counts -= x == 0;
              return x == 0 ? Floats{} : weight;
            });
        return float(rest / kWeightScale + (sum_lanes(to_floats(peak_counts)) - 1));
      },
      [=](float* result, float rest) MG_INLINE_LAMBDA {
        const Floats log_total = log1p(splat(rest));
        for_lanes(length, [&](Lanes lanes) MG_INLINE_LAMBDA {
          lanes.write(result, lanes.read(result) - log_total);
        });
      });
}

}  // namespace mg::cpu::MG_ISA
