// The two-dimensional windows of convolution and pooling, over images with their channels last.
#pragma once

#include "cpu/dense/dense_kernel.h"

namespace mg::cpu {

// How the windows move along one spatial axis.
struct WindowAxis {
  int64_t input, output, kernel, stride, dilation, before;

  // Of the padded input, as far as the windows reach.
  int64_t reach() const { return (output - 1) * stride + (kernel - 1) * dilation + 1; }
};

struct Windows {
  // They slide over input 0, and give images of the shape `output`.
  Windows(const KernelRequest& request, const Ints& kernel, const Shape& output);

  int64_t count() const { return batch * y.output * x.output; }
  int64_t taps() const { return y.kernel * x.kernel; }

  int64_t batch, channels, filters;  // filters: the output's channels
  WindowAxis y, x;
};

// The input that holds some of an image's channels.
struct ImagePart {
  size_t input;
  Range channels;
};

// The windows of a `conv_nhwc` node.
struct Convolution : Windows {
  explicit Convolution(const KernelRequest& request);

  bool is_depthwise() const { return groups == channels && groups == filters; }

  int64_t groups;
  std::vector<ImagePart> parts;  // one, unless its prologue joins several
};

// Input 0 with the zeros around it, so that every window has its taps at the same offsets.
class PaddedImage {
 public:
  PaddedImage(const Windows& windows, DenseKernel& owner);

  // Makes the copy, if any window reaches outside the input.
  template <class T>
  const T* prepare(const Buffers<T>& buffers) const;

  // Of the first window of an output row. Rows and pixels count across the batch.
  int64_t row_offset(int64_t row) const;
  int64_t pixel_stride() const { return windows_.x.stride * windows_.channels; }
  template <class T>
  void find_windows(const T* image, Range pixels, const T** starts) const;

  // Offsets from a window's start.
  const Ints& taps() const { return taps_; }
  // That many channels of each tap.
  std::vector<Run> runs(int64_t channels) const;

 private:
  template <class T>
  void pad_row(const T* image, int64_t row, T* padded) const;

  Windows windows_;
  bool pads_;
  int64_t height_, row_stride_;
  Ints taps_;
  ScratchPart copy_;
};

}  // namespace mg::cpu
