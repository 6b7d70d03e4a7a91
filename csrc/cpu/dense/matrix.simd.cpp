// The register tile of matrix products, and the loops around it.
#include "cpu/dense/routines.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/softmax.h"
#include "cpu/simd/transpose.h"
#include "graph/rounding.h"

namespace mg::cpu::MG_ISA {
namespace {

// A tile's sums, one row of the panel and one broadcast element fill the registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters / 8;
constexpr int kPanelWidth = kTileVectors * kLanes;
constexpr int kStripDepth = kPanelWidth > 16 ? 256 : 512;
constexpr int kUnroll = 4;

template <class Function>
MG_INLINE void map_block(const Block block, Function function) {
  for (int64_t row = 0; row < block.rows; ++row) {
    float* values = block.data + row * block.stride;
    for (int64_t start = 0; start < block.columns; start += kLanes) {
      const int64_t left = block.columns - start;
      const Lanes lanes{start, left < kLanes ? static_cast<int>(left) : kLanes};
      lanes.write(values, function(lanes.read(values)));
    }
  }
}

void activate(const Block& block, Activation activation) {
  switch (activation) {
    case Activation::None: return;
    case Activation::Relu: return map_block(block, [](Floats x) { return at_least(x, Floats{}); });
    case Activation::Sigmoid: return map_block(block, [](Floats x) { return sigmoid(x); });
    case Activation::Tanh: return map_block(block, [](Floats x) { return tanh(x); });
    case Activation::Gelu: return map_block(block, [](Floats x) { return gelu(x); });
    case Activation::GeluTanh: return map_block(block, [](Floats x) { return gelu_tanh(x); });
  }
}

// A stride of 0 adds the same row to all.
void add_rows(const Block& block, const float* addend, int64_t stride) {
  if (!addend) return;
  for (int64_t row = 0; row < block.rows; ++row, addend += stride) {
    float* values = block.data + row * block.stride;
    for_lanes(block.columns,
              [&](Lanes lanes) { lanes.write(values, lanes.read(values) + lanes.read(addend)); });
  }
}

void finish_block(const Block& block, const Finish& finish) {
  add_rows(block, finish.bias, 0);
  add_rows(block, finish.residual, block.stride);
  activate(block, finish.activation);
}

// Stores a tile that ends inside a vector.
__attribute__((noinline)) void store_ragged(const Strip& strip, int64_t first_row, int rows,
                                            const float* sums) {
  const int64_t offset = first_row * strip.result.stride;
  const Block block{strip.result.data + offset, rows, strip.result.columns, strip.result.stride};
  for (int row = 0; row < rows; ++row, sums += kPanelWidth) {
    float* values = block.data + row * block.stride;
    for_lanes(block.columns, [&](Lanes lanes) {
      const Floats sum = load(sums + lanes.start);
      lanes.write(values, strip.accumulates ? sum + lanes.read(values) : sum);
    });
  }
  finish_block(block, strip.finish.from(0, offset));
}

MG_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#if defined(__FMA__) && !defined(__clang__)
  // Left alone, GCC moves the sums of an unrolled tile between registers until some spill.
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return fma(a, b, sum);
#endif
}

template <int Rows, int Vectors>
struct Tile {
  Floats sums[Rows][Vectors];

  template <class Body>
  MG_INLINE void each(Body body) {
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) body(sums[row][v], row, v * kLanes);
    }
  }

  MG_INLINE void add_outer_product(const float* const (&rows)[Rows], int64_t k,
                                   const float* panel) {
    Floats right[Vectors];
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) right[v] = load(panel + v * kLanes);
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Floats left = splat(rows[row][k]);
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[row][v] = multiply_add(left, right[v], sums[row][v]);
    }
  }

  MG_INLINE void add(const float* addend, int64_t stride) {
    each([&](Floats& sum, int row, int column)
             MG_INLINE_LAMBDA { sum += load(addend + row * stride + column); });
  }

  MG_INLINE void write(float* to, int64_t stride) {
    each([&](Floats& sum, int row, int column)
             MG_INLINE_LAMBDA { store(to + row * stride + column, sum); });
  }
};

