#include "cpu/kernels/activations_softmax.h"

#include "cpu/simd/softmax.h"
#include "graph/rounding.h"

namespace mg::cpu::MG_ISA {
namespace {

// Short rows go through each pass in groups, so that one's waits overlap the next one's work.
constexpr int64_t kGroupElements = 2048, kMostGrouped = 32;

// weigh(row, result, peak, next) gives what finish(result, ...) needs.
template <class T, class Weigh, class Finish>
MG_INLINE void for_rows(const T* from, T* to, int64_t rows, int64_t length, Weigh weigh,
                        Finish finish) {
  const int64_t fitting = divide_up(kGroupElements, length);
  const int64_t group = fitting < kMostGrouped ? fitting : kMostGrouped;
  for (; rows > 0; rows -= group) {
    const int64_t count = rows < group ? rows : group, ahead = rows > group ? group * length : 0;
    T peaks[kMostGrouped], found[kMostGrouped];
    for (int64_t i = 0; i < count; ++i) peaks[i] = row_peak(from + i * length, length);
    for (int64_t i = 0; i < count; ++i)
      found[i] = weigh(from + i * length, to + i * length, peaks[i], from + i * length + ahead);
    for (int64_t i = 0; i < count; ++i) finish(to + i * length, found[i]);
    from += count * length;
    to += count * length;
  }
}

template <class T>
void write_softmax(const T* from, T* to, int64_t rows, int64_t length) {
  for_rows(
      from, to, rows, length,
      [=](const T* row, T* result, T peak, const T* next)
          MG_INLINE_LAMBDA { return 1 / T(write_weights(row, result, length, peak, next)); },
      [=](T* result, T factor) MG_INLINE_LAMBDA { scale_row(result, length, factor); });
}

// The sum of exp(x - peak), less the largest element's 1, which would swamp a small rest. It also
// calls visit(lanes, x - peak).
template <class T, class Visit>
MG_INLINE T sum_but_peak(const T* row, int64_t length, T peak, const T* next, Visit visit) {
  Vec<SignedAs<T>> peak_counts = {};
  const double rest = sum_over_weights(
      row, length, peak, next, [&](Lanes<T> lanes, Vec<T> x, Vec<T> weight) MG_INLINE_LAMBDA {
        visit(lanes, x);
        peak_counts -= x == 0;
        return x == 0 ? Vec<T>{} : weight;
      });
  return T(rest / kWeightScale<T> + (sum_lanes(peak_counts) - 1));
}

template <class T>
void write_log_softmax(const T* from, T* to, int64_t rows, int64_t length) {
  for_rows(
      from, to, rows, length,
      [=](const T* row, T* result, T peak, const T* next) MG_INLINE_LAMBDA {
        return sum_but_peak(row, length, peak, next,
                            [&](Lanes<T> lanes, Vec<T> x)
                                MG_INLINE_LAMBDA { lanes.write(result, x); });
      },
      [=](T* result, T rest) MG_INLINE_LAMBDA {
        const Vec<T> log_total = log1p(splat(rest));
        for_lanes<T>(length, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
          lanes.write(result, lanes.read(result) - log_total);
        });
      });
}

}  // namespace

template <class T>
void softmax_rows(const T* from, T* to, int64_t rows, int64_t length, bool takes_log) {
  takes_log ? write_log_softmax(from, to, rows, length) : write_softmax(from, to, rows, length);
}
template void softmax_rows(const float*, float*, int64_t, int64_t, bool);
template void softmax_rows(const double*, double*, int64_t, int64_t, bool);

template <class T>
void logsumexp_rows(const T* from, T* to, int64_t rows, int64_t length) {
  for_lanes<T>(rows, [&](Lanes<T> group) {
    T peaks[kLanesOf<T>] = {}, rests[kLanesOf<T>] = {};
    for (int i = 0; i < group.count; ++i) {
      const T* row = from + (group.start + i) * length;
      peaks[i] = row_peak(row, length);
      if (peaks[i] - peaks[i] == 0) {
        rests[i] = sum_but_peak(row, length, peaks[i], row + length, [](Lanes<T>, Vec<T>) {});
      } else {  // the result is that infinity, unless there is a NaN
        for (int64_t k = 0; k < length; ++k) rests[i] += row[k] == row[k] ? 0 : row[k];
      }
    }
    group.write(to, log1p(load<Vec<T>>(rests)) + load<Vec<T>>(peaks));
  });
}
template void logsumexp_rows(const float*, float*, int64_t, int64_t);
template void logsumexp_rows(const double*, double*, int64_t, int64_t);

}  // namespace mg::cpu::MG_ISA
