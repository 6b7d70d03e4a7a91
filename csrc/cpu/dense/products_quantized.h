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
MG_DECLARE_PER_ISA(const QuantizedRoutines& quantized_table(int bits))

}  // namespace mg::cpu
