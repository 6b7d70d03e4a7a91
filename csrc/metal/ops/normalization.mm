// Batch and layer normalisation.
#include "metal/translator.h"

namespace mg::metal {

Outputs translate_batch_norm(const Site& site) {
  const Tensor x = site[0].rank() <= 4 ? site[0] : around(site[0], 1);  // B8
  Shape per_channel(x.rank(), 1);                                       // B4
  per_channel[1] = x.shape[1];
  return x.with([site.graph normalizationWithTensor:x.raw
                                         meanTensor:reshape(site[1], per_channel).raw
                                     varianceTensor:reshape(site[2], per_channel).raw
                                        gammaTensor:reshape(site[3], per_channel).raw
                                         betaTensor:reshape(site[4], per_channel).raw
                                            epsilon:site.attrs.real("eps")
                                               name:nil]);
}

Outputs translate_layer_norm(const Site& site) {
  const int64_t width =
      element_count(Shape(site.shape().end() - site.attrs.integer("rank"), site.shape().end()));
  const Tensor x = reshape(site[0], {site[0].size() / width, width});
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
