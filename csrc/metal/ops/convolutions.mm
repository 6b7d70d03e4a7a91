// Convolutions, their gradients, and `unfold`.
#include "metal/ops/window.h"
#include "metal/translator.h"

namespace mg::metal {
namespace {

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

}  // namespace

Outputs translate_conv(const Site& site) {
  const Tensor result = site.output(convolve(site, site[0], site[1]));
  if (site.inputs.size() < 3) return result;
  Shape per_channel(result.rank(), 1);  // B4
  per_channel[1] = result.shape[1];
  return result + reshape(site[2], per_channel);
}

Outputs translate_conv_input_grad(const Site& site) {
  return site.output(spread(site, site[0], site[1]));
}

Outputs translate_conv_weight_grad(const Site& site) {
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

// Apple does not document the result's shape. Its order is PyTorch's, as Lucid uses it.
Outputs translate_unfold(const Site& site) {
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

}  // namespace mg::metal