// `upcoming` moves on by `upcoming_step` bytes for each kUnroll of depth.
template <int Rows, int Vectors>
void multiply_tile(const Strip& strip, int64_t first_row, const char* upcoming,
                   int64_t upcoming_step) {
  const int64_t stride = strip.result.stride;
  float* const result = strip.result.data + first_row * stride;
  const Finish& finish = strip.finish;
  const float* rows[Rows];
  MG_UNROLL
  for (int row = 0; row < Rows; ++row) {
    rows[row] = strip.rows[first_row + row];
    __builtin_prefetch(result + row * stride, 1);
    if (finish.residual) __builtin_prefetch(finish.residual + (first_row + row) * stride);
  }

  Tile<Rows, Vectors> tile;
  tile.each([](Floats& sum, int, int) MG_INLINE_LAMBDA { sum = Floats{}; });
  const float* panel = strip.panel;
  for (const Run *run = strip.runs, *last = run + strip.run_count; run != last; ++run) {
    int64_t k = run->offset;
    const int64_t end = k + run->length;
    for (; k <= end - kUnroll; k += kUnroll, upcoming += upcoming_step) {
      __builtin_prefetch(upcoming, 0, 2);
      MG_UNROLL
      for (int i = 0; i < kUnroll; ++i, panel += kPanelWidth) {
        tile.add_outer_product(rows, k + i, panel);
      }
    }
    _Pragma("GCC unroll 1") for (; k < end; ++k, panel += kPanelWidth) {
      tile.add_outer_product(rows, k, panel);
    }
  }

  if (strip.result.columns != Vectors * kLanes) {
    float sums[Rows * kPanelWidth];
    tile.write(sums, kPanelWidth);
    return store_ragged(strip, first_row, Rows, sums);
  }
  if (strip.accumulates) tile.add(result, stride);
  if (finish.bias) tile.add(finish.bias, 0);
  if (finish.residual) tile.add(finish.residual + first_row * stride, stride);
  if (finish.activation == Activation::Relu) {
    tile.each([](Floats& sum, int, int) MG_INLINE_LAMBDA { sum = at_least(sum, Floats{}); });
  }
  tile.write(result, stride);
  if (finish.activation > Activation::Relu) {
    activate({result, Rows, Vectors * kLanes, stride}, finish.activation);
  }
}

using TileFunction = void (*)(const Strip&, int64_t, const char*, int64_t);
template <int Vectors>
constexpr TileFunction kTiles[kTileRows] = {multiply_tile<1, Vectors>, multiply_tile<2, Vectors>,
                                            multiply_tile<3, Vectors>, multiply_tile<4, Vectors>,
                                            multiply_tile<5, Vectors>, multiply_tile<6, Vectors>};

void multiply_strip(const Strip& strip) {
  const TileFunction* by_rows =
      strip.result.columns > kPanelWidth / 2 ? kTiles<kTileVectors> : kTiles<kTileVectors / 2>;
  // Tiles of nearly equal height, since a low one cannot keep the multipliers busy.
  const uint32_t rows = static_cast<uint32_t>(strip.result.rows);
  const uint32_t tiles = divide_up(rows, kTileRows);
  const uint32_t height = rows / tiles, taller = rows % tiles;
  // Each tile fetches its share of the upcoming panel, so that memory is never waited for.
  const int64_t step = divide_up(kUnroll * kPanelWidth * sizeof(float), tiles);
  const char* upcoming = reinterpret_cast<const char*>(strip.upcoming);
  for (uint32_t tile = 0, row = 0; tile < tiles; ++tile) {
    const uint32_t count = height + (tile < taller);
    by_rows[count - 1](strip, row, upcoming, step);
    row += count;
    upcoming += step * (strip.depth / kUnroll);
  }
}

// Copies whole squares of a matrix whose columns are contiguous.
void copy_squares(const Matrix from, const Block to) {
  for (int64_t column = 0; column < to.columns; column += kLanes) {
    for (int64_t row = 0; row < to.rows; row += kLanes) {
      Floats square[kLanes];
      MG_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = load(from.from(row, column + i).data);
      transpose(square);
      MG_UNROLL
      for (int i = 0; i < kLanes; ++i) store(to.data + (row + i) * to.stride + column, square[i]);
    }
  }
}

void copy(const Matrix& source, int64_t columns, const Block& target) {
  const Matrix from = source;
  const Block to = target;
  Block squares{to.data, 0, 0, to.stride};
  if (from.row_stride == 1 && from.column_stride != 1) {
    squares.rows = to.rows - to.rows % kLanes;
    squares.columns = columns - columns % kLanes;
    copy_squares(from, squares);
  }
  for (int64_t row = squares.columns == to.columns ? squares.rows : 0; row < to.rows; ++row) {
    const float* in = from.from(row, 0).data;
    float* out = to.data + row * to.stride;
    int64_t column = row < squares.rows ? squares.columns : 0;
    if (from.column_stride == 1) {
      _Pragma("GCC unroll 1") for (; column + kLanes <= columns; column += kLanes) {
        store(out + column, load(in + column));
        asm("");  // a call of memcpy would cost more than these few vectors
      }
      for (; column + kLanes <= to.columns; column += kLanes) {
        store(out + column, load_first(in + column, column < columns ? columns - column : 0));
      }
    }
    for (; column < to.columns; ++column) {
      out[column] = column < columns ? in[column * from.column_stride] : 0;
    }
  }
}

