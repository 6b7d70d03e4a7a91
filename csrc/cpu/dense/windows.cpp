#include "cpu/dense/windows.h"

#include <algorithm>

#include "passes/prologue.h"

namespace mg::cpu {

Windows::Windows(const KernelRequest& request, const Ints& kernel, const Shape& output) {
  const Shape& input = request.input_type(0).shape;
  const Attrs& attrs = request.node.attrs;
  const auto axis = [&](size_t i) {
    return WindowAxis{input[i + 1],
                      output[i + 1],
                      kernel[i],
                      attrs.ints("stride")[i],
                      attrs.has("dilation") ? attrs.ints("dilation")[i] : 1,
                      attrs.ints("before")[i]};
  };
  batch = input[0];
  channels = input[3];
  filters = output[3];
  y = axis(0);
  x = axis(1);
}

Convolution::Convolution(const KernelRequest& request)
    : Windows(request, {request.input_type(1).shape[1], request.input_type(1).shape[2]},
              request.node.outputs[0].shape),
      groups(request.node.attrs.integer("groups")) {
  const Prologue prologue = prologue_of(request.node);
  const size_t second = request.node.inputs.size() - prologue.added_inputs();
  channels = 0;
  for (size_t i = 0; i < prologue.parts; ++i) {
    const size_t input = i == 0 ? 0 : second + i - 1;
    parts.push_back({input, {channels, request.input_type(input).shape[3]}});
    channels += parts.back().channels.size;
  }
}

PaddedImage::PaddedImage(const Windows& windows, DenseKernel& owner) : windows_(windows) {
  const auto& [batch, channels, filters, y, x] = windows;
  pads_ = y.before > 0 || x.before > 0 || y.reach() > y.input || x.reach() > x.input;
  height_ = pads_ ? y.reach() : y.input;
  row_stride_ = (pads_ ? x.reach() : x.input) * channels;
  if (pads_) copy_ = owner.reserve(batch * height_ * row_stride_);
  for (int64_t i = 0; i < y.kernel; ++i) {
    for (int64_t j = 0; j < x.kernel; ++j) {
      taps_.push_back(i * y.dilation * row_stride_ + j * x.dilation * channels);
    }
  }
}

template <class T>
const T* PaddedImage::prepare(const Buffers<T>& buffers) const {
  if (!pads_) return buffers.input(0);
  T* padded = copy_.in(buffers);
  parallel_ranges(windows_.batch * height_, row_stride_, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) pad_row(buffers.input(0), row, padded);
  });
  return padded;
}

template <class T>
void PaddedImage::pad_row(const T* image, int64_t row, T* padded) const {
  T* out = padded + row * row_stride_;
  T* const end = out + row_stride_;
  const int64_t y = row % height_ - windows_.y.before;
  if (y >= 0 && y < windows_.y.input) {
    const int64_t length = windows_.x.input * windows_.channels;
    out = std::fill_n(out, std::min(windows_.x.before * windows_.channels, row_stride_), T{0});
    out = std::copy_n(image + (row / height_ * windows_.y.input + y) * length,
                      std::min<int64_t>(length, end - out), out);
  }
  std::fill(out, end, T{0});
}

int64_t PaddedImage::row_offset(int64_t row) const {
  const WindowAxis& y = windows_.y;
  return (row / y.output * height_ + row % y.output * y.stride) * row_stride_;
}

template <class T>
void PaddedImage::find_windows(const T* image, Range pixels, const T** starts) const {
  const int64_t width = windows_.x.output;
  int64_t row = pixels.begin / width, x = pixels.begin % width;
  for (int64_t i = 0; i < pixels.size; ++row, x = 0) {
    const T* first = image + row_offset(row);
    for (; x < width && i < pixels.size; ++x) starts[i++] = first + x * pixel_stride();
  }
}

std::vector<Run> PaddedImage::runs(int64_t channels) const {
  std::vector<Run> runs;
  for (int64_t tap : taps_) {
    if (runs.empty() || runs.back().offset + runs.back().length != tap) runs.push_back({tap, 0});
    runs.back().length += channels;
  }
  return runs;
}

template const float* PaddedImage::prepare(const Buffers<float>&) const;
template void PaddedImage::find_windows(const float*, Range, const float**) const;
template const double* PaddedImage::prepare(const Buffers<double>&) const;
template void PaddedImage::find_windows(const double*, Range, const double**) const;

}  // namespace mg::cpu
