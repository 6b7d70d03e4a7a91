// Inverses.
#include "metal/translator.h"

namespace mg::metal {

Outputs translate_inverse(const Site& site) {
  const int64_t side = site.shape().back();
  const Tensor matrices = reshape(site[0], {site[0].size() / (side * side), side, side});
  return matrices.with([site.graph inverseOfTensor:matrices.raw name:nil]);
}

}  // namespace mg::metal
