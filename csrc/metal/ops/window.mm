// Ops over a sliding window: convolution, pooling, stencils and resampling.
#include <cmath>
#include <limits>

#include "metal/translator.h"

namespace mg::metal {
namespace {

// Per spatial axis, outermost first: X is the last and Y the one before (B58). Padding is always
// explicit (B59), and ceilMode stays off (B61).
struct Window {
  explicit Window(const Attrs& attrs)
      : before(attrs.ints("before")),
        after(attrs.ints("after")),
        stride(attrs.has("stride") ? attrs.ints("stride") : Ints(before.size(), 1)),
        dilation(attrs.has("dilation") ? attrs.ints("dilation") : Ints(before.size(), 1)) {}

  bool is_flat() const { return stride.size() == 2; }

  // For a descriptor of `rank` axes, of which the spatial ones are the last.
  static NSArray<NSNumber*>* extended(Ints values, size_t rank) {
    values.insert(values.begin(), rank - values.size(), 1);
    return numbers(values);
  }
  NSArray<NSNumber*>* padding_pairs(size_t rank) const {
    Ints pairs(2 * (rank - stride.size()), 0);
    for (size_t i = 0; i < stride.size(); ++i) pairs.insert(pairs.end(), {before[i], after[i]});
    return numbers(pairs);
  }

