#include "cpu/dense/attention_routines.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/softmax.h"
#include "cpu/simd/transpose.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kMostVectors = kVectorRegisters / 8;

template <class T>
MG_INLINE Vec<T> read(const T* from) {
  return load<Vec<T>>(from);
}

template <class T>
MG_INLINE Lanes<T> lanes_at(int64_t start, int64_t end) {
  return {start, end - start < kLanesOf<T> ? int(end - start) : kLanesOf<T>};
}

template <class T, int Rows, int Vectors>
MG_INLINE void multiply_tile(const VectorProduct<T>& p, int64_t first_row, int64_t column) {
  const T *a = p.a.from(first_row, 0).data, *b = p.b + column;
  const int64_t row_stride = p.a.row_stride, a_step = p.a.column_stride, b_step = p.b_stride;
  Vec<T> sums[Rows][Vectors];
  MG_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Vec<T>{};
  _Pragma("GCC unroll 1") for (int64_t k = p.depth; k > 0; --k, a += a_step, b += b_step) {
    Vec<T> right[Vectors];
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) right[v] = read(b + v * kLanesOf<T>);
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec<T> left = splat(a[row * row_stride]);
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[row][v] = fma(left, right[v], sums[row][v]);
    }
  }
  const int64_t stride = p.result.stride;
  T* const result = p.result.data + first_row * stride + column;
  if (p.accumulates) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec<T> factor = p.factors ? read(p.factors + column + v * kLanesOf<T>) : splat(T{1});
      MG_UNROLL
      for (int row = 0; row < Rows; ++row)
        sums[row][v] = fma(read(result + row * stride + v * kLanesOf<T>), factor, sums[row][v]);
    }
  }
  MG_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    store(result + i / Vectors * stride + i % Vectors * kLanesOf<T>,
          sums[i / Vectors][i % Vectors]);
}

template <class T, int Vectors = kMostVectors>
void multiply_strip(const VectorProduct<T>& p, int64_t column) {
  if constexpr (Vectors > 1) {
    if (p.result.columns - column < Vectors * kLanesOf<T>)
      return multiply_strip<T, Vectors - 1>(p, column);
  }
  const int64_t rows = p.result.rows;
  int64_t row = 0;
  for (; rows - row >= 6 && rows - row != 8; row += 6) multiply_tile<T, 6, Vectors>(p, row, column);
  for (; rows - row >= 4; row += 4) multiply_tile<T, 4, Vectors>(p, row, column);
  for (; rows - row >= 2; row += 2) multiply_tile<T, 2, Vectors>(p, row, column);
  if (row < rows) multiply_tile<T, 1, Vectors>(p, row, column);
}

template <class T>
void multiply(const VectorProduct<T>& product) {
  for (int64_t column = 0; column < product.result.columns; column += kMostVectors * kLanesOf<T>)
    multiply_strip(product, column);
}

template <class T>
void transpose_block(const T* from, int64_t stride, const Block<T>& target) {
  const Block<T> to = target;
  for (int64_t column = 0; column < to.columns; column += kLanesOf<T>) {
    for (int64_t row = 0; row < to.rows; row += kLanesOf<T>) {
      Vec<T> square[kLanesOf<T>];
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i) square[i] = read(from + (column + i) * stride + row);
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i)
        store(to.data + (row + i) * to.stride + column, square[i]);
    }
  }
}

template <class T>
void read_columns(const T* const* rows, int64_t length, T factor, const Block<T>& target) {
  const Block<T> to = target;
  for (int64_t column = 0; column < to.columns; column += kLanesOf<T>) {
    for_lanes<T>(length, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      Vec<T> square[kLanesOf<T>];
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i)
        square[i] = lanes.keep(lanes.read(rows[column + i]) * factor, Vec<T>{});
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i)
        store(to.data + (lanes.start + i) * to.stride + column, square[i]);
    });
  }
}

template <class T>
bool write_columns(const Block<T>& source, const T* factors, T* const* rows, int64_t count,
                   int64_t length) {
  const Block<T> from = source;
  bool is_finite = true;
  for (int64_t column = 0; column < count; column += kLanesOf<T>) {
    const Lanes<T> columns = lanes_at<T>(column, count);
    const Vec<T> factor = read(factors + column);
    Vec<T> zeros = {};
    for_lanes<T>(length, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      Vec<T> square[kLanesOf<T>];
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i) {
        square[i] = read(from.data + (lanes.start + i) * from.stride + column) * factor;
        zeros = fma(square[i], Vec<T>{}, zeros);
      }
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i) {
        if (i < columns.count) lanes.write(rows[column + i], square[i]);
      }
    });
    is_finite &= !any(columns.keep(zeros, Vec<T>{}) != 0);
  }
  return is_finite;
}

