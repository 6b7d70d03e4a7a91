// The inner loops of the dense kernels, which are built once per instruction set.
// Sizes and strides count elements. T is float or double.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// As in passes/epilogue.h. Relu is a Clip, and Leaky takes its slopes from any factors.
enum class Activation {
  None,
  Clip,
  Scale,
  Ramp,
  GatedRamp,
  Leaky,
  Sigmoid,
  Silu,
  QuickGelu,
  Gate,  // multiplies by the late residual, in place of adding it
  Tanh,
  Gelu,
  GeluTanh
};

template <class T>
struct RampOf {
  T slope, offset, low, high, shift, scale;
};

// What happens to a block of a product before it is left:
// activation(block + bias + residual) + late_residual.
template <class T>
struct Finish {
  const T* bias = nullptr;      // one per column
  const T* residual = nullptr;  // laid out like the block
  Activation activation = Activation::None;
  RampOf<T> ramp = {};
  const T* factors = nullptr;  // one per column
  const T* late_residual = nullptr;

  bool has_early_steps() const { return bias || residual || activation == Activation::Clip; }
  bool has_late_steps() const { return activation > Activation::Clip || late_residual; }

  // For the part of the block that starts at this column, `offset` elements in.
  Finish<T> from(int64_t column, int64_t offset) const {
    const auto moved = [](const T* data, int64_t by) { return data ? data + by : nullptr; };
    return {moved(bias, column),    moved(residual, offset),     activation, ramp,
            moved(factors, column), moved(late_residual, offset)};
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
  int64_t panel_stride;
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
  int64_t lanes, panel_width;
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

// The same over an image without padding, for windows that neighbouring pixels share in registers.
constexpr int64_t kWidestNarrowWindow = 64;
struct NarrowWindows {
  const float* const* rows;  // of the image, or null outside it
  int64_t height, width;     // of a window
  int64_t columns, pixel_stride;
  int64_t first_column;  // of the first window
  int64_t dilation;      // of the taps, and of the windows too
  const float* weights;  // for each vector of channels, a vector for each tap
  Block<float> result;
  Finish<float> finish;
};
using NarrowRoutine = void (*)(const NarrowWindows& row);

// One row of a convolution in groups so small that a vector holds the filters of several. No group
// has more channels than filters. The weights are by vector of filters, then tap, then channel.
struct SmallGroupsRow {
  DepthwiseRow<float> row;
  int64_t channels, filters;  // of one group
};

// The dot products of windows with a few filters, each of which is `depth` neighbouring weights.
constexpr int64_t kMostDottedFilters = 4;
struct WindowDots {
  const float* const* windows;
  const Run* runs;
  int64_t run_count;
  const float* filters;
  int64_t depth;
  Block<float> result;
};

constexpr int64_t kMostInterpolatedTaps = 64;  // a longer sum would drift

// result[i] = the sum over the taps t of weights[t][i] * samples[indices[t][i]], for i < count.
// Each sample is `width` elements, and indices are clamped to the samples.
template <class T>
struct Interpolation {
  int64_t extent, width;  // of `samples`
  int64_t taps, length;   // of `indices` and `weights`
  const T* samples = nullptr;
  const int32_t* indices = nullptr;
  const T* weights = nullptr;
  int64_t count = 0;
  T* result = nullptr;
};

// result = activation((pixels - centres) * factors + offsets), as in passes/prologue.h. The pixels
// are contiguous, and any of the vectors may be null.
template <class T>
struct Normalization {
  const T* pixels;
  Block<T> result;
  const T *centres, *factors, *offsets;
  T slope, low, high;
};

// Pixels hold their channels side by side.
template <class T>
struct ImageRoutines {
  void (*max_pool)(const Window<T>& window, int64_t channels, T* result);
  // Adds `gradient` where the first maximum is, in `result`, which is laid out like the window.
  void (*max_pool_grad)(const Window<T>& window, int64_t channels, const T* gradient, T* result);
  void (*avg_pool)(const Window<T>& window, int64_t channels, T divisor, T* result);
  void (*depthwise)(const DepthwiseRow<T>& row);
  void (*interpolate)(const Interpolation<T>& line);
  void (*normalize)(const Normalization<T>& job);
};

// Winograd's F(2x2, 3x3) turns 4x4 pixels, or 3x3 weights, into 16 terms that lie `stride` apart.
constexpr int kWinogradTerms = 16;

struct WinogradOutput {
  const float* terms;
  int64_t stride, channels;
  int64_t tiles, tile_stride;
  const int64_t (*offsets)[4];  // of each tile's pixels in `result`; negative outside the image
  float* result;
  int64_t pixel_stride;
  Finish<float> finish;
};

struct WinogradRoutines {
  // `weights` is (9, count).
  void (*transform_weights)(const float* weights, int64_t count, float* terms, int64_t stride);
  void (*transform_input)(const float* const* pixels, int64_t channels, float* terms,
                          int64_t stride);
  // False if a sum is not finite.
  bool (*transform_output)(const WinogradOutput& output);
};

MG_DECLARE_PER_ISA(template <class T> const MatrixRoutines<T>& matrix_table())
MG_DECLARE_PER_ISA(template <class T> const ImageRoutines<T>& image_table())
MG_DECLARE_PER_ISA(const WinogradRoutines& winograd_table())
// For rows of so many output pixels. Null if there is none.
MG_DECLARE_PER_ISA(NarrowRoutine narrow_depthwise(int64_t width, int64_t stride, int64_t pixels))
MG_DECLARE_PER_ISA(void convolve_small_groups(const SmallGroupsRow& groups))
MG_DECLARE_PER_ISA(void dot_windows(const WindowDots& dots))
// T may also be an unsigned integer.
MG_DECLARE_PER_ISA(template <class T> void multiply_plainly(const PlainProduct<T>& product))

// Those of the active instruction set.
template <class T>
const MatrixRoutines<T>& matrix_routines();
template <class T>
const ImageRoutines<T>& image_routines();

}  // namespace mg::cpu
