// The register tile of matrix products, and the loops around it.
#include "cpu/dense/finish.h"
#include "cpu/dense/registers.h"
#include "cpu/simd/transpose.h"
#include "cpu/sums.h"
#include "graph/rounding.h"

namespace mg::cpu::MG_ISA {
namespace {

// A tile's sums, one row of the panel and one broadcast element fill the registers.
constexpr int kTileRows = 6, kNarrowTileRows = 8;
constexpr int kTileVectors = kVectorRegisters / 8;
template <class T>
constexpr int kPanelWidth = kTileVectors * kLanesOf<T>;
constexpr int kStripDepth = kTileVectors * kVectorBytes > 64 ? 256 : 512;
constexpr int kUnroll = 4;
// The late steps wait for this many elements, which are still in the first-level cache.
constexpr uint32_t kLeastFinished = 640;

// Whether a part of a vector is read and written as cheaply as a whole one.
constexpr bool kHasMasks = kVectorBytes == 64;

// Stores a tile that ends inside a vector.
template <class T>
__attribute__((noinline)) void store_ragged(const Strip<T>& strip, int64_t first_row, int rows,
                                            const T* sums) {
  const int64_t offset = first_row * strip.result.stride;
  const Block<T> block{strip.result.data + offset, rows, strip.result.columns, strip.result.stride};
  for (int row = 0; row < rows; ++row, sums += kPanelWidth<T>) {
    T* values = block.data + row * block.stride;
    for_lanes<T>(block.columns, [&](Lanes<T> lanes) {
      const Vec<T> sum = load<Vec<T>>(sums + lanes.start);
      const Vec<T> total = strip.accumulates ? sum + lanes.read(values) : sum;
      lanes.write(values, finish_early(total, strip.finish, lanes, offset + row * block.stride));
    });
  }
}

template <int Rows, class T>
MG_INLINE void fetch_rows(const T* first, int64_t stride) {
  MG_UNROLL
  for (int row = 0; row < Rows; ++row, step_on(first, stride)) __builtin_prefetch(first, 1);
}

template <class T, int Rows, int Vectors>
struct Tile {
  Vec<T> sums[Rows][Vectors];

  template <class Body>
  MG_INLINE void each(Body body) {
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) body(sums[row][v], row, v * kLanesOf<T>);
    }
  }

  MG_INLINE void add_outer_product(const T* const (&rows)[Rows], int64_t k, const T* panel) {
    Vec<T> right[Vectors];
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) right[v] = load<Vec<T>>(panel + v * kLanesOf<T>);
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec<T> left = splat(rows[row][k]);
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[row][v] = multiply_add(left, right[v], sums[row][v]);
    }
  }

  // With masks, the last vector of each row has just `last` lanes.
  template <bool kIsOneRow = false>
  MG_INLINE void add(const T* addend, int64_t stride, int last) {
    each([&](Vec<T>& sum, int, int column) MG_INLINE_LAMBDA {
      sum += is_masked(column) ? load_first(addend + column, last) : load<Vec<T>>(addend + column);
      if (!kIsOneRow && column == (Vectors - 1) * kLanesOf<T>) step_on(addend, stride);
    });
  }

  MG_INLINE void write(T* to, int64_t stride, int last) {
    each([&](Vec<T>& sum, int, int column) MG_INLINE_LAMBDA {
      is_masked(column) ? store_first(to + column, sum, last) : store(to + column, sum);
      if (column == (Vectors - 1) * kLanesOf<T>) step_on(to, stride);
    });
  }

  static constexpr bool is_masked(int column) {
    return kHasMasks && column == (Vectors - 1) * kLanesOf<T>;
  }
};

