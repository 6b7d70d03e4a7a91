// The inner loops of the dense kernels, which are built once per instruction set.
// Sizes and strides count elements.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

enum class Activation { None, Relu, Sigmoid, Tanh, Gelu, GeluTanh };

// What happens to a block of a product before it is left: activation(block + bias + residual).
struct Finish {
  const float* bias = nullptr;      // one per column
  const float* residual = nullptr;  // laid out like the block
  Activation activation = Activation::None;

  // For the part of the block that starts at this column, `offset` elements in.
  Finish from(int64_t column, int64_t offset) const {
    return {bias ? bias + column : nullptr, residual ? residual + offset : nullptr, activation};
  }
};

template <class T>
struct MatrixOf {
  const T* data;
  int64_t row_stride, column_stride;

  MatrixOf from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};
using Matrix = MatrixOf<float>;

// Rows of contiguous floats to write.
struct Block {
  float* data;
  int64_t rows, columns, stride;
};

// Neighbouring elements of a row of the left operand. A matrix's row is one run; the window under
// a convolution's kernel is several.
struct Run {
  int64_t offset, length;
};

// Some rows of the left operand times a part of one panel of the right. A panel is `panel_width`
// columns, stored row by row.
struct Strip {
  const float* const* rows;
  const Run* runs;
  int run_count;
  const float* panel;
  int64_t depth;  // the runs' total length
  Block result;
  bool accumulates;
  Finish finish;
  const float* upcoming;  // the next strip's `panel`, to fetch into the cache meanwhile
};

// A product that is too small, or of the wrong type, for panels. The result is contiguous.
struct PlainProduct {
  MatrixOf<void> a, b;
  void* result;
  int64_t rows, columns, depth;
};

struct MatrixRoutines {
  int64_t panel_width;
  int64_t strip_depth;  // at which a strip's operands suit the caches
  void (*multiply_strip)(const Strip& strip);
  void (*finish)(const Block& block, const Finish& finish);
  // Copies `columns` columns, and writes zeros in the rest of `to`.
  void (*copy)(const Matrix& from, int64_t columns, const Block& to);
  void (*multiply_floats)(const PlainProduct& product);
  void (*multiply_integers)(const PlainProduct& product, int itemsize);
  // result = matrix vector, for contiguous rows and for contiguous columns.
  void (*dot_rows)(const Matrix& matrix, int64_t rows, int64_t depth, const float* vector,
                   float* result);
  void (*sum_columns)(const Matrix& matrix, int64_t rows, int64_t depth, const float* vector,
                      int64_t stride, float* result);
  // scores = softmax(scale * scores + mask); `mask` may be null.
  void (*softmax)(float* scores, int64_t count, float scale, const float* mask);
};

// The pixels of a pooling window that lie inside the image.
struct Window {
  const float* first;
  int64_t rows, columns, row_stride, column_stride;
};

// One row of output pixels of a depthwise convolution.
struct DepthwiseRow {
  const float* image;  // under the first pixel's first tap
  int64_t pixel_stride;
  const int64_t* taps;  // offsets in the image
  int64_t tap_count;
  const float* weights;  // for each tap, one per column of the result
  int64_t weight_stride;
  Block result;
};

// Winograd's F(2x2, 3x3) turns 4x4 pixels, or 3x3 weights, into 16 terms that lie `stride` apart.
constexpr int kWinogradTerms = 16;

struct WinogradOutput {
  const float* terms;
  int64_t stride, channels;
  float* result;
  int64_t offsets[4];  // of the 2x2 pixels in `result`; negative for one outside the image
  Finish finish;
};

// Pixels hold their channels side by side.
struct ImageRoutines {
  void (*max_pool)(const Window& window, int64_t channels, float* result);
  // Adds `gradient` where the first maximum is, in `result`, which is laid out like the window.
  void (*max_pool_grad)(const Window& window, int64_t channels, const float* gradient,
                        float* result);
  void (*avg_pool)(const Window& window, int64_t channels, float divisor, float* result);
  void (*depthwise)(const DepthwiseRow& row);
  // `weights` is (9, count).
  void (*winograd_weights)(const float* weights, int64_t count, float* terms, int64_t stride);
  void (*winograd_input)(const float* const* pixels, int64_t channels, float* terms,
                         int64_t stride);
  // Applies no activation but relu. False if a sum is not finite.
  bool (*winograd_output)(const WinogradOutput& output);
};

MG_DECLARE_PER_ISA(const MatrixRoutines& matrix_table(); const ImageRoutines& image_table())

// Those of the active instruction set.
const MatrixRoutines& matrix_routines();
const ImageRoutines& image_routines();

}  // namespace mg::cpu