// `Wide` is a type in which T's arithmetic wraps instead of overflowing.
template <class T, class Wide = T>
void multiply_plainly(const PlainProduct& product) {
  constexpr int64_t kWidth = kVectorBytes / sizeof(T);
  const auto [a, b, result, rows, columns, depth] = product;
  const int64_t vector_columns = b.column_stride == 1 ? columns - columns % kWidth : 0;
  const T* right = static_cast<const T*>(b.data);
  for (int64_t row = 0; row < rows; ++row) {
    const T* left = static_cast<const T*>(a.data) + row * a.row_stride;
    T* out = static_cast<T*>(result) + row * columns;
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

void multiply_integers(const PlainProduct& product, int itemsize) {
  switch (itemsize) {
    case 1: return multiply_plainly<uint8_t, uint32_t>(product);
    case 2: return multiply_plainly<uint16_t, uint32_t>(product);
    case 4: return multiply_plainly<uint32_t>(product);
    default: return multiply_plainly<uint64_t>(product);
  }
}

template <int Rows>
MG_INLINE void dot_some_rows(const Matrix matrix, int64_t depth, const float* vector,
                             float* result) {
  constexpr int64_t kRun = 256 * kLanes;  // one sum over a longer run would drift
  Floats totals[Rows] = {};
  for (int64_t first = 0; first < depth; first += kRun) {
    Floats sums[Rows] = {};
    for_lanes(depth - first < kRun ? depth - first : kRun, [&](Lanes lanes) MG_INLINE_LAMBDA {
      const Floats factor = lanes.read(vector + first);
      MG_UNROLL
      for (int i = 0; i < Rows; ++i)
        sums[i] = fma(factor, lanes.read(matrix.data + i * matrix.row_stride + first), sums[i]);
    });
    MG_UNROLL
    for (int i = 0; i < Rows; ++i) totals[i] += sums[i];
  }
  MG_UNROLL
  for (int i = 0; i < Rows; ++i) result[i] = sum_lanes(totals[i]);
}

void dot_rows(const Matrix& matrix, int64_t rows, int64_t depth, const float* vector,
              float* result) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4)
    dot_some_rows<4>(matrix.from(row, 0), depth, vector, result + row);
  for (; row < rows; ++row) dot_some_rows<1>(matrix.from(row, 0), depth, vector, result + row);
}

template <int Columns>
MG_INLINE void add_columns(const Matrix matrix, int64_t rows, const float* vector, int64_t stride,
                           float* result) {
  Floats factors[Columns];
  MG_UNROLL
  for (int k = 0; k < Columns; ++k) factors[k] = splat(vector[k * stride]);
  for_lanes(rows, [&](Lanes lanes) MG_INLINE_LAMBDA {
    Floats sum = factors[0] * lanes.read(matrix.data);
    MG_UNROLL
    for (int k = 1; k < Columns; ++k)
      sum = fma(factors[k], lanes.read(matrix.data + k * matrix.column_stride), sum);
    lanes.write(result, lanes.read(result) + sum);
  });
}

void sum_columns(const Matrix& matrix, int64_t rows, int64_t depth, const float* vector,
                 int64_t stride, float* result) {
  __builtin_memset(result, 0, rows * sizeof(float));
  int64_t k = 0;
  for (; k + 8 <= depth; k += 8)
    add_columns<8>(matrix.from(0, k), rows, vector + k * stride, stride, result);
  for (; k < depth; ++k)
    add_columns<1>(matrix.from(0, k), rows, vector + k * stride, stride, result);
}

void softmax(float* scores, int64_t count, float scale, const float* mask) {
  for_lanes(count, [&](Lanes lanes) MG_INLINE_LAMBDA {
    const Floats x = lanes.read(scores) * scale;
    lanes.write(scores, mask ? x + lanes.read(mask) : x);
  });
  // A row that is masked everywhere gives zeros.
  const float peak = row_peak(scores, count);
  const float total = write_weights(scores, scores, count, peak == -kInfinity ? 0 : peak, scores);
  scale_row(scores, count, total == 0 ? 0 : 1 / total);
}

}  // namespace

const MatrixRoutines& matrix_table() {
  static constexpr MatrixRoutines table{
      kPanelWidth,       kStripDepth, multiply_strip, finish_block, copy, multiply_plainly<float>,
      multiply_integers, dot_rows,    sum_columns,    softmax};
  return table;
}

}  // namespace mg::cpu::MG_ISA
