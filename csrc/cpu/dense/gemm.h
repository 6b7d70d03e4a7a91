// Matrix products on our own tiles: packing, cache blocking and the split among threads.
#pragma once

#include <algorithm>
#include <span>

#include "cpu/dense/routines.h"
#include "cpu/pool.h"
#include "cpu/sums.h"
#include "graph/rounding.h"

namespace mg::cpu {

// In floats; doubles take two. Parts of scratch memory start on a line, so that threads share none.
constexpr int64_t kCacheLine = 16;

// The narrowest panel for a matrix of so many columns. Below, a width of 0 stands for the widest,
// which suits any matrix.
template <class T>
int64_t tight_width(int64_t columns);
// The elements that a packed right operand takes.
template <class T>
int64_t packed_size(int64_t depth, int64_t columns, int64_t width = 0);
template <class T>
void pack(const Matrix<T>& b, int64_t depth, int64_t columns, T* panels, int64_t width = 0);
template <class T>
void pack_in_parallel(const Matrix<T>& b, int64_t depth, int64_t columns, T* panels,
                      int64_t width = 0);
// The reverse, into a matrix with these strides, one of which is 1.
template <class T>
void unpack(const T* panels, int64_t depth, int64_t columns, T* b, int64_t row_stride,
            int64_t column_stride, int64_t width = 0);

// The most rows that `multiply` takes at once.
constexpr int64_t kBlockRows = 144;

// A block of a product. Row i of the left operand is the runs, counted from rows[i].
template <class T>
struct Product {
  const T* const* rows;
  std::span<const Run> runs;
  const T* panels;
  int64_t panel_depth;  // as packed; the runs may cover less
  Block<T> result;
  Finish<T> finish = {};
  bool accumulates = false;  // onto what `result` holds
  int64_t panel_width = 0;
};
// These run on the calling thread.
template <class T>
void multiply(const Product<T>& product);
// The rows of `a` are contiguous, and may be many.
template <class T>
void multiply(const Matrix<T>& a, int64_t depth, const T* panels, int64_t panel_depth,
              const Block<T>& result, const Finish<T>& finish = {});

// Adds up `count` arrays of `size` elements, pairwise, into the first. array_of(i) gives each.
template <class T, class ArrayOf>
void add_up(int64_t count, int64_t size, ArrayOf array_of) {
  for (int64_t step = 1; step < count; step *= 2) {
    for (int64_t i = 0; i + step < count; i += 2 * step) {
      matrix_routines<T>().finish({array_of(i), 1, size, size}, {.residual = array_of(i + step)});
    }
  }
}

struct Range {
  int64_t begin, size;
};
// Part `index` of `count` nearly equal parts, whose edges are multiples of `unit`.
Range part_of(int64_t total, int64_t index, int64_t count, int64_t unit = 1);

// A product's strips are added one after another, which would drift beyond this depth.
constexpr int64_t kDeepestStretch = 8192;

// The elements of scratch memory that `sum_stretches` needs for a result of `size`.
template <class T>
int64_t totals_size(int64_t depth, int64_t size) {
  return depth <= kDeepestStretch ? 0 : size * int64_t{sizeof(Total<T>) / sizeof(T)};
}

// Makes a deep product. compute(stretch) writes that stretch of the depth's share to `result`.
template <class T, class Compute>
void sum_stretches(int64_t depth, const Block<T>& result, T* scratch, Compute compute) {
  if (depth <= kDeepestStretch) return compute(Range{0, depth});
  std::fill_n(reinterpret_cast<Total<T>*>(scratch), result.rows * result.columns, T{0});
  for (int64_t done = 0; done < depth; done += kDeepestStretch) {
    compute(Range{done, std::min(kDeepestStretch, depth - done)});
    auto* totals = reinterpret_cast<Total<T>*>(scratch);
    for (int64_t row = 0; row < result.rows; ++row, totals += result.columns) {
      T* sums = result.data + row * result.stride;
      for (int64_t i = 0; i < result.columns; ++i) sums[i] = static_cast<T>(totals[i] += sums[i]);
    }
  }
}

// Cuts `batches` results into blocks for the threads. Columns are cut between panels.
class Partition {
 public:
  struct Piece {
    int64_t batch;
    Range rows, columns;
  };

  Partition(int64_t batches, int64_t rows, int64_t columns, int64_t depth, int64_t most_rows,
            int64_t most_columns, int64_t panel_width);

  // For a right operand that is packed already.
  static Partition for_packed(int64_t batches, int64_t rows, int64_t columns, int64_t depth,
                              int64_t most_rows, int64_t most_columns, int64_t panel_width);

  // Calls body(piece, worker) for each piece.
  template <class Body>
  void run(const Body& body) const {
    parallel_for(tasks_, [&](int64_t task, int worker) {
      const auto [first, size] = part_of(count(), task, tasks_);
      for (int64_t index = first; index < first + size; ++index) body(piece(index), worker);
    });
  }

  int64_t most_rows() const { return divide_up(rows_, row_parts_); }
  int64_t most_columns() const;
  // How many threads may need scratch memory.
  int64_t workers() const;

 private:
  int64_t count() const { return batches_ * row_parts_ * column_parts_; }
  Piece piece(int64_t index) const;

  int64_t batches_, rows_, columns_, panel_width_, row_parts_, column_parts_, tasks_;
  bool goes_by_rows_ = false;  // a thread's run of pieces is whole rows, not whole columns
};

}  // namespace mg::cpu
