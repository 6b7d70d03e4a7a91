// Resampling, and moving pixels between depth and space.
#include "metal/translator.h"

namespace mg::metal {
namespace {

// As (N, C, H, W).
Shape image_shape(const Shape& shape) {
  Shape image(shape.end() - 3, shape.end());
  image.insert(image.begin(), element_count(shape) / element_count(image));
  return image;
}

MPSGraphPaddingMode grid_padding(const std::string& mode, bool aligns_corners) {
  if (mode == "zeros") return MPSGraphPaddingModeZero;

  return aligns_corners ? MPSGraphPaddingModeReflect : MPSGraphPaddingModeSymmetric;
}

}  // namespace

// A block is contiguous in depth, as in PyTorch (B66).
Outputs translate_pixel_shuffle(const Site& site) {
  const Tensor x = reshape(site[0], image_shape(site[0].shape));
  return x.with([site.graph depthToSpace2DTensor:x.raw
                                       widthAxis:3
                                      heightAxis:2
                                       depthAxis:1
                                       blockSize:site.attrs.integer("factor")
                            usePixelShuffleOrder:YES
                                            name:nil],
                image_shape(site.shape()));
}

Outputs translate_pixel_unshuffle(const Site& site) {
  const Tensor x = reshape(site[0], image_shape(site[0].shape));
  return x.with([site.graph spaceToDepth2DTensor:x.raw
                                       widthAxis:3
                                      heightAxis:2
                                       depthAxis:1
                                       blockSize:site.attrs.integer("factor")
                            usePixelShuffleOrder:YES
                                            name:nil],
                image_shape(site.shape()));
}

// With the settings that give PyTorch's results (B66).
Outputs translate_resize(const Site& site) {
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

Outputs translate_grid_sample(const Site& site) {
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

}  // namespace mg::metal
