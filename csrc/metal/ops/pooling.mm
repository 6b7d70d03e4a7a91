// Pooling and its gradients.
#include <cmath>
#include <limits>

#include "metal/ops/gather.h"
#include "metal/ops/window.h"
#include "metal/translator.h"

namespace mg::metal {
namespace {

MPSGraphPooling2DOpDescriptor* pool2d_descriptor(const Attrs& attrs) {
  const Window window(attrs);
  const Ints& kernel = attrs.ints("kernel");
  MPSGraphPooling2DOpDescriptor* descriptor =
      [MPSGraphPooling2DOpDescriptor descriptorWithKernelWidth:kernel[1]
                                                  kernelHeight:kernel[0]
                                                     strideInX:window.stride[1]
                                                     strideInY:window.stride[0]
                                               dilationRateInX:window.dilation[1]
                                               dilationRateInY:window.dilation[0]
                                                   paddingLeft:window.before[1]
                                                  paddingRight:window.after[1]
                                                    paddingTop:window.before[0]
                                                 paddingBottom:window.after[0]
                                                  paddingStyle:MPSGraphPaddingStyleExplicit
                                                    dataLayout:MPSGraphTensorNamedDataLayoutNCHW];
  descriptor.includeZeroPadToAverage = attrs.flag("count_padding");  // B60
  return descriptor;
}

// Over (N * C, D, H, W).
MPSGraphPooling4DOpDescriptor* pool3d_descriptor(const Attrs& attrs) {
  const Window window(attrs);
  MPSGraphPooling4DOpDescriptor* descriptor = [MPSGraphPooling4DOpDescriptor
      descriptorWithKernelSizes:Window::extended(attrs.ints("kernel"), 4)
                        strides:Window::extended(window.stride, 4)
                  dilationRates:Window::extended(window.dilation, 4)
                  paddingValues:window.padding_pairs(4)
                   paddingStyle:MPSGraphPaddingStyleExplicit];
  descriptor.includeZeroPadToAverage = attrs.flag("count_padding");  // B60
  return descriptor;
}

// What the pooling ops take: four axes.
Shape pooled_shape(const Shape& shape) {
  return shape.size() == 4 ? shape : Shape{shape[0] * shape[1], shape[2], shape[3], shape[4]};
}

Tensor for_pooling(const Tensor& x) { return reshape(x, pooled_shape(x.shape)); }

// What the ops that find a window's maximum look at. They skip NaN, which must win, and may start
// from a finite number that -inf would lose to (B34).
Tensor contenders(const Site& site) {
  const Tensor& x = site[0];
  if (site.target.fast_math) return x;
  return where(is_nan(x), INFINITY,
               minimum(maximum(x, -std::numeric_limits<float>::max() / 2),
                       std::numeric_limits<float>::max()));
}

// Where each window's first maximum lies in its image. MPSGraph is asked only for its place in the
// window, since it may fold a pad into the pool and then count in the unpadded image (B145).
Tensor first_maxima(const Site& site, const Shape& windows) {
  MPSGraphPooling2DOpDescriptor* descriptor = pool2d_descriptor(site.attrs);
  descriptor.returnIndicesMode = MPSGraphPoolingReturnIndicesLocalFlatten2D;  // B31
  descriptor.returnIndicesDataType = MPSDataTypeInt32;
  const Tensor x = contenders(site);
  const Tensor tap = x.with([site.graph maxPooling2DReturnIndicesWithSourceTensor:x.raw
                                                                       descriptor:descriptor
                                                                             name:nil][1], windows,
                            DType::Int32);
  const Window window(site.attrs);
  const auto corner = [&](int64_t i, const Shape& line) {
    return coordinates(site.graph, line, 0) * window.stride[i] - window.before[i];
  };
  const int64_t width = site.attrs.ints("kernel")[1];
  const Tensor down = tap / width, across = tap - down * width;
  return (corner(0, {windows[2], 1}) + down) * x.shape[3] + (corner(1, {windows[3]}) + across);
}

}  // namespace

Outputs translate_max_pool(const Site& site) {
  const auto pool = [&](const Tensor& x) {
    return x.with(Window(site.attrs).is_flat()
                      ? [site.graph maxPooling2DWithSourceTensor:x.raw
                                                      descriptor:pool2d_descriptor(site.attrs)
                                                            name:nil]
                      : [site.graph maxPooling4DWithSourceTensor:x.raw
                                                      descriptor:pool3d_descriptor(site.attrs)
                                                            name:nil],
                  pooled_shape(site.shape()));
  };
  const Tensor x = for_pooling(site[0]);
  if (site.target.fast_math) return pool(x);
  return regraded(pool(x), pool(grades(x, true)), true);
}

Outputs translate_max_pool_indices(const Site& site) { return first_maxima(site, site.shape()); }

// MPSGraph's own gradient goes to the wrong places when it is given a transposed one (B144).
Outputs translate_max_pool_grad(const Site& site) {
  const auto by_channel = [](const Tensor& x) {
    return reshape(x, {x.shape[0] * x.shape[1], x.shape[2] * x.shape[3], 1});
  };
  const Tensor zeros = by_channel(broadcast(number(site[0], 0), site.shape()));
  return native_scatter(zeros, by_channel(first_maxima(site, site[1].shape)), by_channel(site[1]),
                        MPSGraphScatterModeAdd);
}

Outputs translate_avg_pool(const Site& site) {
  const Tensor x = for_pooling(site[0]);
  return x.with(Window(site.attrs).is_flat()
                    ? [site.graph avgPooling2DWithSourceTensor:x.raw
                                                    descriptor:pool2d_descriptor(site.attrs)
                                                          name:nil]
                    : [site.graph avgPooling4DWithSourceTensor:x.raw
                                                    descriptor:pool3d_descriptor(site.attrs)
                                                          name:nil],
                pooled_shape(site.shape()));
}

Outputs translate_avg_pool_grad(const Site& site) {
  const Tensor x = broadcast(number(site[0], 0), site.shape());  // only its shape counts
  return x.with([site.graph avgPooling2DGradientWithGradientTensor:site[0].raw
                                                      sourceTensor:x.raw
                                                        descriptor:pool2d_descriptor(site.attrs)
                                                              name:nil]);
}

}  // namespace mg::metal
