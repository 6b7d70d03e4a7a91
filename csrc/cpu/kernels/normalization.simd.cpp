#include "cpu/kernels/normalization.h"

#include "cpu/simd/lanes.h"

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

namespace {

// A row's standard values are (x - mean) * factor. In floats the mean takes two terms, and the
// factor may be out of range.
struct Standardiser {
  double mean, factor;

  // Calls use(lanes, standard values).
  template <class Use>
  MG_INLINE void for_row(const float* x, int64_t length, Use use) const {
    const float high = float(mean), low = float(mean - high), narrow = float(factor);
    if (factor > 0x1p-100 && factor < 0x1p100) {
      return for_lanes<float>(length, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
        use(lanes, ((lanes.read(x) - high) - low) * narrow);
      });
    }
    for (int64_t i = 0; i < length; ++i)
      use(Lanes<float>{i, 1}, splat(float((x[i] - mean) * factor)));
  }
};

MG_INLINE double sum_of_squares(const float* x, int64_t length) {
  Doubles sums[4] = {};
  int64_t i = 0;
  for (; i + 4 * kWidth <= length; i += 4 * kWidth) {
    MG_UNROLL
    for (int k = 0; k < 4; ++k) {
      const Doubles wide = load_widened(x + i + k * kWidth);
      sums[k] = fma(wide, wide, sums[k]);
    }
  }
  double sum = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; i < length; ++i) sum += double{x[i]} * x[i];
  return sum;
}

// Calls visit(offset, standardiser) for each row. Short rows go through each pass in groups, so
// that one's waits overlap the next one's work.
template <class Visit>
MG_INLINE void for_standardised(const NormRows rows, Visit visit) {
  constexpr int64_t kMostGrouped = 8;
  const int64_t length = rows.length, group = length <= 256 ? kMostGrouped : 1;
  const double share = 1 / double(length);
  for (int64_t first = 0; first < rows.count; first += group) {
    const int64_t count = rows.count - first < group ? rows.count - first : group;
    Moments moments[kMostGrouped];
    double factors[kMostGrouped];
    if (rows.is_centred) row_moments(rows.x + first * length, count, length, length, moments);
    for (int64_t i = 0; i < count; ++i) {
      if (!rows.is_centred) moments[i] = {0, sum_of_squares(rows.x + (first + i) * length, length)};
      factors[i] = 1 / __builtin_sqrt(moments[i].sum_of_squares * share + rows.eps);
    }
    for (int64_t i = 0; i < count; ++i)
      visit((first + i) * length, Standardiser{moments[i].mean, factors[i]});
  }
}

}  // namespace

void normalise_rows(const NormRows& rows, const float* bias, float* to) {
  const float* weight = rows.weight;
  for_standardised(rows, [&](int64_t at, Standardiser row) MG_INLINE_LAMBDA {
    row.for_row(rows.x + at, rows.length, [&](Lanes<float> lanes, Floats unit) MG_INLINE_LAMBDA {
      const Floats scaled = unit * lanes.read(weight);
      lanes.write(to + at, bias ? scaled + lanes.read(bias) : scaled);
    });
  });
}

void differentiate_rows(const NormRows& rows, const float* grad, float* of_x, float* of_weight,
                        float* of_bias) {
  const float* weight = rows.weight;
  const int64_t length = rows.length;
  for (int64_t i = 0; i < length; ++i) of_weight[i] = of_bias[i] = 0;
  for_standardised(rows, [&](int64_t at, Standardiser row) MG_INLINE_LAMBDA {
    Floats along_ones = {}, along_values = {};
    row.for_row(rows.x + at, length, [&](Lanes<float> lanes, Floats values) MG_INLINE_LAMBDA {
      const Floats given = lanes.read(grad + at), unit = lanes.keep(values, Floats{});
      const Floats weighted = given * lanes.read(weight);
      along_ones += weighted;
      along_values = fma(weighted, unit, along_values);
      lanes.write(of_x + at, unit);
      lanes.write(of_weight, fma(given, unit, lanes.read(of_weight)));
      lanes.write(of_bias, given + lanes.read(of_bias));
    });
    const float mean = rows.is_centred ? sum_lanes(along_ones) / length : 0;
    const float slope = sum_lanes(along_values) / length;
    // Two floats hold any factor.
    const float power = row.factor < 0x1p-100 ? 0x1p-40f : row.factor > 0x1p100 ? 0x1p40f : 1;
    const float factor = float(row.factor / power);
    for_lanes<float>(length, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
      const Floats weighted = lanes.read(grad + at) * lanes.read(weight);
      lanes.write(of_x + at, (weighted - mean - lanes.read(of_x + at) * slope) * factor * power);
    });
  });
}

}  // namespace mg::cpu::MG_ISA
