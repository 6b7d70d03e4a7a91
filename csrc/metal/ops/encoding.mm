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
                                                    onValue:1
                                                   offValue:0
                                                       name:nil];
  return indices.with(raw, {indices.size(), classes}, DType::Float32);
}

// MPSGraph's is known to be right only with its parameters as numbers (B136).
Outputs translate_dequantize(const Site& site) {
  const ConstantPtr scale = constant_of(site.source, site.node.inputs[1]);
  const ConstantPtr zero = constant_of(site.source, site.node.inputs[2]);
  if (scale && zero && site[1].size() == 1 && site[2].size() == 1) {
    MPSGraphTensor* raw =
        [site.graph dequantizeTensor:site[0].raw
                               scale:element_value(scale->bytes().get(), site[1].dtype)
                           zeroPoint:element_value(zero->bytes().get(), site[2].dtype)
                            dataType:MPSDataTypeFloat32
                                name:nil];
    return site[0].with(raw, site.shape(), DType::Float32);
  }
  const auto per_channel = [](const Tensor& x) {
    return reshape(cast(x, DType::Float32), {x.size(), 1});
  };
  const bool is_per_axis = site[1].rank() + site[2].rank() > 0;
  const Tensor q = is_per_axis ? around(site[0], site.attrs.integer("axis"))
                               : reshape(site[0], {1, 1, site[0].size()});
  return (cast(q, DType::Float32) - per_channel(site[2])) * per_channel(site[1]);
}

}  // namespace mg::metal