// `upcoming` moves on by `step` bytes for each kUnroll of depth.
template <class T, int Rows, int Vectors>
MG_INLINE void multiply_tile(const Strip<T>& strip, int64_t first_row, const char*& upcoming,
                             int64_t step) {
  const Finish<T>& finish = strip.finish;
  const int64_t stride = strip.result.stride, offset = first_row * stride;
  fetch_rows<Rows>(strip.result.data + offset, stride);
  if (finish.residual) fetch_rows<Rows>(finish.residual + offset, stride);
  const T* rows[Rows];
  MG_UNROLL
  for (int row = 0; row < Rows; ++row) rows[row] = strip.rows[first_row + row];

  Tile<T, Rows, Vectors> tile;
  tile.each([](Vec<T>& sum, int, int) MG_INLINE_LAMBDA { sum = Vec<T>{}; });
  const T* panel = strip.panel;
  const int64_t panel_stride = strip.panel_stride;
  for (const Run *run = strip.runs, *last = run + strip.run_count; run != last; ++run) {
    int64_t k = run->offset;
    const int64_t end = k + run->length;
    for (; k <= end - kUnroll; k += kUnroll, upcoming += step) {
      __builtin_prefetch(upcoming, 0, 2);
      if (Vectors == kTileVectors && step > 64) {  // few tiles share the fetching
        __builtin_prefetch(upcoming + 64, 0, 2);
        if (step > 128)
          __builtin_prefetch(upcoming + 128, 0, 2), __builtin_prefetch(upcoming + 192, 0, 2);
      }
      MG_UNROLL
      for (int i = 0; i < kUnroll; ++i, step_on(panel, panel_stride)) {
        tile.add_outer_product(rows, k + i, panel);
      }
    }
    _Pragma("GCC unroll 1") for (; k < end; ++k, panel += panel_stride) {
      tile.add_outer_product(rows, k, panel);
    }
  }

  const int last = static_cast<int>(strip.result.columns) - (Vectors - 1) * kLanesOf<T>;
  if constexpr (!kHasMasks) {
    if (last != kLanesOf<T>) {
      T sums[Rows * kPanelWidth<T>];
      tile.write(sums, kPanelWidth<T>, last);
      return store_ragged(strip, first_row, Rows, sums);
    }
  }
  if (strip.accumulates) tile.add(strip.result.data + offset, stride, last);
  if (finish.bias) tile.template add<true>(finish.bias, 0, last);
  if (finish.residual) tile.add(finish.residual + offset, stride, last);
  if (finish.activation == Activation::Clip) {
    tile.each([&](Vec<T>& sum, int, int) MG_INLINE_LAMBDA { sum = bounded(sum, finish); });
  }
  tile.write(strip.result.data + offset, stride, last);
}

// Returns where `upcoming` has got to.
template <class T, int Rows, int Vectors>
const char* multiply_tiles(const Strip<T>& strip, int64_t row, int64_t end, const char* upcoming,
                           int64_t step) {
  for (; row < end; row += Rows) multiply_tile<T, Rows, Vectors>(strip, row, upcoming, step);
  return upcoming;
}

template <class T>
struct Tiles {
  uint32_t most_rows;
  const char* (*by_rows[kNarrowTileRows])(const Strip<T>&, int64_t, int64_t, const char*, int64_t);
};

template <class T, int Vectors, int... Row>
constexpr Tiles<T> tiles_of(std::integer_sequence<int, Row...>) {
  return {sizeof...(Row), {multiply_tiles<T, Row + 1, Vectors>...}};
}
template <class T, int Vectors>
constexpr Tiles<T> kTiles = tiles_of<T, Vectors>(
    std::make_integer_sequence<int, 2 * Vectors <= kTileVectors ? kNarrowTileRows : kTileRows>{});

template <class T>
const Tiles<T>& tiles_for(int64_t columns) {
  if constexpr (kHasMasks) {
    if (columns <= kLanesOf<T>) return kTiles<T, 1>;
    if (columns > 2 * kLanesOf<T> && columns <= 3 * kLanesOf<T>) return kTiles<T, 3>;
  }
  return columns > kPanelWidth<T> / 2 ? kTiles<T, kTileVectors> : kTiles<T, kTileVectors / 2>;
}