  Ints before, after, stride, dilation;
};

MPSGraphConvolution2DOpDescriptor* conv2d_descriptor(const Attrs& attrs) {
  const Window window(attrs);
  return
      [MPSGraphConvolution2DOpDescriptor descriptorWithStrideInX:window.stride[1]
                                                       strideInY:window.stride[0]
                                                 dilationRateInX:window.dilation[1]
                                                 dilationRateInY:window.dilation[0]
                                                          groups:attrs.integer("groups")
                                                     paddingLeft:window.before[1]
                                                    paddingRight:window.after[1]
                                                      paddingTop:window.before[0]
                                                   paddingBottom:window.after[0]
                                                    paddingStyle:MPSGraphPaddingStyleExplicit
                                                      dataLayout:MPSGraphTensorNamedDataLayoutNCHW
                                                   weightsLayout:MPSGraphTensorNamedDataLayoutOIHW];
}

MPSGraphConvolution3DOpDescriptor* conv3d_descriptor(const Attrs& attrs) {
  const Window window(attrs);
  return [MPSGraphConvolution3DOpDescriptor
      descriptorWithStrideInX:window.stride[2]
                    strideInY:window.stride[1]
                    strideInZ:window.stride[0]
              dilationRateInX:window.dilation[2]
              dilationRateInY:window.dilation[1]
              dilationRateInZ:window.dilation[0]
                       groups:attrs.integer("groups")
                  paddingLeft:window.before[2]
                 paddingRight:window.after[2]
                   paddingTop:window.before[1]
                paddingBottom:window.after[1]
                 paddingFront:window.before[0]
                  paddingBack:window.after[0]
                 paddingStyle:MPSGraphPaddingStyleExplicit
                   dataLayout:MPSGraphTensorNamedDataLayoutNCDHW
                weightsLayout:MPSGraphTensorNamedDataLayoutOIDHW];
}

// A 2-D depthwise convolution is the 3-D op over (N, H, W), as in PyTorch: the 2-D op's weight
// gradient has been seen to ignore its padding.
MPSGraphDepthwiseConvolution3DOpDescriptor* depthwise_descriptor(const Attrs& attrs) {
  const Window window(attrs);
  MPSGraphDepthwiseConvolution3DOpDescriptor* descriptor =
      [MPSGraphDepthwiseConvolution3DOpDescriptor
          descriptorWithStrides:Window::extended(window.stride, 3)
                  dilationRates:Window::extended(window.dilation, 3)
                  paddingValues:window.padding_pairs(3)
                   paddingStyle:MPSGraphPaddingStyleExplicit];
  descriptor.channelDimensionIndex = -3;
  return descriptor;
}

bool is_depthwise(const Attrs& attrs, const Shape& weights) {
  const int64_t groups = attrs.integer("groups");
  return weights.size() == 4 && groups > 1 && weights[0] == groups && weights[1] == 1;
}

Shape depthwise_shape(const Shape& weights) { return {1, weights[0], weights[2], weights[3]}; }

MPSGraphTensor* convolve(const Site& site, const Tensor& x, const Tensor& weights) {
  if (is_depthwise(site.attrs, weights.shape)) {
    return [site.graph
        depthwiseConvolution3DWithSourceTensor:x.raw
                                 weightsTensor:reshape(weights, depthwise_shape(weights.shape)).raw
                                    descriptor:depthwise_descriptor(site.attrs)
                                          name:nil];
  }
  if (x.rank() == 4) {
    return [site.graph convolution2DWithSourceTensor:x.raw
                                       weightsTensor:weights.raw
                                          descriptor:conv2d_descriptor(site.attrs)
                                                name:nil];
  }
  return [site.graph convolution3DWithSourceTensor:x.raw
                                     weightsTensor:weights.raw
                                        descriptor:conv3d_descriptor(site.attrs)
                                              name:nil];
}

Tensor conv(const Site& site) {
  const Tensor result = site.output(convolve(site, site[0], site[1]));
  if (site.inputs.size() < 3) return result;
  Shape per_channel(result.rank(), 1);  // B4
  per_channel[1] = result.shape[1];
  return result + reshape(site[2], per_channel);
}

// MPSGraph has this op under two names: the gradient, and transposed convolution (B58).
MPSGraphTensor* spread(const Site& site, const Tensor& grad, const Tensor& weights) {
  MPSShape* shape = mps_shape(site.shape());
  if (is_depthwise(site.attrs, weights.shape)) {
    const Tensor taps = reshape(weights, depthwise_shape(weights.shape));
    return [site.graph
        depthwiseConvolution3DDataGradientWithIncomingGradientTensor:grad.raw
                                                       weightsTensor:taps.raw
                                                         outputShape:shape
                                                          descriptor:depthwise_descriptor(
                                                                         site.attrs)
                                                                name:nil];
  }
  if (grad.rank() == 5) {
    return [site.graph
        convolution3DDataGradientWithIncomingGradientTensor:grad.raw
                                              weightsTensor:weights.raw
                                                outputShape:shape
                               forwardConvolutionDescriptor:conv3d_descriptor(site.attrs)
                                                       name:nil];
  }
  if (site.node.origin && site.node.origin->op.starts_with("gradient of")) {
    return [site.graph
        convolution2DDataGradientWithIncomingGradientTensor:grad.raw
                                              weightsTensor:weights.raw
                                                outputShape:shape
                               forwardConvolutionDescriptor:conv2d_descriptor(site.attrs)
                                                       name:nil];
  }
  return [site.graph convolutionTranspose2DWithSourceTensor:grad.raw
                                              weightsTensor:weights.raw
                                                outputShape:shape
                                                 descriptor:conv2d_descriptor(site.attrs)
                                                       name:nil];
}

Tensor conv_weight_grad(const Site& site) {
  const Tensor &x = site[0], &grad = site[1];
  if (is_depthwise(site.attrs, site.shape())) {
    const Shape taps = depthwise_shape(site.shape());
    MPSGraphDepthwiseConvolution3DOpDescriptor* descriptor = depthwise_descriptor(site.attrs);
    return x.with(
        [site.graph depthwiseConvolution3DWeightsGradientWithIncomingGradientTensor:grad.raw
                                                                       sourceTensor:x.raw
                                                                        outputShape:mps_shape(taps)
                                                                         descriptor:descriptor
                                                                               name:nil],
        taps);
  }
  if (x.rank() == 4) {
    return site.output([site.graph
        convolution2DWeightsGradientWithIncomingGradientTensor:grad.raw
                                                  sourceTensor:x.raw
                                                   outputShape:mps_shape(site.shape())
                                  forwardConvolutionDescriptor:conv2d_descriptor(site.attrs)
                                                          name:nil]);
  }
  return site.output([site.graph
      convolution3DWeightsGradientWithIncomingGradientTensor:grad.raw
                                                sourceTensor:x.raw
                                                 outputShape:mps_shape(site.shape())
                                forwardConvolutionDescriptor:conv3d_descriptor(site.attrs)
                                                        name:nil]);
}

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

Tensor max_pool(const Site& site) {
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
  return regraded(pool(x), pool(grades(x, true)), true);
}

Tensor avg_pool(const Site& site) {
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

// What the ops that find a window's maximum look at. They skip NaN, which must win, and may start
// from a finite number that -inf would lose to (B34).
Tensor contenders(const Tensor& x) {
  return for_pooling(where(is_nan(x), INFINITY,
                           minimum(maximum(x, -std::numeric_limits<float>::max() / 2),
                                   std::numeric_limits<float>::max())));
}

Tensor max_pool_indices(const Site& site) {
  MPSGraphPooling2DOpDescriptor* descriptor = pool2d_descriptor(site.attrs);
  descriptor.returnIndicesMode = MPSGraphPoolingReturnIndicesGlobalFlatten2D;  // B31
  descriptor.returnIndicesDataType = MPSDataTypeInt32;
  const Tensor x = contenders(site[0]);
  return x.with([site.graph maxPooling2DReturnIndicesWithSourceTensor:x.raw
                                                           descriptor:descriptor
                                                                 name:nil][1],
                site.shape(), DType::Int32);
}

Tensor max_pool_grad(const Site& site) {
  const Tensor x = contenders(site[0]), grad = for_pooling(site[1]);
  return x.with(
      Window(site.attrs).is_flat()
          ? [site.graph maxPooling2DGradientWithGradientTensor:grad.raw
                                                  sourceTensor:x.raw
                                                    descriptor:pool2d_descriptor(site.attrs)
                                                          name:nil]
          : [site.graph maxPooling4DGradientWithGradientTensor:grad.raw
                                                  sourceTensor:x.raw
                                                    descriptor:pool3d_descriptor(site.attrs)
                                                          name:nil]);
}

Tensor avg_pool_grad(const Site& site) {
  const Tensor grad = for_pooling(site[0]);
  const Tensor x = broadcast(number(grad, 0), pooled_shape(site.shape()));  // only its shape counts
  return x.with(
      Window(site.attrs).is_flat()
          ? [site.graph avgPooling2DGradientWithGradientTensor:grad.raw
                                                  sourceTensor:x.raw
                                                    descriptor:pool2d_descriptor(site.attrs)
                                                          name:nil]
          : [site.graph avgPooling4DGradientWithGradientTensor:grad.raw
                                                  sourceTensor:x.raw
                                                    descriptor:pool3d_descriptor(site.attrs)
                                                          name:nil]);
}

// Apple does not document the result's shape. Its order is PyTorch's, as Lucid uses it.
Tensor unfold(const Site& site) {
  const Window window(site.attrs);
  const Ints& kernel = site.attrs.ints("kernel");
  MPSGraphImToColOpDescriptor* descriptor =
      [MPSGraphImToColOpDescriptor descriptorWithKernelWidth:kernel[1]
                                                kernelHeight:kernel[0]
                                                   strideInX:window.stride[1]
                                                   strideInY:window.stride[0]
                                             dilationRateInX:window.dilation[1]
                                             dilationRateInY:window.dilation[0]
                                                 paddingLeft:window.before[1]
                                                paddingRight:window.after[1]
                                                  paddingTop:window.before[0]
                                               paddingBottom:window.after[0]
                                                  dataLayout:MPSGraphTensorNamedDataLayoutNCHW];
  return with_static_shape(site.output([site.graph imToColWithSourceTensor:site[0].raw
                                                                descriptor:descriptor
                                                                      name:nil]));
}

Tensor stencil(const Site& site) {
  const Window window(site.attrs);
  const auto four_axes = [](Shape shape) {
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return shape;
  };
  MPSGraphStencilOpDescriptor* descriptor =
      [MPSGraphStencilOpDescriptor descriptorWithExplicitPadding:window.padding_pairs(4)];
  descriptor.paddingStyle = MPSGraphPaddingStyleExplicit;
  descriptor.boundaryMode = MPSGraphPaddingModeZero;
  descriptor.reductionMode = MPSGraphReductionModeSum;
  const Tensor x = reshape(site[0], four_axes(site[0].shape));
  const Tensor weights = reshape(site[1], four_axes(site[1].shape));
  return x.with([site.graph stencilWithSourceTensor:x.raw
                                      weightsTensor:weights.raw
                                         descriptor:descriptor
                                               name:nil],
                four_axes(site.shape()));
}

// With the settings that give PyTorch's results (B66).
Tensor resize(const Site& site) {
  const int32_t extents[] = {static_cast<int32_t>(site.shape()[2]),
                             static_cast<int32_t>(site.shape()[3])};
  const Tensor size = literal(site.graph, {DType::Int32, {2}}, extents);  // a constant (B25)
  if (site.attrs.text("mode") == "linear") {
    return site.output([site.graph resizeBilinearWithTensor:site[0].raw
                                                 sizeTensor:size.raw
                                               centerResult:YES
                                               alignCorners:site.attrs.flag("align_corners")
                                                     layout:MPSGraphTensorNamedDataLayoutNCHW
                                                       name:nil]);
  }
  return site.output([site.graph resizeNearestWithTensor:site[0].raw
                                              sizeTensor:size.raw
                                     nearestRoundingMode:MPSGraphResizeNearestRoundingModeFloor
                                            centerResult:NO
                                            alignCorners:NO
                                                  layout:MPSGraphTensorNamedDataLayoutNCHW
                                                    name:nil]);
}

MPSGraphPaddingMode grid_padding(const std::string& mode, bool aligns_corners) {
  if (mode == "zeros") return MPSGraphPaddingModeZero;
  if (mode == "border") return MPSGraphPaddingModeClampToEdge;
  return aligns_corners ? MPSGraphPaddingModeReflect : MPSGraphPaddingModeSymmetric;
}

Tensor grid_sample(const Site& site) {
  const bool aligns = site.attrs.flag("align_corners");
  const MPSGraphPaddingMode padding = grid_padding(site.attrs.text("padding_mode"), aligns);
  if (site.attrs.text("mode") == "nearest") {
    return site.output([site.graph
        sampleGridWithSourceTensor:site[0].raw
                  coordinateTensor:site[1].raw
                            layout:MPSGraphTensorNamedDataLayoutNCHW
              normalizeCoordinates:YES
               relativeCoordinates:NO
                      alignCorners:aligns
                       paddingMode:padding
               nearestRoundingMode:MPSGraphResizeNearestRoundingModeRoundToEven
                     constantValue:0
                              name:nil]);
  }
  return site.output([site.graph sampleGridWithSourceTensor:site[0].raw
                                           coordinateTensor:site[1].raw
                                                     layout:MPSGraphTensorNamedDataLayoutNCHW
                                       normalizeCoordinates:YES
                                        relativeCoordinates:NO
                                               alignCorners:aligns
                                                paddingMode:padding
                                               samplingMode:MPSGraphResizeBilinear
                                              constantValue:0
                                                       name:nil]);
}

}  // namespace

Translations window_translations() {
  return {
      {"conv", conv},
      {"conv_input_grad", [](const Site& s) { return s.output(spread(s, s[0], s[1])); }},
      {"conv_weight_grad", conv_weight_grad},
      {"max_pool", max_pool},
      {"max_pool_indices", max_pool_indices},
      {"max_pool_grad", max_pool_grad},
      {"avg_pool", avg_pool},
      {"avg_pool_grad", avg_pool_grad},
      {"unfold", unfold},
      {"stencil", stencil},
      {"resize", resize},
      {"grid_sample", grid_sample},
  };
}

}  // namespace mg::metal
