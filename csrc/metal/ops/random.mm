// Uniform random numbers.
#include "metal/translator.h"

namespace mg::metal {

// Philox's state is a 1, four words of counter and two of key, as PyTorch and ccv fill it. The
// order of the counter's words is not known, so each run gets a key of its own instead.
Outputs translate_random_uniform(const Site& site) {
  constexpr int64_t kOddMixer = 0x2545F4914F6CDD1D;
  const Tensor key =
      slice(site[0], 0, 0, 1) + slice(site[0], 0, 1, 1) * integer(site[0], kOddMixer);
  constexpr int32_t kLeadingWords[] = {1, 0, 0, 0, 0};
  const Tensor state = concatenate({literal(site.graph, {DType::Int32, {5}}, kLeadingWords),
                                    cast(key, DType::Int32), high_word(key)},
                                   0);
  MPSGraphRandomOpDescriptor* descriptor =
      [MPSGraphRandomOpDescriptor descriptorWithDistribution:MPSGraphRandomDistributionUniform
                                                    dataType:MPSDataTypeFloat32];
  descriptor.min = 0;
  descriptor.max = 1;
  const Shape shape = {element_count(site.shape())};
  MPSGraphTensor* values = [site.graph randomTensorWithShape:mps_shape(shape)
                                                  descriptor:descriptor
                                                 stateTensor:state.raw
                                                        name:nil][0];
  return state.with(values, shape, DType::Float32);
}

}  // namespace mg::metal
