// Tensors that are made from no other.
#include "metal/translator.h"

namespace mg::metal {

Outputs translate_iota(const Site& site) {
  return coordinates(site.graph, site.shape(), site.attrs.integer("axis"));
}

}  // namespace mg::metal
