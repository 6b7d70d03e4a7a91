// Fused attention. masks.h says what its mask is by now.
#include "metal/translator.h"

namespace mg::metal {

Outputs translate_attention(const Site& site) {
  MPSGraphTensor* mask = site.inputs.size() > 3 ? site[3].raw : nil;
  if (@available(macOS 15.0, *)) {
    return site.output([site.graph scaledDotProductAttentionWithQueryTensor:site[0].raw
                                                                  keyTensor:site[1].raw
                                                                valueTensor:site[2].raw
                                                                 maskTensor:mask
                                                                      scale:site.attrs.real("scale")
                                                                       name:nil]);
  }
  fail(ErrorKind::NotImplemented, "MPSGraph's attention needs macOS 15");
}

}  // namespace mg::metal
