// The optimisers' steps.
#include "metal/translator.h"

namespace mg::metal {

Outputs translate_sgd_update(const Site& site) {
  return site.output([site.graph stochasticGradientDescentWithLearningRateTensor:site[2].raw
                                                                    valuesTensor:site[0].raw
                                                                  gradientTensor:site[1].raw
                                                                            name:nil]);
}

// The form whose rate already holds the bias correction.
Outputs translate_adam_update(const Site& site) {
  NSArray<MPSGraphTensor*>* next = [site.graph adamWithCurrentLearningRateTensor:site[4].raw
                                                                     beta1Tensor:site[5].raw
                                                                     beta2Tensor:site[6].raw
                                                                   epsilonTensor:site[7].raw
                                                                    valuesTensor:site[0].raw
                                                                  momentumTensor:site[2].raw
                                                                  velocityTensor:site[3].raw
                                                           maximumVelocityTensor:nil
                                                                  gradientTensor:site[1].raw
                                                                            name:nil];
  return {site.output(next[0], 0), site.output(next[1], 1), site.output(next[2], 2)};
}

}  // namespace mg::metal
