// Fused attention.
#include <cmath>

#include "metal/translator.h"

namespace mg::metal {
namespace {

// What is added to the scores, at their whole shape. It is finite (B67, B68).
Tensor attention_mask(const Site& site, const Shape& scores) {
  constexpr double kExcluded = -1e30;
  constexpr double kBarred = 2 * kExcluded;  // for -inf, which must lose even to those
  Tensor mask = site.inputs.size() > 3
                    ? where(equal(site[3], -INFINITY), kBarred, maximum(site[3], kExcluded))
                    : number(site[0], 0);
  if (site.attrs.flag("causal")) {
    const Tensor query = coordinates(site.graph, {scores[2], 1}, 0);
    mask = where(coordinates(site.graph, {1, scores[3]}, 1) <= query, mask, kBarred);
  }
  return broadcast(mask, scores);
}

}  // namespace

Outputs translate_attention(const Site& site) {
  const Tensor &query = site[0], &key = site[1], &value = site[2];
  const Shape scores = {query.shape[0], query.shape[1], query.shape[2], key.shape[2]};
  const bool is_masked = site.inputs.size() > 3 || site.attrs.flag("causal");
  if (@available(macOS 15.0, *)) {
    return site.output([site.graph
        scaledDotProductAttentionWithQueryTensor:query.raw
                                       keyTensor:key.raw
                                     valueTensor:value.raw
                                      maskTensor:is_masked ? attention_mask(site, scores).raw : nil
                                           scale:site.attrs.real("scale")
                                            name:nil]);
  }
  fail(ErrorKind::NotImplemented, "MPSGraph's attention needs macOS 15");
}

}  // namespace mg::metal
