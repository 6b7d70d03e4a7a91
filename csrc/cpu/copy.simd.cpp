#include "cpu/copy.h"

#include "cpu/simd/transpose.h"

namespace mg::cpu::MG_ISA {
namespace {

Plane transposed(Plane plane) { return {plane.data, plane.column_step, plane.row_step}; }
Plane from_column(Plane plane, int64_t column) {
  return {plane.at(0, column), plane.row_step, plane.column_step};
}

template <class T>
void copy_elements(Plane to, Plane from, int64_t rows, int64_t columns) {
  if (columns < 8 && rows > columns) {
    return copy_elements<T>(transposed(to), transposed(from), columns, rows);
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* target = to.at(row);
    const std::byte* source = from.at(row);
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) {
      store(target, load<T>(source));
      target += to.column_step;
      source += from.column_step;
    }
  }
}

// Rows of at least sizeof(V) bytes. The last piece overlaps the one before it.
template <class V>
void copy_rows_by(Plane to, Plane from, int64_t rows, int64_t nbytes) {
  const int64_t last = nbytes - sizeof(V);
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* target = to.at(row);
    const std::byte* source = from.at(row);
    for (int64_t i = 0; i < last; i += sizeof(V)) store(target + i, load<V>(source + i));
    store(target + last, load<V>(source + last));
  }
}

void copy_rows(Plane to, Plane from, int64_t rows, int64_t nbytes) {
  constexpr int64_t kRun = 16;
  if (from.row_step == 0 && to.row_step == nbytes && nbytes < kVectorBytes && rows >= 2 * kRun) {
    // One short row, repeated: a run of its copies is a longer row to repeat.
    const int64_t runs = rows / kRun - 1, first = rows - runs * kRun;
    copy_rows(to, from, first, nbytes);
    return copy_rows({to.at(first), kRun * nbytes, 0}, {to.data, 0, 0}, runs, kRun * nbytes);
  }
  if (nbytes >= kVectorBytes) return copy_rows_by<Floats>(to, from, rows, nbytes);
  if (nbytes >= 16) return copy_rows_by<Vec<float, 4>>(to, from, rows, nbytes);
  if (nbytes >= 8) return copy_rows_by<uint64_t>(to, from, rows, nbytes);
  if (nbytes >= 4) return copy_rows_by<uint32_t>(to, from, rows, nbytes);
  if (nbytes >= 2) return copy_rows_by<uint16_t>(to, from, rows, nbytes);
  copy_rows_by<uint8_t>(to, from, rows, nbytes);
}

template <class T, int N>
void fill_rows(Plane to, Plane from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Vec<T, N> value = load<T>(from.at(row)) - Vec<T, N>{};
    std::byte* target = to.at(row);
    for (int64_t i = 0; i < columns - N; i += N) store(target + i * sizeof(T), value);
    store(target + (columns - N) * sizeof(T), value);
  }
}

// The functions below go from a plane whose columns are contiguous to one whose rows are. They
// return how many leading columns they have done.

template <class T>
MG_INLINE void transpose_block(Plane to, Plane from, int64_t row, int64_t column) {
  Vec<T> block[kLanesOf<T>];
  const std::byte* source = from.at(row, column);
  MG_UNROLL
  for (int i = 0; i < kLanesOf<T>; ++i, source += from.column_step) block[i] = load<Vec<T>>(source);
  transpose(block);
  std::byte* target = to.at(row, column);
  MG_UNROLL
  for (int i = 0; i < kLanesOf<T>; ++i, target += to.row_step) store(target, block[i]);
}

// Goes by squares of whole cache lines, since lines a power of two apart soon evict each other.
template <class T>
int64_t transpose_blocks(Plane to, Plane from, int64_t rows, int64_t columns) {
  constexpr int64_t kLine = 64 / sizeof(T);
  const auto least = [](int64_t a, int64_t b) { return a < b ? a : b; };
  for (int64_t left = 0; left < columns; left += kLine) {
    for (int64_t row = 0; row < rows; row += kLanesOf<T>) {
      for (int64_t column = left; column < least(left + kLine, columns); column += kLanesOf<T>) {
        transpose_block<T>(to, from, least(row, rows - kLanesOf<T>),
                           least(column, columns - kLanesOf<T>));
      }
    }
  }
  return columns;
}

