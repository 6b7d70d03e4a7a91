// Pads the ops that treat each element apart.
#include "passes/bounded/padder.h"

namespace mg::bounded {

Sizes broadcast_extents(const Sizes& a, const Sizes& b) {
  if (a.size() < b.size()) return broadcast_extents(b, a);
  Sizes extents = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Size& extent = extents[a.size() - b.size() + i];
    if (b[i].is_fixed() && b[i].now == 1) continue;
    extent = extent.is_fixed() && extent.now == 1 ? b[i] : same(extent, b[i]);
  }
  return extents;
}

Paddeds pad_elementwise(Site& s) {
  Sizes extents;
  for (const Padded& x : s.inputs) extents = broadcast_extents(extents, x.extents);
  for (Padded& x : s.inputs) {
    bool spans_padding = false;
    for (int64_t back = 1; back <= std::ssize(extents); ++back) {
      spans_padding |= !extents.end()[-back].is_fixed() && (back > x.rank() || !x.is_padded(-back));
    }
    // Its gradient is summed over the axes that it lacks.
    if (s.varies && x.varies && is_inexact(x.dtype) && spans_padding) x = s.p.broadcast(x, extents);
  }
  if (s.node.is("power") && is_integer(s[1].dtype)) s.inputs[1] = s.p.masked(s[1]);  // may raise
  return s.apply(extents);
}

}  // namespace mg::bounded