template <class T>
void multiply_strip(const Strip<T>& strip) {
  const auto& [most_rows, by_rows] = tiles_for<T>(strip.result.columns);
  // Tiles of nearly equal height, since a low one cannot keep the multipliers busy.
  const uint32_t rows = static_cast<uint32_t>(strip.result.rows);
  const uint32_t tiles = divide_up(rows, most_rows);
  const uint32_t height = rows / tiles, taller = rows % tiles;
  // Each tile fetches its share of the upcoming panel, so that memory is never waited for.
  const int64_t step = divide_up(kUnroll * strip.panel_stride * sizeof(T), tiles);
  const char* upcoming = reinterpret_cast<const char*>(strip.upcoming);
  const auto& [data, all_rows, columns, stride] = strip.result;
  const bool finishes = strip.finish.has_late_steps();
  const uint32_t together =
      finishes ? divide_up(kLeastFinished, most_rows * uint32_t(columns)) : tiles;
  for (uint32_t tile = 0, row = 0; tile < tiles;) {
    const uint32_t tall = height + (tile < taller), alike = (tile < taller ? taller : tiles) - tile;
    const uint32_t count = alike < together ? alike : together;
    upcoming = by_rows[tall - 1](strip, row, row + count * tall, upcoming, step);
    if (finishes)
      finish_late<T>({data + row * stride, count * tall, columns, stride}, strip.finish,
                     row * stride);
    tile += count;
    row += count * tall;
  }
}

// Copies whole squares of a matrix whose columns are contiguous.
template <class T>
void copy_squares(const Matrix<T> from, const Block<T> to) {
  for (int64_t column = 0; column < to.columns; column += kLanesOf<T>) {
    for (int64_t row = 0; row < to.rows; row += kLanesOf<T>) {
      Vec<T> square[kLanesOf<T>];
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i)
        square[i] = load<Vec<T>>(from.from(row, column + i).data);
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i)
        store(to.data + (row + i) * to.stride + column, square[i]);
    }
  }
}

template <class T>
void copy(const Matrix<T>& source, int64_t columns, const Block<T>& target) {
  const Matrix<T> from = source;
  const Block<T> to = target;
  Block<T> squares{to.data, 0, 0, to.stride};
  if (from.row_stride == 1 && from.column_stride != 1) {
    squares.rows = to.rows - to.rows % kLanesOf<T>;
    squares.columns = columns - columns % kLanesOf<T>;
    copy_squares(from, squares);
  }
  for (int64_t row = squares.columns == to.columns ? squares.rows : 0; row < to.rows; ++row) {
    const T* in = from.from(row, 0).data;
    T* out = to.data + row * to.stride;
    int64_t column = row < squares.rows ? squares.columns : 0;
    if (from.column_stride == 1) {
      _Pragma("GCC unroll 1") for (; column + kLanesOf<T> <= columns; column += kLanesOf<T>) {
        store(out + column, load<Vec<T>>(in + column));
        asm("");  // a call of memcpy would cost more than these few vectors
      }
      for (; column + kLanesOf<T> <= to.columns; column += kLanesOf<T>) {
        store(out + column, load_first(in + column, column < columns ? columns - column : 0));
      }
    }
    for (; column < to.columns; ++column) {
      out[column] = column < columns ? in[column * from.column_stride] : 0;
    }
  }
}

// One sum of more terms than this would drift.
constexpr int64_t kLongestSum = 64;

template <class T, int Rows>
MG_INLINE void dot_some_rows(const Matrix<T> matrix, int64_t depth, const T* vector, T* result) {
  constexpr int64_t kRun = kLongestSum * kLanesOf<T>;
  Compensated<Vec<T>> totals[Rows] = {};
  for (int64_t first = 0; first < depth; first += kRun) {
    Vec<T> sums[Rows] = {};
    for_lanes<T>(depth - first < kRun ? depth - first : kRun, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      const Vec<T> factor = lanes.read(vector + first);
      MG_UNROLL
      for (int i = 0; i < Rows; ++i)
        sums[i] = fma(factor, lanes.read(matrix.data + i * matrix.row_stride + first), sums[i]);
    });
    MG_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (depth <= kRun)
        result[i] = sum_lanes(sums[i]);
      else
        totals[i] += sums[i];
    }
    if (depth <= kRun) return;
  }
  MG_UNROLL
  for (int i = 0; i < Rows; ++i) result[i] = sum_lanes<Vec<T>>(totals[i]);
}

template <class T>
void dot_rows(const Matrix<T>& matrix, int64_t rows, int64_t depth, const T* vector, T* result) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4)
    dot_some_rows<T, 4>(matrix.from(row, 0), depth, vector, result + row);
  for (; row < rows; ++row) dot_some_rows<T, 1>(matrix.from(row, 0), depth, vector, result + row);
}