template <class T>
bool scale(const T* from, int64_t count, T factor, T* to, bool pads) {
  Vec<T> zeros = {};
  for_lanes<T>(count, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    const Vec<T> x = lanes.keep(lanes.read(from) * factor, Vec<T>{});
    pads ? store(to + lanes.start, x) : lanes.write(to, x);
    zeros += x - x;
  });
  return !any(zeros != zeros);
}

template <class T>
int64_t first_above(const T* mask, int64_t begin, int64_t end, T bound) {
  const auto is_above = [&](int k) MG_INLINE_LAMBDA {
    return !(read(mask + begin + k * kLanesOf<T>) <= bound);
  };
  while (begin + 4 * kLanesOf<T> <= end &&
         !any(is_above(0) | is_above(1) | is_above(2) | is_above(3)))
    begin += 4 * kLanesOf<T>;
  while (begin + kLanesOf<T> <= end && !any(is_above(0))) begin += kLanesOf<T>;
  while (begin < end && mask[begin] <= bound) ++begin;
  return begin;
}

// Lane i of the result is the sum of the lanes of vector i.
template <class V, int N>
MG_INLINE V sum_each(const V (&vectors)[N]) {
  if constexpr (N == 1) {
    return vectors[0];
  } else {
    V halved[N / 2];
    MG_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      halved[i] = shuffle<even_lane>(vectors[2 * i], vectors[2 * i + 1]) +
                  shuffle<odd_lane>(vectors[2 * i], vectors[2 * i + 1]);
    }
    return sum_each(halved);
  }
}

template <class T>
void score_rows(const Matrix<T>& queries, const Matrix<T>& keys, int64_t depth,
                const Block<T>& scores) {
  for (int64_t first = 0; first < scores.columns; first += kLanesOf<T>) {
    // Past the last key, that one is read again.
    const T* rows[kLanesOf<T>];
    for (int i = 0; i < kLanesOf<T>; ++i)
      rows[i] = keys.from(first + i < scores.columns ? first + i : scores.columns - 1, 0).data;
    for (int64_t query = 0; query < scores.rows; ++query) {
      Vec<T> sums[kLanesOf<T>];
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i) sums[i] = Vec<T>{};
      _Pragma("GCC unroll 1") for (int64_t k = 0; k < depth; k += kLanesOf<T>) {
        const Vec<T> factor = read(queries.from(query, k).data);
        MG_UNROLL
        for (int i = 0; i < kLanesOf<T>; ++i) sums[i] = fma(factor, read(rows[i] + k), sums[i]);
      }
      store(scores.data + query * scores.stride + first, sum_each(sums));
    }
  }
}

template <class V, class T>
MG_INLINE V masked(V score, V mask, T floor) {
  return mask <= floor ? mask : score + mask;
}

// What is taken from the scores. While all are -inf their weights are zero, and not yet NaN.
template <class V, class T = ElementOf<V>>
MG_INLINE V shift_of(V peak) {
  return peak == -kInfinity<T> ? V{} : peak;
}

template <class V, class T = ElementOf<V>>
MG_INLINE V exp_of_negative(V x) {
  V weight[] = {x};
  to_weights(weight);
  return weight[0] * (1 / kWeightScale<T>);
}

template <class T>
void weigh_rows(const Block<T>& scores, const Masking<T>& masking, int64_t first_key,
                const RunningSoftmax<T>& softmax) {
  const Vec<T> lowest = splat(-kInfinity<T>);
  for (int64_t query = 0; query < scores.rows; ++query) {
    T* row = scores.data + query * scores.stride;
    const int64_t count = masking.counts[query] - first_key;
    const Vec<T> before = splat(softmax.peaks[query]);
    Vec<T> peaks = before, totals = {};
    for (int64_t i = 0; i < scores.columns; i += kLanesOf<T>) {
      const Lanes<T> lanes = lanes_at<T>(i, scores.columns);
      Vec<T> x = read(row + i);
      if (masking.rows) x = masked(x, lanes.read(masking.rows[query] + first_key), masking.floor);
      const SignedAs<T> seen = count - i < lanes.count ? count - i : lanes.count;
      store(row + i, x = lane_numbers<T>() < seen ? x : lowest);
      peaks = at_least(x, peaks);
    }
    softmax.peaks[query] = fold_lanes(peaks, [](Vec<T> a, Vec<T> b) { return at_least(a, b); });
    const Vec<T> shift = shift_of(splat(softmax.peaks[query]));
    for (int64_t i = 0; i < scores.columns; i += kLanesOf<T>) {
      Vec<T> weight[] = {read(row + i) - shift};
      to_weights(weight);
      store(row + i, weight[0]);
      totals += weight[0];
    }
    const T factor = softmax.factors[query] = exp_of_negative(before - shift)[0];
    softmax.totals[query] = softmax.totals[query] * factor + sum_lanes(totals);
  }
}

