// The moments of the long lines of a float32 array, which threads share.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/normalization.h"

namespace mg::cpu {

constexpr int64_t kNarrowestBlock = 8, kTallestBlock = 1024;

// The moments of all that has been added, by Chan's formula.
struct Sample {
  void add(const Moments& next, double size) {
    const double gap = next.mean - all.mean, step = gap * size / (count + size);
    all = count == 0 ? next
                     : Moments{all.mean + step,
                               all.sum_of_squares + next.sum_of_squares + gap * step * count};
    count += size;
  }

  Moments all = {};
  double count = 0;
};

// Lines are cut into pieces that do not depend on the number of threads, and so nor do results.
class LinePieces {
 public:
  explicit LinePieces(const AroundAxis& shape)
      : shape_(shape),
        piece_(std::min(shape_.length, shape_.inner == 1 ? kLongestLine : kTallestBlock)),
        pieces_(divide_up(shape_.length, piece_)),
        lines_(shape_.outer * shape_.inner) {}

  int64_t count() const { return pieces_ * lines_; }

  // `moments` go by piece, and then by line.
  void measure(const float* x, Moments* moments) const {
    shape_.inner == 1 ? measure_rows(x, moments) : measure_columns(x, moments);
  }

  void add_line(const Moments* moments, int64_t line, Sample& sample) const {
    for (int64_t piece = 0; piece < pieces_; ++piece) {
      sample.add(moments[piece * lines_ + line], double(length_of(piece)));
    }
  }

 private:
  int64_t length_of(int64_t piece) const {
    return std::min(piece_, shape_.length - piece * piece_);
  }

  void measure_rows(const float* x, Moments* moments) const {
    const auto measure = MG_FOR_ACTIVE_ISA(row_moments);
    parallel_ranges(pieces_ * lines_, piece_, [&](int64_t begin, int64_t end, int) {
      while (begin < end) {
        const int64_t piece = begin / lines_, row = begin % lines_;
        const int64_t count = std::min(end - begin, lines_ - row);
        measure(x + row * shape_.length + piece * piece_, count, length_of(piece), shape_.length,
                moments + begin);
        begin += count;
      }
    });
  }

  void measure_columns(const float* x, Moments* moments) const {
    const auto measure = MG_FOR_ACTIVE_ISA(column_moments);
    const int64_t inner = shape_.inner, across = divide_up(inner, kWidestBlock);
    const int64_t blocks = pieces_ * shape_.outer * across;
    parallel_ranges(blocks, piece_ * inner / across, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t column = block % across * kWidestBlock, band = block / across;
        const int64_t piece = band / shape_.outer, matrix = band % shape_.outer;
        measure(x + (matrix * shape_.length + piece * piece_) * inner + column,
                std::min(kWidestBlock, inner - column), length_of(piece), inner,
                moments + band * inner + column);
      }
    });
  }

  AroundAxis shape_;
  int64_t piece_, pieces_, lines_;
};

}  // namespace mg::cpu
