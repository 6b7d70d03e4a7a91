// The inner loops of products with quantised matrices.
#pragma once

#include "cpu/dense/routines.h"
#include "ops/products_quantized.h"

namespace mg::cpu {

struct QuantizedMatrix {
  const uint32_t* levels;
  const float* scales;
  const uint32_t* zero_points;  // or null
  int64_t groups, group_size;
  bool is_signed;
};

struct QuantizedRoutines {
  // x times the columns from `column` on, which starts a panel. The rows of x are contiguous.
  void (*multiply)(const float* x, const QuantizedMatrix& matrix, int64_t column,
                   const Block<float>& result);
  // Writes the weights from this row and column on, which start a word and a vector. It writes
  // whole vectors.
  void (*unpack)(const QuantizedMatrix& matrix, int64_t row, int64_t column,
                 const Block<float>& to);
};

// A row in fixed point. Each run of it has its own unit, and lies within one group of the matrix.
constexpr int64_t kLongestDigitRun = 128;  // so that sums of two digits fit 32 bits
struct DigitRun {
  float unit;
  float doubt;                 // a result must outweigh this, times the scale
  uint32_t low_sum, high_sum;  // of its elements' two low digits, and of the two high ones
};
struct DigitRow {
  uint32_t* digits;  // a word for each element
  DigitRun* runs;
  int64_t run_count, run_length;
};

// Each returns false if floats must do the work instead.
struct DigitRoutines {
  bool (*write)(const float* x, const DigitRow& row);
  // Gives up to `count` results, of the panel that starts at this column.
  bool (*multiply_panel)(const DigitRow& row, const QuantizedMatrix& matrix, int64_t column,
                         float* result, int64_t count);
};

// Rows of uint8 times int8 panels. A panel has, for each four rows, a word of each of its columns.
struct ByteProduct {
  const uint8_t* rows;
  int64_t words;  // in a row
  const uint32_t* panels;
  Block<int32_t> result;
};

struct ByteRoutines {
  int64_t panel_width;
  void (*multiply)(const ByteProduct& product);
};

MG_DECLARE_PER_ISA(const ByteRoutines& byte_table())
// Null if the processor has no dot product of bytes.
MG_DECLARE_PER_ISA(const DigitRoutines* digit_table(int bits))
MG_DECLARE_PER_ISA(const QuantizedRoutines& quantized_table(int bits))

}  // namespace mg::cpu
