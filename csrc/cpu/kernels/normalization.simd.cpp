#include "cpu/kernels/normalization.h"

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kWidth = kLanesOf<double>;
using Narrow = Vec<float, kWidth>;

MG_INLINE Doubles load_widened(const float* from) {
  return __builtin_convertvector(load<Narrow>(from), Doubles);
}

// From the sums of the elements' distances from `first`, and of their squares.
MG_INLINE Moments moments_about(double first, double sum, double squares, double share) {
  return {first + sum * share, squares - sum * share * sum};
}

template <int Rows>
MG_INLINE void add_rows(const float* first, const float* from, int64_t count, int64_t stride,
                        double* sums, double* squares) {
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    const Doubles origin = load_widened(first + i);
    Doubles sum = load<Doubles>(sums + i), square = load<Doubles>(squares + i);
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Doubles distance = load_widened(from + row * stride + i) - origin;
      sum += distance;
      square = fma(distance, distance, square);
    }
    store(sums + i, sum);
    store(squares + i, square);
  }
  for (; i < count; ++i) {
    for (int row = 0; row < Rows; ++row) {
      const double distance = double{from[row * stride + i]} - first[i];
      sums[i] += distance;
      squares[i] += distance * distance;
    }
  }
}

}  // namespace

void row_moments(const float* from, int64_t count, int64_t length, int64_t stride, Moments* to) {
  const double share = 1 / double(length);
  for (int64_t row = 0; row < count; ++row, from += stride) {
    const double first = from[0];
    Doubles sums[4] = {}, squares[4] = {};
    const auto add = [&](int64_t at, int k) MG_INLINE_LAMBDA {
      const Doubles distance = load_widened(from + at) - first;
      sums[k] += distance;
      squares[k] = fma(distance, distance, squares[k]);
    };
    int64_t i = 0;
    for (; i + 4 * kWidth <= length; i += 4 * kWidth) {
      MG_UNROLL
      for (int k = 0; k < 4; ++k) add(i + k * kWidth, k);
    }
    for (; i + kWidth <= length; i += kWidth) add(i, 0);
    double sum = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    double square = sum_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]));
    for (; i < length; ++i) {
      sum += from[i] - first;
      square += (from[i] - first) * (from[i] - first);
    }
    to[row] = moments_about(first, sum, square, share);
  }
}

void column_moments(const float* from, int64_t count, int64_t length, int64_t stride, Moments* to) {
  double sums[kWidestBlock] = {}, squares[kWidestBlock] = {};
  int64_t row = 0;
  for (; row + 4 <= length; row += 4)
    add_rows<4>(from, from + row * stride, count, stride, sums, squares);
  for (; row < length; ++row) add_rows<1>(from, from + row * stride, count, stride, sums, squares);
  const double share = 1 / double(length);
  for (int64_t i = 0; i < count; ++i) to[i] = moments_about(from[i], sums[i], squares[i], share);
}

void layer_norm_rows(const float* from, const float* weight, const float* bias, float* to,
                     int64_t rows, int64_t length, double eps) {
  // Short rows go through each pass in groups, so that one's waits overlap the next one's work.
  constexpr int64_t kMostGrouped = 8;
  const int64_t group = length <= 256 ? kMostGrouped : 1;
  const double share = 1 / double(length);
  for (; rows > 0; rows -= group) {
    const int64_t count = rows < group ? rows : group;
    Moments moments[kMostGrouped];
    double factors[kMostGrouped];
    row_moments(from, count, length, length, moments);
    for (int64_t row = 0; row < count; ++row)
      factors[row] = 1 / __builtin_sqrt(moments[row].sum_of_squares * share + eps);
    for (int64_t row = 0; row < count; ++row, from += length, to += length) {
      const double mean = moments[row].mean, factor = factors[row];
      int64_t i = 0;
      for (; i + kWidth <= length; i += kWidth) {
        const Narrow unit =
            __builtin_convertvector((load_widened(from + i) - mean) * factor, Narrow);
        store(to + i, unit * load<Narrow>(weight + i) + load<Narrow>(bias + i));
      }
      for (; i < length; ++i) to[i] = float((from[i] - mean) * factor) * weight[i] + bias[i];
    }
  }
}

}  // namespace mg::cpu::MG_ISA