// Replaces each vector x of the block by change(x, its part of the mask). Unless the floor says
// otherwise, zeros must change nothing.
template <class T, class Change>
MG_INLINE void with_mask(const Block<T> block, const Masking<T> masking, int64_t first_key,
                         Change change) {
  const auto is_idle = [&](Vec<T> mask)
                           MG_INLINE_LAMBDA { return !any(mask != 0) && !(masking.floor >= 0); };
  for (int64_t column = 0; column < block.columns; column += kLanesOf<T>) {
    for_lanes<T>(block.rows, [&](Lanes<T> keys) MG_INLINE_LAMBDA {
      T* at = block.data + keys.start * block.stride + column;
      const auto apply = [&](int i, Vec<T> mask) MG_INLINE_LAMBDA {
        store(at + i * block.stride, change(read(at + i * block.stride), mask));
      };
      keys.start += first_key;
      if (masking.is_same_for_all) {
        if (is_idle(keys.read(masking.rows[0]))) return;
        for (int i = 0; i < keys.count; ++i) apply(i, splat(masking.rows[0][keys.start + i]));
        return;
      }
      Vec<T> square[kLanesOf<T>];
      BitsOf<Vec<T>> bits = {};
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i)
        bits |= bits_as<BitsOf<Vec<T>>>(square[i] = keys.read(masking.rows[column + i]));
      if (is_idle(bits_as<Vec<T>>(bits))) return;
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i) {
        if (i < keys.count) apply(i, square[i]);
      }
    });
  }
}

template <class T>
void mask_columns(const Block<T>& block, const Masking<T>& masking, int64_t first_key) {
  const Block<T> scores = block;
  if (masking.rows) {
    with_mask(scores, masking, first_key,
              [floor = masking.floor](Vec<T> x, Vec<T> mask)
                  MG_INLINE_LAMBDA { return masked(x, mask, floor); });
  }
  const int64_t seen_by_all = masking.least_count - first_key;
  if (seen_by_all >= scores.rows) return;
  for (int64_t column = 0; column < scores.columns; column += kLanesOf<T>) {
    Vec<SignedAs<T>> counts = {};
    for (int i = 0; i < kLanesOf<T>; ++i) counts[i] = masking.counts[column + i] - first_key;
    for (SignedAs<T> key = seen_by_all > 0 ? seen_by_all : 0; key < scores.rows; ++key) {
      T* at = scores.data + key * scores.stride + column;
      store(at, key < counts ? read(at) : splat(-kInfinity<T>));
    }
  }
}

template <class T>
void clear_replaced(const Block<T>& grads, const Masking<T>& masking, int64_t first_key) {
  with_mask(grads, masking, first_key,
            [floor = masking.floor](Vec<T> x, Vec<T> mask)
                MG_INLINE_LAMBDA { return mask <= floor ? Vec<T>{} : x; });
}

// Calls use(offset, weight) down a column of vectors, several of whose weights are made at once.
template <class T, class Use>
MG_INLINE void for_weights(const T* column, int64_t rows, int64_t stride, Vec<T> shift, Use use) {
  constexpr int kAtOnce = 4;
  int64_t row = 0;
  for (; row + kAtOnce <= rows; row += kAtOnce) {
    Vec<T> weights[kAtOnce];
    MG_UNROLL
    for (int i = 0; i < kAtOnce; ++i) weights[i] = read(column + (row + i) * stride) - shift;
    to_weights(weights);
    MG_UNROLL
    for (int i = 0; i < kAtOnce; ++i) use((row + i) * stride, weights[i], i % 2);
  }
  for (; row < rows; ++row) {
    Vec<T> weight[] = {read(column + row * stride) - shift};
    to_weights(weight);
    use(row * stride, weight[0], 0);
  }
}

template <class T>
void weigh_columns(const Block<T>& block, const RunningSoftmax<T>& softmax) {
  const auto [data, rows, columns, stride] = block;
  for (int64_t column = 0; column < columns; column += kLanesOf<T>) {
    T* scores = data + column;
    const Vec<T> before = read(softmax.peaks + column);
    Vec<T> peaks[] = {at_least(read(scores + (rows - 1) * stride), before), before}, totals[2] = {};
    for (int64_t row = 0; row + 2 <= rows; row += 2) {
      peaks[0] = at_least(read(scores + row * stride), peaks[0]);
      peaks[1] = at_least(read(scores + (row + 1) * stride), peaks[1]);
    }
    const Vec<T> peak = at_least(peaks[0], peaks[1]), shift = shift_of(peak);
    for_weights(scores, rows, stride, shift, [&](int64_t at, Vec<T> w, int i) MG_INLINE_LAMBDA {
      store(scores + at, w);
      totals[i] += w;
    });
    const Vec<T> factor = exp_of_negative(before - shift);
    store(softmax.peaks + column, peak);
    store(softmax.factors + column, factor);
    store(softmax.totals + column,
          fma(read(softmax.totals + column), factor, totals[0] + totals[1]));
  }
}

