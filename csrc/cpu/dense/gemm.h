// Matrix products on our own tiles: packing, cache blocking and the split among threads.
#pragma once

#include <span>

#include "cpu/dense/routines.h"
#include "cpu/pool.h"
#include "graph/rounding.h"

namespace mg::cpu {

// In floats. Parts of scratch memory start on a line, so that threads share none.
constexpr int64_t kCacheLine = 16;

// The floats that a packed right operand takes.
int64_t packed_size(int64_t depth, int64_t columns);
void pack(const Matrix& b, int64_t depth, int64_t columns, float* panels);
void pack_in_parallel(const Matrix& b, int64_t depth, int64_t columns, float* panels);
// The reverse, into a matrix with these strides, one of which is 1.
void unpack(const float* panels, int64_t depth, int64_t columns, float* b, int64_t row_stride,
            int64_t column_stride);

// The most rows that `multiply` takes at once.
constexpr int64_t kBlockRows = 144;

// A block of a product. Row i of the left operand is the runs, counted from rows[i].
struct Product {
  const float* const* rows;
  std::span<const Run> runs;
  const float* panels;
  int64_t panel_depth;  // as packed; the runs may cover less
  Block result;
  Finish finish = {};
  bool accumulates = false;  // onto what `result` holds
};
// These run on the calling thread.
void multiply(const Product& product);
// The rows of `a` are contiguous, and may be many.
void multiply(const Matrix& a, int64_t depth, const float* panels, int64_t panel_depth,
              const Block& result, const Finish& finish = {});

struct Range {
  int64_t begin, size;
};
// Part `index` of `count` nearly equal parts, whose edges are multiples of `unit`.
Range part_of(int64_t total, int64_t index, int64_t count, int64_t unit = 1);

// Cuts `batches` results into blocks for the threads. Columns are cut between panels.
class Partition {
 public:
  struct Piece {
    int64_t batch;
    Range rows, columns;
  };

  Partition(int64_t batches, int64_t rows, int64_t columns, int64_t depth, int64_t most_rows,
            int64_t most_columns);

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

  int64_t batches_, rows_, columns_, row_parts_, column_parts_, tasks_;
};

}  // namespace mg::cpu
