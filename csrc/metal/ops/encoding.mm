// One-hot rows and quantised numbers.
#include "metal/translator.h"

namespace mg::metal {

Outputs translate_one_hot(const Site& site) {
  const Tensor indices = reshape(site[0], {site[0].size()});
  const int64_t classes = site.shape().back();
  MPSGraphTensor* raw = [site.graph oneHotWithIndicesTensor:indices.raw
                                                      depth:classes
                                                       axis:1
                                                   dataType:MPSDataTypeFloat32
                                                       name:nil];
  return indices.with(raw, {indices.size(), classes}, DType::Float32);
}

Outputs translate_dequantize(const Site& site) {
  const bool is_per_axis = site[1].rank() + site[2].rank() > 0;
  const Tensor q = is_per_axis ? around(site[0], site.attrs.integer("axis"))
                               : reshape(site[0], {1, 1, site[0].size()});
  const Shape line = {q.shape[1]};
  return q.with([site.graph dequantizeTensor:q.raw
                                 scaleTensor:broadcast(site[1], line).raw
                             zeroPointTensor:broadcast(site[2], line).raw
                                    dataType:MPSDataTypeFloat32
                                        axis:1
                                        name:nil],
                q.shape, DType::Float32);
}

}  // namespace mg::metal