template <class T>
void find_peaks(const Block<T>& block, const T* grads, const SoftmaxSums<T>& sums) {
  const auto [scores, rows, columns, stride] = block;
  for (int64_t column = 0; column < columns; column += kLanesOf<T>) {
    Vec<T> peak = read(sums.peaks + column), shift = read(sums.shifts + column);
    for (int64_t row = 0, at = column; row < rows; ++row, at += stride) {
      shift = read(scores + at) > peak ? read(grads + at) : shift;
      peak = at_least(read(scores + at), peak);
    }
    store(sums.peaks + column, peak);
    store(sums.shifts + column, shift);
  }
}

template <class T>
void sum_weights(const Block<T>& block, const T* grads, const SoftmaxSums<T>& sums) {
  for (int64_t column = 0; column < block.columns; column += kLanesOf<T>) {
    T* scores = block.data + column;
    const Vec<T> shift = read(sums.shifts + column);
    Vec<T> totals[2] = {}, means[2] = {};
    for_weights(scores, block.rows, block.stride, read(sums.peaks + column),
                [&](int64_t at, Vec<T> weight, int i) MG_INLINE_LAMBDA {
                  weight *= 1 / kWeightScale<T>;
                  store(scores + at, weight);
                  totals[i] += weight;
                  means[i] = fma(weight, read(grads + column + at) - shift, means[i]);
                });
    store(sums.totals + column, read(sums.totals + column) + (totals[0] + totals[1]));
    store(sums.means + column, read(sums.means + column) + (means[0] + means[1]));
  }
}

template <class T>
void differentiate(const Block<T>& block, T* grads, const SoftmaxSums<T>& sums, bool is_guarded) {
  const auto [weights, rows, columns, stride] = block;
  for (int64_t column = 0; column < columns; column += kLanesOf<T>) {
    const Vec<T> share = 1 / read(sums.totals + column), shift = read(sums.shifts + column);
    const Vec<T> mean = read(sums.means + column) * share;
    const auto is_cleared = (share != share) & SignedAs<T>(-is_guarded);
    for (int64_t row = 0, at = column; row < rows; ++row, at += stride) {
      const Vec<T> weight = read(weights + at) * share;
      store(weights + at, is_cleared ? Vec<T>{} : weight);
      store(grads + at, is_cleared ? Vec<T>{} : weight * ((read(grads + at) - shift) - mean));
    }
  }
}

// Converts whole vectors where they lie, and the rest in a copy.
template <class In, class From, class To, class Convert>
MG_INLINE void convert_row(const From* from, int64_t count, To* to, Convert convert) {
  for (; count >= kLanes; count -= kLanes, from += kLanes, to += kLanes)
    store(to, convert(load<In>(from)));
  if (count == 0) return;
  In rest = {};
  __builtin_memcpy(&rest, from, count * sizeof(From));
  const auto converted = convert(rest);
  __builtin_memcpy(to, &converted, count * sizeof(To));
}

}  // namespace

void widen_row(const uint16_t* from, int64_t count, bool is_bfloat16, float* to) {
  convert_row<Halves>(from, count, to, [&](Halves x) MG_INLINE_LAMBDA {
    return is_bfloat16 ? bits_as<Floats>(bits_as<UInt32s>(extend<uint16_t>(x)) << 16)
                       : from_float16(x);
  });
}

void narrow_row(const float* from, int64_t count, bool is_bfloat16, uint16_t* to) {
  convert_row<Floats>(from, count, to, [&](Floats x) MG_INLINE_LAMBDA {
    return is_bfloat16
               ? truncate<uint16_t>(bits_as<Int32s>(bits_as<UInt32s>(round_to_bfloat16(x)) >> 16))
               : to_float16(x);
  });
}

template <class T>
const AttentionRoutines<T>& attention_table() {
  static constexpr AttentionRoutines<T> table{kLanesOf<T>,   kMostVectors * kLanesOf<T>,
                                              multiply,      transpose_block,
                                              read_columns,  write_columns,
                                              scale,         first_above,
                                              score_rows,    weigh_rows,
                                              mask_columns,  weigh_columns,
                                              find_peaks,    sum_weights,
                                              differentiate, clear_replaced};
  return table;
}
template const AttentionRoutines<float>& attention_table();
template const AttentionRoutines<double>& attention_table();

}  // namespace mg::cpu::MG_ISA
