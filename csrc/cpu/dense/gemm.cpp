#include "cpu/dense/gemm.h"

#include <algorithm>

namespace mg::cpu {
namespace {

constexpr int kMostRuns = 64;
// Multiply-adds that take about as long as moving one float.
constexpr int64_t kProductsPerMove = 8;
constexpr int64_t kLeastRows = 12;
constexpr int64_t kMostTasksPerThread = 32;

// Cuts the runs of a row into pieces for strips.
class RunCutter {
 public:
  explicit RunCutter(std::span<const Run> runs) : rest_(runs) {}

  bool is_done() const { return rest_.empty(); }

  // Gives `strip` the next runs, at most `depth` elements in all.
  template <class T>
  void cut(int64_t depth, Strip<T>& strip) {
    strip.runs = pieces_;
    strip.run_count = 0;
    strip.depth = 0;
    while (!is_done() && strip.depth < depth && strip.run_count < kMostRuns) {
      const int64_t length = std::min(rest_[0].length - used_, depth - strip.depth);
      pieces_[strip.run_count++] = {rest_[0].offset + used_, length};
      strip.depth += length;
      used_ += length;
      if (used_ == rest_[0].length) {
        rest_ = rest_.subspan(1);
        used_ = 0;
      }
    }
  }

 private:
  std::span<const Run> rest_;
  int64_t used_ = 0;  // of the first of the rest
  Run pieces_[kMostRuns];
};

}  // namespace

template <class T>
const MatrixRoutines<T>& matrix_routines() {
  static const MatrixRoutines<T>& routines = MG_FOR_ACTIVE_ISA(matrix_table<T>)();
  return routines;
}

template <class T>
const ImageRoutines<T>& image_routines() {
  static const ImageRoutines<T>& routines = MG_FOR_ACTIVE_ISA(image_table<T>)();
  return routines;
}

template <class T>
int64_t tight_width(int64_t columns) {
  const MatrixRoutines<T>& routines = matrix_routines<T>();
  // Only the longest vectors have tiles of every width.
  const int64_t unit = routines.lanes * sizeof(T) == 64 ? routines.lanes : routines.panel_width / 2;
  return std::min(round_up(columns, unit), routines.panel_width);
}

template <class T>
int64_t packed_size(int64_t depth, int64_t columns, int64_t width) {
  return depth * round_up(columns, width ? width : matrix_routines<T>().panel_width);
}

template <class T>
void pack(const Matrix<T>& b, int64_t depth, int64_t columns, T* panels, int64_t width) {
  const MatrixRoutines<T>& routines = matrix_routines<T>();
  if (!width) width = routines.panel_width;
  // Rows that lie far apart are read a few at a time, from end to end.
  const int64_t step = b.column_stride == 1 ? 16 : depth;
  for (int64_t row = 0; row < depth; row += step) {
    for (int64_t column = 0; column < columns; column += width) {
      routines.copy(
          b.from(row, column), std::min(width, columns - column),
          {panels + column * depth + row * width, std::min(step, depth - row), width, width});
    }
  }
}

template <class T>
void pack_in_parallel(const Matrix<T>& b, int64_t depth, int64_t columns, T* panels,
                      int64_t width) {
  if (!width) width = matrix_routines<T>().panel_width;
  parallel_ranges(divide_up(columns, width), depth * width, [&](int64_t begin, int64_t end, int) {
    const int64_t first = begin * width;
    pack(b.from(0, first), depth, std::min(end * width, columns) - first, panels + first * depth,
         width);
  });
}

template <class T>
void unpack(const T* panels, int64_t depth, int64_t columns, T* b, int64_t row_stride,
            int64_t column_stride, int64_t width) {
  const MatrixRoutines<T>& routines = matrix_routines<T>();
  if (!width) width = routines.panel_width;
  for (int64_t column = 0; column < columns; column += width) {
    const T* panel = panels + column * depth;
    const int64_t count = std::min(width, columns - column);
    if (column_stride == 1) {
      routines.copy({panel, width, 1}, count, {b + column, depth, count, row_stride});
    } else {
      routines.copy({panel, 1, width}, depth,
                    {b + column * column_stride, count, depth, column_stride});
    }
  }
}

template <class T>
void multiply(const Product<T>& product) {
  const MatrixRoutines<T>& routines = matrix_routines<T>();
  const int64_t width = product.panel_width ? product.panel_width : routines.panel_width;
  const int64_t panel_size = product.panel_depth * width;
  const Block<T>& result = product.result;
  const int64_t strips = divide_up(product.panel_depth, routines.strip_depth);
  const int64_t strip_depth = round_up(divide_up(product.panel_depth, strips), kCacheLine);

  RunCutter cutter(product.runs);
  Strip<T> strip{};
  strip.rows = product.rows;
  strip.panel_stride = width;
  for (int64_t done = 0; !cutter.is_done(); done += strip.depth) {
    cutter.cut(strip_depth, strip);
    strip.accumulates = done > 0 || product.accumulates;
    strip.panel = product.panels + done * width;
    for (int64_t column = 0; column < result.columns; column += width) {
      const int64_t columns = std::min(width, result.columns - column);
      strip.result = {result.data + column, result.rows, columns, result.stride};
      if (cutter.is_done()) strip.finish = product.finish.from(column, column);
      // After the last strip comes whatever follows in memory: often the next block's panels.
      strip.upcoming = column + width < result.columns ? strip.panel + panel_size
                       : cutter.is_done() ? strip.panel + strip.depth * width
                                          : product.panels + (done + strip.depth) * width;
      routines.multiply_strip(strip);
      strip.panel = strip.upcoming;
    }
  }
}

template <class T>
void multiply(const Matrix<T>& a, int64_t depth, const T* panels, int64_t panel_depth,
              const Block<T>& result, const Finish<T>& finish) {
  const Run whole{0, depth};
  const T* rows[kBlockRows];
  const int64_t blocks = divide_up(result.rows, kBlockRows);
  for (int64_t block = 0; block < blocks; ++block) {
    const auto [first, count] = part_of(result.rows, block, blocks);
    for (int64_t i = 0; i < count; ++i) rows[i] = a.from(first + i, 0).data;
    const int64_t offset = first * result.stride;
    multiply<T>({rows,
                 {&whole, 1},
                 panels,
                 panel_depth,
                 {result.data + offset, count, result.columns, result.stride},
                 finish.from(0, offset)});
  }
}

#define MG_INSTANTIATE(T)                                                               \
  template const MatrixRoutines<T>& matrix_routines();                                  \
  template const ImageRoutines<T>& image_routines();                                    \
  template int64_t tight_width<T>(int64_t);                                             \
  template int64_t packed_size<T>(int64_t, int64_t, int64_t);                           \
  template void pack(const Matrix<T>&, int64_t, int64_t, T*, int64_t);                  \
  template void pack_in_parallel(const Matrix<T>&, int64_t, int64_t, T*, int64_t);      \
  template void unpack(const T*, int64_t, int64_t, T*, int64_t, int64_t, int64_t);      \
  template void multiply(const Product<T>&);                                            \
  template void multiply(const Matrix<T>&, int64_t, const T*, int64_t, const Block<T>&, \
                         const Finish<T>&);
MG_INSTANTIATE(float)
MG_INSTANTIATE(double)
#undef MG_INSTANTIATE

Range part_of(int64_t total, int64_t index, int64_t count, int64_t unit) {
  if (count == 1) return {0, total};
  const int64_t units = divide_up(total, unit);
  const int64_t begin = units * index / count * unit;
  return {begin, std::min(total, units * (index + 1) / count * unit) - begin};
}

Partition::Partition(int64_t batches, int64_t rows, int64_t columns, int64_t depth,
                     int64_t most_rows, int64_t most_columns, int64_t panel_width)
    : batches_(batches), rows_(rows), columns_(columns), panel_width_(panel_width) {
  const int64_t panels = divide_up(columns, panel_width_);
  row_parts_ = divide_up(rows, most_rows);
  column_parts_ = std::min(panels, divide_up(columns, most_columns));
  // With few rows, reading the right operand costs more than the arithmetic.
  const int64_t threads = std::min<int64_t>(
      thread_count(), task_count(batches * std::max(rows, kProductsPerMove) * columns,
                                 divide_up(depth, kProductsPerMove)));
  const auto is_even = [&] { return count() % threads == 0 || count() >= 8 * threads; };
  // Cutting the longer side adds the least traffic.
  while (!is_even()) {
    const bool cuts_rows = rows / (row_parts_ + 1) >= kLeastRows;
    const bool cuts_columns = column_parts_ < panels;
    if (cuts_rows && (!cuts_columns || rows / row_parts_ > columns / column_parts_)) {
      ++row_parts_;
    } else if (cuts_columns) {
      ++column_parts_;
    } else {
      break;
    }
  }
  tasks_ = threads == 1 ? 1 : std::min(count(), kMostTasksPerThread * threads);
}

Partition Partition::for_packed(int64_t batches, int64_t rows, int64_t columns, int64_t depth,
                                int64_t most_rows, int64_t most_columns, int64_t panel_width) {
  Partition p(batches, rows, columns, depth, most_rows, most_columns, panel_width);
  if (p.tasks_ == 1) return p;
  const int64_t threads = std::min<int64_t>(p.tasks_, thread_count());
  const int64_t panels = divide_up(columns, panel_width);
  // A thread with whole rows finds them in its cache in the next layer, but reads all the weights.
  p.goes_by_rows_ = 4 * rows >= columns * batches && rows >= 2 * kLeastRows * threads;
  if (p.goes_by_rows_) {
    p.row_parts_ = round_up(divide_up(rows, most_rows), threads);
    p.column_parts_ = std::min(panels, divide_up(columns, most_columns));
  }
  p.tasks_ = std::min(p.count(), kMostTasksPerThread * threads);
  return p;
}

Partition::Piece Partition::piece(int64_t index) const {
  if (goes_by_rows_) {
    const int64_t block = index / column_parts_;
    return {block % batches_, part_of(rows_, block / batches_, row_parts_),
            part_of(columns_, index % column_parts_, column_parts_, panel_width_)};
  }
  const int64_t block = index / row_parts_;
  return {block / column_parts_, part_of(rows_, index % row_parts_, row_parts_),
          part_of(columns_, block % column_parts_, column_parts_, panel_width_)};
}

int64_t Partition::most_columns() const {
  return divide_up(divide_up(columns_, panel_width_), column_parts_) * panel_width_;
}

int64_t Partition::workers() const { return tasks_ == 1 ? 1 : thread_count(); }

}  // namespace mg::cpu
