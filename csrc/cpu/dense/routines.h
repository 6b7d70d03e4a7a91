// The inner loops of the dense kernels, which are built once per instruction set.
// Sizes and strides count elements. T is float or double.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

enum class Activation { None, Relu, Sigmoid, Tanh, Gelu, GeluTanh };

// What happens to a block of a product before it is left: activation(block + bias + residual).
template <class T>
struct Finish {
  const T* bias = nullptr;      // one per column
  const T* residual = nullptr;  // laid out like the block
  Activation activation = Activation::None;

  // For the part of the block that starts at this column, `offset` elements in.
  Finish<T> from(int64_t column, int64_t offset) const {
    return {bias ? bias + column : nullptr, residual ? residual + offset : nullptr, activation};
  }
};

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, column_stride;

  Matrix<T> from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// Rows of contiguous elements to write.
template <class T>
struct Block {
  T* data;
  int64_t rows, columns, stride;
};

// Neighbouring elements of a row of the left operand. A matrix's row is one run; the window under
// a convolution's kernel is several.
struct Run {
  int64_t offset, length;
};

// Some rows of the left operand times a part of one panel of the right. A panel is `panel_width`
// columns, stored row by row.
template <class T>
struct Strip {
  const T* const* rows;
  const Run* runs;
  int run_count;
  const T* panel;
  int64_t depth;  // the runs' total length
  Block<T> result;
  bool accumulates;
  Finish<T> finish;
  const T* upcoming;  // the next strip's `panel`, to fetch into the cache meanwhile
};

// A product that is too small, or of the wrong type, for panels. The result is contiguous.
template <class T>
struct PlainProduct {
  Matrix<T> a, b;
  T* result;
  int64_t rows, columns, depth;
};

// So many sums of columns stay in the first-level cache.
constexpr int64_t kMostSums = 2048;

template <class T>
struct MatrixRoutines {
  int64_t panel_width;
  int64_t strip_depth;  // at which a strip's operands suit the caches
  void (*multiply_strip)(const Strip<T>& strip);
  void (*finish)(const Block<T>& block, const Finish<T>& finish);
  // Copies `columns` columns, and writes zeros in the rest of `to`.
  void (*copy)(const Matrix<T>& from, int64_t columns, const Block<T>& to);
  // result = matrix vector, for contiguous rows, and for contiguous columns of up to kMostSums.
  void (*dot_rows)(const Matrix<T>& matrix, int64_t rows, int64_t depth, const T* vector,
                   T* result);
  void (*sum_columns)(const Matrix<T>& matrix, int64_t rows, int64_t depth, const T* vector,
                      int64_t stride, T* result);
};

// The pixels of a pooling window that lie inside the image.
template <class T>
struct Window {
  const T* first;
  int64_t rows, columns, row_stride, column_stride;
};

// One row of output pixels of a depthwise convolution.
template <class T>
struct DepthwiseRow {
  const T* image;  // under the first pixel's first tap
  int64_t pixel_stride;
  const int64_t* taps;  // offsets in the image
  int64_t tap_count;
  const T* weights;  // for each tap, one per column of the result
  int64_t weight_stride;
  Block<T> result;
};

// Pixels hold their channels side by side.
template <class T>
struct ImageRoutines {
  void (*max_pool)(const Window<T>& window, int64_t channels, T* result);
  // Adds `gradient` where the first maximum is, in `result`, which is laid out like the window.
  void (*max_pool_grad)(const Window<T>& window, int64_t channels, const T* gradient, T* result);
  void (*avg_pool)(const Window<T>& window, int64_t channels, T divisor, T* result);
  void (*depthwise)(const DepthwiseRow<T>& row);
};

// Winograd's F(2x2, 3x3) turns 4x4 pixels, or 3x3 weights, into 16 terms that lie `stride` apart.
constexpr int kWinogradTerms = 16;

struct WinogradOutput {
  const float* terms;
  int64_t stride, channels;
  float* result;
  int64_t offsets[4];  // of the 2x2 pixels in `result`; negative for one outside the image
  Finish<float> finish;
};

struct WinogradRoutines {
  // `weights` is (9, count).
  void (*transform_weights)(const float* weights, int64_t count, float* terms, int64_t stride);
  void (*transform_input)(const float* const* pixels, int64_t channels, float* terms,
                          int64_t stride);
  // Applies no activation but relu. False if a sum is not finite.
  bool (*transform_output)(const WinogradOutput& output);
};

MG_DECLARE_PER_ISA(template <class T> const MatrixRoutines<T>& matrix_table())
MG_DECLARE_PER_ISA(template <class T> const ImageRoutines<T>& image_table())
MG_DECLARE_PER_ISA(const WinogradRoutines& winograd_table())
// T may also be an unsigned integer.
MG_DECLARE_PER_ISA(template <class T> void multiply_plainly(const PlainProduct<T>& product))

// Those of the active instruction set.
template <class T>
const MatrixRoutines<T>& matrix_routines();
template <class T>
const ImageRoutines<T>& image_routines();

}  // namespace mg::cpu
