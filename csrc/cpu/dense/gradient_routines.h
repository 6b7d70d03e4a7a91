// The inner loops of weights' gradients, which are built once per instruction set. Sizes and
// strides count elements.
#pragma once

#include "cpu/dense/routines.h"

namespace mg::cpu {

constexpr int64_t kOuterRowStep = 4;

// The start of each row of a matrix, to be fetched into the cache.
template <class T>
struct Upcoming {
  const T* first = nullptr;
  int64_t stride = 0, length = 0;
};

// sums[i][j] is the sum over k of lefts[k][offset + i] * right[k][j]. The rows are a multiple of
// kOuterRowStep, and the columns are whole vectors, no more than a panel has.
template <class T>
struct OuterProducts {
  const T* const* lefts;
  int64_t offset, depth;
  const T* right;
  int64_t right_stride;
  Block<T> sums;
  bool accumulates;
  Upcoming<T> upcoming[2] = {};  // of `depth` rows; each tile fetches a line of each row
};

// sums[tap][c] grows by the sum over pixels of gradient[pixel][c] * window[pixel][tap][c].
template <class T>
struct TapProducts {
  const T* image;  // under the first pixel's first tap
  int64_t row_stride, pixel_stride;
  const int64_t* taps;  // offsets in the image
  int64_t tap_count;
  const T* gradient;
  int64_t gradient_row_stride;
  int64_t rows, columns, channels;
  T* sums;
};

template <class T>
struct GradientRoutines {
  int64_t lanes, panel_width;
  void (*add_outer_products)(const OuterProducts<T>& products);
  // Each row of `to` comes from its address, at `offset`. Zeros fill the rest of its last vector.
  void (*gather)(const T* const* lefts, int64_t offset, const Block<T>& to);
  void (*add_tap_products)(const TapProducts<T>& products);
};

// Winograd's F(3x3, 2x2). Terms lie `stride` apart, and have room for whole vectors.
struct WinogradGradientRoutines {
  // The terms of the gradients of 2x2 pixels.
  void (*transform_gradient)(const float* const* pixels, int64_t channels, float* terms,
                             int64_t stride);
  // One filter's nine taps from its terms. False if one is not finite.
  bool (*transform_sums)(const float* terms, int64_t stride, int64_t channels, float* taps,
                         int64_t tap_stride);
};

MG_DECLARE_PER_ISA(template <class T> const GradientRoutines<T>& gradient_table())
MG_DECLARE_PER_ISA(const WinogradGradientRoutines& winograd_gradient_table())

}  // namespace mg::cpu