// Takes up to N rows out of a source that has N elements to a column. If some are not wanted, the
// last column is left, since its end may lie outside the source.
template <class T, int N>
int64_t split_columns(Plane to, Plane from, int64_t rows, int64_t columns) {
  int64_t column = 0;
  for (; column + kLanesOf<T> + (rows < N) <= columns; column += kLanesOf<T>) {
    Vec<T> block[N];
    MG_UNROLL
    for (int i = 0; i < N; ++i) block[i] = load<Vec<T>>(from.at(0, column) + i * kVectorBytes);
    deinterleave(block);
    MG_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < rows) store(to.at(i, column), block[i]);
    }
  }
  return column;
}

// The reverse of split_columns, for exactly N rows.
template <class T, int N>
int64_t join_columns(Plane to, Plane from, int64_t columns) {
  int64_t column = 0;
  for (; column + kLanesOf<T> <= columns; column += kLanesOf<T>) {
    Vec<T> block[N];
    MG_UNROLL
    for (int i = 0; i < N; ++i) block[i] = load<Vec<T>>(from.at(i, column));
    interleave(block);
    MG_UNROLL
    for (int i = 0; i < N; ++i) store(to.at(0, column) + i * kVectorBytes, block[i]);
  }
  return column;
}

// For elements of the size of T, which is float or double. Returns how many leading columns it
// could do with shuffles.
template <class T>
int64_t shuffle_words(Plane to, Plane from, int64_t rows, int64_t columns) {
  constexpr int64_t size = sizeof(T);
  if (columns < kLanesOf<T>) return 0;
  if (to.column_step == size && from.column_step == 2 * size && from.row_step != size) {
    int64_t done = 0;  // every other element, as of one part of complex numbers
    for (int64_t row = 0; row < rows; ++row) {
      done = split_columns<T, 2>({to.at(row), 0, size}, {from.at(row), 0, 2 * size}, 1, columns);
    }
    return done;
  }
  if (to.column_step == size && (from.row_step == size || rows == 1)) {
    if (rows >= kLanesOf<T>) return transpose_blocks<T>(to, from, rows, columns);
    if (from.column_step == 2 * size && rows <= 2)
      return split_columns<T, 2>(to, from, rows, columns);
    if (from.column_step == 3 * size && rows <= 3)
      return split_columns<T, 3>(to, from, rows, columns);
    if (from.column_step == 4 * size && rows <= 4)
      return split_columns<T, 4>(to, from, rows, columns);
  } else if (to.row_step == size && from.column_step == size) {
    if (rows >= kLanesOf<T>) {
      transpose_blocks<T>(transposed(to), transposed(from), columns, rows);
      return columns;
    }
    if (to.column_step != size * rows) return 0;
    if (rows == 2) return join_columns<T, 2>(to, from, columns);
    if (rows == 3) return join_columns<T, 3>(to, from, columns);
    if (rows == 4) return join_columns<T, 4>(to, from, columns);
    if (kLanesOf<T> > 8 && rows == 8) return join_columns<T, 8>(to, from, columns);
  }
  return 0;
}

template <class T>
void copy_as(Plane to, Plane from, int64_t rows, int64_t columns) {
  constexpr int64_t size = sizeof(T);
  if (to.column_step == size && from.column_step == size) {
    return copy_rows(to, from, rows, columns * size);
  }
  if constexpr (size <= 8) {
    if (to.column_step == size && from.column_step == 0 && columns >= 2) {
      if (columns * size >= kVectorBytes) return fill_rows<T, kLanesOf<T>>(to, from, rows, columns);
      if (columns * size >= 16) return fill_rows<T, 16 / size>(to, from, rows, columns);
      return fill_rows<T, 2>(to, from, rows, columns);
    }
  }
  int64_t done = 0;
  if constexpr (size == 4 || size == 8) {
    if (columns < kLanesOf<T> && rows >= kLanesOf<T>) {
      return copy_as<T>(transposed(to), transposed(from), columns, rows);
    }
    done = shuffle_words<std::conditional_t<size == 4, float, double>>(to, from, rows, columns);
  }
  if (done < columns) {
    copy_elements<T>(from_column(to, done), from_column(from, done), rows, columns - done);
  }
}

}  // namespace

void copy_plane(Plane to, Plane from, int64_t rows, int64_t columns, int64_t itemsize) {
  switch (itemsize) {
    case 1: return copy_as<uint8_t>(to, from, rows, columns);
    case 2: return copy_as<uint16_t>(to, from, rows, columns);
    case 4: return copy_as<uint32_t>(to, from, rows, columns);
    case 8: return copy_as<uint64_t>(to, from, rows, columns);
    case 16: return copy_as<Vec<uint64_t, 2>>(to, from, rows, columns);
  }
  __builtin_trap();
}

}  // namespace mg::cpu::MG_ISA
