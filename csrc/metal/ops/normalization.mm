// Batch and layer normalisation.
#include "metal/translator.h"

namespace mg::metal {

namespace {

Tensor within_four_axes(const Tensor& x) { return x.rank() <= 4 ? x : around(x, 1); }  // B8

Shape channel_shape(const Tensor& x) {  // B4
  Shape shape(x.rank(), 1);
  shape[1] = x.shape[1];
  return shape;
}

// Scales down the rows whose squares would overflow, which changes nothing once they are
// normalised.
Tensor with_finite_squares(const Tensor& rows) {
  constexpr double kLargestKept = 0x1p44;
  MPSGraphTensor* peak = [rows.graph reductionMaximumWithTensor:absolute(rows).raw
                                                           axes:@[ @1 ]
                                                           name:nil];
  return rows * minimum(kLargestKept / rows.with(peak, {rows.shape[0], 1}), 1);
}

}  // namespace

Outputs translate_batch_norm(const Site& site) {
  const Tensor x = within_four_axes(site[0]);
  const Shape per_channel = channel_shape(x);
  return x.with([site.graph normalizationWithTensor:x.raw
                                         meanTensor:reshape(site[1], per_channel).raw
                                     varianceTensor:reshape(site[2], per_channel).raw
                                        gammaTensor:reshape(site[3], per_channel).raw
                                         betaTensor:reshape(site[4], per_channel).raw
                                            epsilon:site.attrs.real("eps")
                                               name:nil]);
}

// In the form that PyTorch and Lucid use (B135).
Outputs translate_batch_norm_grad(const Site& site) {
  const Tensor x = within_four_axes(site[0]), grad = within_four_axes(site[4]);
  const Shape per_channel = channel_shape(x);
  const Tensor mean = reshape(site[1], per_channel), variance = reshape(site[2], per_channel);
  const float eps = site.attrs.real("eps");
  Ints others = {0};
  for (int64_t axis = 2; axis < x.rank(); ++axis) others.push_back(axis);
  NSArray<NSNumber*>* axes = numbers(others);
  MPSGraphTensor* of_weight =
      [site.graph normalizationGammaGradientWithIncomingGradientTensor:grad.raw
                                                          sourceTensor:x.raw
                                                            meanTensor:mean.raw
                                                        varianceTensor:variance.raw
                                                         reductionAxes:axes
                                                               epsilon:eps
                                                                  name:nil];
  MPSGraphTensor* of_bias = [site.graph normalizationBetaGradientWithIncomingGradientTensor:grad.raw
                                                                               sourceTensor:x.raw
                                                                              reductionAxes:axes
                                                                                       name:nil];
  MPSGraphTensor* of_x =
      [site.graph normalizationGradientWithIncomingGradientTensor:grad.raw
                                                     sourceTensor:x.raw
                                                       meanTensor:mean.raw
                                                   varianceTensor:variance.raw
                                                      gammaTensor:reshape(site[3], per_channel).raw
                                              gammaGradientTensor:of_weight
                                               betaGradientTensor:of_bias
                                                    reductionAxes:axes
                                                          epsilon:eps
                                                             name:nil];
  return {x.with(of_x), mean.with(of_weight), mean.with(of_bias)};
}

Outputs translate_layer_norm(const Site& site) {
  const int64_t width =
      element_count(Shape(site.shape().end() - site.attrs.integer("rank"), site.shape().end()));
  const Tensor given = reshape(site[0], {site[0].size() / width, width});
  const Tensor rows = site.target.fast_math ? given : with_finite_squares(given);
  // The second mean takes out the rounding of the first.
  const Tensor x = rows - rows.with([site.graph meanOfTensor : rows.raw axes : @[ @1 ] name : nil],
                                    { rows.shape[0], 1 });
  MPSGraphTensor* mean = [site.graph meanOfTensor:x.raw axes:@[ @1 ] name:nil];
  MPSGraphTensor* variance = [site.graph varianceOfTensor:x.raw
                                               meanTensor:mean
                                                     axes:@[ @1 ]
                                                     name:nil];
  return x.with([site.graph normalizationWithTensor:x.raw
                                         meanTensor:mean
                                     varianceTensor:variance
                                        gammaTensor:reshape(site[1], {1, site[1].size()}).raw
                                         betaTensor:reshape(site[2], {1, site[2].size()}).raw
                                            epsilon:site.attrs.real("eps")
                                               name:nil]);
}

}  // namespace mg::metal