template <class T, int Columns>
MG_INLINE void add_columns(const Matrix<T> matrix, int64_t rows, const T* vector, int64_t stride,
                           T* result) {
  Vec<T> factors[Columns];
  MG_UNROLL
  for (int k = 0; k < Columns; ++k) factors[k] = splat(vector[k * stride]);
  for_lanes<T>(rows, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    Vec<T> sum = factors[0] * lanes.read(matrix.data);
    MG_UNROLL
    for (int k = 1; k < Columns; ++k)
      sum = fma(factors[k], lanes.read(matrix.data + k * matrix.column_stride), sum);
    lanes.write(result, lanes.read(result) + sum);
  });
}

template <class T>
void sum_some_columns(const Matrix<T>& matrix, int64_t rows, int64_t depth, const T* vector,
                      int64_t stride, T* result) {
  __builtin_memset(result, 0, rows * sizeof(T));
  int64_t k = 0;
  for (; k + 8 <= depth; k += 8)
    add_columns<T, 8>(matrix.from(0, k), rows, vector + k * stride, stride, result);
  for (; k < depth; ++k)
    add_columns<T, 1>(matrix.from(0, k), rows, vector + k * stride, stride, result);
}

template <class T>
void sum_columns(const Matrix<T>& matrix, int64_t rows, int64_t depth, const T* vector,
                 int64_t stride, T* result) {
  constexpr int64_t kRun = 8 * kLongestSum;
  if (depth <= kRun) return sum_some_columns(matrix, rows, depth, vector, stride, result);
  Compensated<Vec<T>> totals[kMostSums / kLanesOf<T>];
  for_lanes<T>(rows, [&](Lanes<T> lanes) { totals[lanes.start / kLanesOf<T>] = Vec<T>{}; });
  for (int64_t k = 0; k < depth; k += kRun) {
    sum_some_columns(matrix.from(0, k), rows, depth - k < kRun ? depth - k : kRun,
                     vector + k * stride, stride, result);
    for_lanes<T>(rows,
                 [&](Lanes<T> lanes) { totals[lanes.start / kLanesOf<T>] += lanes.read(result); });
  }
  for_lanes<T>(rows,
               [&](Lanes<T> lanes) { lanes.write(result, totals[lanes.start / kLanesOf<T>]); });
}

}  // namespace

template <class T>
void multiply_plainly(const PlainProduct<T>& product) {
  using Wide = decltype(T{} * 1u);  // in which integers wrap instead of overflowing
  constexpr int64_t kWidth = kLanesOf<T>;
  const auto [a, b, result, rows, columns, depth] = product;
  const int64_t vector_columns = b.column_stride == 1 ? columns - columns % kWidth : 0;
  const T* right = b.data;
  for (int64_t row = 0; row < rows; ++row) {
    const T* left = a.data + row * a.row_stride;
    T* out = result + row * columns;
    for (int64_t k = 0; vector_columns > 0 && k < depth; ++k) {
      const Vec<T> factor = splat(left[k * a.column_stride]);
      for (int64_t j = 0; j < vector_columns; j += kWidth) {
        const Vec<T> sum = k > 0 ? load<Vec<T>>(out + j) : Vec<T>{};
        store(out + j, sum + factor * load<Vec<T>>(right + k * b.row_stride + j));
      }
    }
    for (int64_t j = vector_columns; j < columns; ++j) {
      Wide sum = 0;
      _Pragma("GCC unroll 1") for (int64_t k = 0; k < depth; ++k) {
        sum += Wide{left[k * a.column_stride]} * right[k * b.row_stride + j * b.column_stride];
      }
      out[j] = static_cast<T>(sum);
    }
  }
}

template void multiply_plainly(const PlainProduct<uint8_t>&);
template void multiply_plainly(const PlainProduct<uint16_t>&);
template void multiply_plainly(const PlainProduct<uint32_t>&);
template void multiply_plainly(const PlainProduct<uint64_t>&);
template void multiply_plainly(const PlainProduct<float>&);
template void multiply_plainly(const PlainProduct<double>&);

template <class T>
const MatrixRoutines<T>& matrix_table() {
  static constexpr MatrixRoutines<T> table{kLanesOf<T>,    kPanelWidth<T>, kStripDepth,
                                           multiply_strip, finish_block,   copy,
                                           dot_rows,       sum_columns};
  return table;
}
template const MatrixRoutines<float>& matrix_table();
template const MatrixRoutines<double>& matrix_table();

}  // namespace mg::cpu::MG_ISA
