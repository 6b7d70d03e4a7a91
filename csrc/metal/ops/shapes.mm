// Reshaping, transposing and joining.
#include "metal/translator.h"

namespace mg::metal {

Outputs translate_reshape(const Site& site) { return site[0]; }

Outputs translate_broadcast_to(const Site& site) { return broadcast(site[0], site.shape()); }

Outputs translate_transpose(const Site& site) {
  return transpose(site[0], site.attrs.ints("axes"));
}

Outputs translate_concatenate(const Site& site) {
  return concatenate(site.inputs, site.attrs.integer("axis"));
}

Outputs translate_stack(const Site& site) {
  return site[0].with([site.graph stackTensors:raw_tensors(site.inputs)
                                          axis:site.attrs.integer("axis")
                                          name:nil],
                      site.shape());
}

}  // namespace mg::metal
