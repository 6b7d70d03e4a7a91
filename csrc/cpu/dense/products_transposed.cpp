#include "cpu/dense/products_transposed.h"

#include <utility>

namespace mg::cpu {
namespace {

// A panel of this depth stays in the first-level cache, and a block's sums in the second.
constexpr int64_t kChunkDepth = 96, kBlockUnits = 16, kBlockWidth = 384;
// Rows are shared out in units that every tile's height divides.
constexpr int64_t kUnitRows = 24;
constexpr int64_t kPartElementsPerThread = 1 << 16, kLeastPartDepth = 256, kPartsPerThread = 4;
// Rows that lie far apart compete for a few lines of each cache. This many columns repay a copy.
constexpr int64_t kLeastColumnsToGather = 128, kMostNearStride = 64;

Ints first_rows_of(const std::vector<Run>& runs) {
  Ints rows = {0};
  for (const Run& run : runs) rows.push_back(rows.back() + run.length);
  return rows;
}

bool is_worth_gathering(const OuterShape& shape) {
  return (shape.runs.size() == 1 && shape.columns >= kLeastColumnsToGather &&
          shape.left_stride > kMostNearStride) ||
         std::ranges::any_of(shape.runs, [](Run run) { return run.length % kOuterRowStep != 0; });
}

}  // namespace

DepthParts::DepthParts(DenseKernel& owner, int64_t size, int64_t depth, int64_t least_depth)
    : size_(size), depth_(depth) {
  const int64_t threads = thread_count();
  count_ = std::min(
      {kPartElementsPerThread * threads / size, depth / least_depth, kPartsPerThread * threads});
  count_ = threads == 1 || count_ < 1 ? 1 : count_ > threads ? count_ - count_ % threads : count_;
  others_ = owner.reserve((count_ - 1) * size);
}

template <class T>
OuterSums<T>::OuterSums(DenseKernel& owner, OuterShape shape)
    : shape_(std::move(shape)),
      first_rows_(first_rows_of(shape_.runs)),
      rows_(first_rows_.back()),
      gathers_(is_worth_gathering(shape_)),
      parts_(owner, shape_.batches * rows_ * shape_.columns, shape_.depth, kLeastPartDepth),
      partition_(parts_.count() * shape_.batches, divide_up(rows_, kUnitRows), shape_.columns,
                 parts_.most_depth() * kUnitRows, kBlockUnits, kBlockWidth,
                 gradient_routines<T>().panel_width),
      gathered_stride_(round_up(partition_.most_rows() * kUnitRows, 2 * kCacheLine) + kCacheLine) {
  const int64_t workers = partition_.workers();
  const int64_t block =
      partition_.most_rows() * kUnitRows * (partition_.most_columns() + kCacheLine);
  if (gathers_) gathered_ = owner.reserve(kChunkDepth * gathered_stride_, workers);
  panel_ = owner.reserve(kChunkDepth * gradient_routines<T>().panel_width, workers);
  sums_ = owner.reserve(block, workers);
  totals_ = owner.reserve(totals_size<T>(parts_.most_depth(), block), workers);
}

template <class T>
template <class Body>
void OuterSums<T>::for_runs(Range rows, Body body) const {
  const int64_t end = rows.begin + rows.size;
  size_t i =
      std::upper_bound(first_rows_.begin(), first_rows_.end(), rows.begin) - first_rows_.begin();
  for (int64_t row = rows.begin; row < end; row = first_rows_[i++]) {
    body(Run{shape_.runs[i - 1].offset + row - first_rows_[i - 1],
             std::min(first_rows_[i], end) - row},
         row - rows.begin);
  }
}

// Afterwards `lefts` address the copies, which are padded with zeros.
template <class T>
void OuterSums<T>::gather(const T** lefts, int64_t depth, Range rows, T* matrix) const {
  const GradientRoutines<T>& routines = gradient_routines<T>();
  for_runs(rows, [&](Run run, int64_t row) {
    routines.gather(lefts, run.offset, {matrix + row, depth, run.length, gathered_stride_});
  });
  for (int64_t k = 0; k < depth; ++k, matrix += gathered_stride_) {
    lefts[k] = matrix;
    if (rows.size % kOuterRowStep != 0) std::fill_n(matrix + rows.size, kOuterRowStep, T{0});
  }
}

template <class T>
void OuterSums<T>::add_chunk(const T** lefts, const T* right, int64_t depth, Range rows,
                             const Block<T>& sums, bool accumulates, T* gathered, T* panel) const {
  const GradientRoutines<T>& routines = gradient_routines<T>();
  const T* next_lefts = lefts[0] + depth * shape_.left_stride + (gathers_ ? rows.begin : 0);
  if (gathers_) gather(lefts, depth, rows, gathered);
  const int64_t panels = divide_up(sums.columns, routines.panel_width);
  for (int64_t i = 0; i < panels; ++i) {
    const int64_t column = i * routines.panel_width;
    const int64_t columns = std::min(routines.panel_width, sums.columns - column);
    const int64_t width = round_up(columns, routines.lanes);
    matrix_routines<T>().copy({right + column, shape_.right_stride, 1}, columns,
                              {panel, depth, width, width});
    Upcoming<T> next_panel{
        right + (i + 1 < panels ? column + columns : depth * shape_.right_stride),
        shape_.right_stride, width};
    const auto add_run = [&](Run run, int64_t row) {
      const Block<T> part{sums.data + row * sums.stride + column, run.length, width, sums.stride};
      const Range share = part_of(run.length, i, panels, kCacheLine);
      const Upcoming<T> next_rows{next_lefts + run.offset + share.begin, shape_.left_stride,
                                  share.size};
      routines.add_outer_products({lefts,
                                   run.offset,
                                   depth,
                                   panel,
                                   width,
                                   part,
                                   accumulates,
                                   {std::exchange(next_panel, {}), next_rows}});
    };
    gathers_ ? add_run({0, round_up(rows.size, kOuterRowStep)}, 0) : for_runs(rows, add_run);
  }
}

template <class T>
void OuterSums<T>::run(const Buffers<T>& buffers, const Operands& operands) const {
  partition_.run([&](const Partition::Piece& piece, int worker) {
    const int64_t part = piece.batch / shape_.batches, batch = piece.batch % shape_.batches;
    const int64_t first_row = piece.rows.begin * kUnitRows;
    const Range rows{first_row, std::min(piece.rows.size * kUnitRows, rows_ - first_row)};
    const Range steps = parts_.range(part), columns = piece.columns;
    const T* right = operands.right(batch) + columns.begin;
    T* result = parts_.sums(buffers, part) + batch * rows_ * shape_.columns;
    const Block<T> place{result + rows.begin * shape_.columns + columns.begin, rows.size,
                         columns.size, shape_.columns};
    // Sums that are visited only a few times are made where they belong.
    const bool is_direct = steps.size <= 3 * kChunkDepth && !shape_.is_flipped &&
                           rows.size % kOuterRowStep == 0 &&
                           columns.size % gradient_routines<T>().lanes == 0;
    const Block<T> sums = is_direct ? place
                                    : Block<T>{sums_.in(buffers, worker), rows.size, columns.size,
                                               partition_.most_columns() + kCacheLine};
    sum_stretches(steps.size, sums, totals_.in(buffers, worker), [&](Range stretch) {
      const int64_t chunks = divide_up(stretch.size, kChunkDepth);
      for (int64_t i = 0; i < chunks; ++i) {
        Range chunk = part_of(stretch.size, i, chunks);
        chunk.begin += steps.begin + stretch.begin;
        const T* lefts[kChunkDepth];
        operands.find_lefts(batch, chunk, lefts);
        add_chunk(lefts, right + chunk.begin * shape_.right_stride, chunk.size, rows, sums, i > 0,
                  gathered_.in(buffers, worker), panel_.in(buffers, worker));
      }
    });
    const auto copy = matrix_routines<T>().copy;
    if (shape_.is_flipped) {
      copy({sums.data, 1, sums.stride}, rows.size,
           {result + columns.begin * rows_ + rows.begin, columns.size, rows.size, rows_});
    } else if (!is_direct) {
      copy({sums.data, sums.stride, 1}, columns.size, place);
    }
  });
  parts_.join(buffers);
}

template class OuterSums<float>;
template class OuterSums<double>;

}  // namespace mg::cpu
