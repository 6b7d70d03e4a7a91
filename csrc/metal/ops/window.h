// The geometry of a sliding window, as convolutions, pooling and stencils give it.
#pragma once

#include "graph/attrs.h"
#include "metal/objc.h"

namespace mg::metal {

// Per spatial axis, outermost first: X is the last and Y the one before (B58). Padding is always
// explicit (B59), and ceilMode stays off (B61).
struct Window {
  explicit Window(const Attrs& attrs)
      : before(attrs.ints("before")),
        after(attrs.ints("after")),
        stride(attrs.has("stride") ? attrs.ints("stride") : Ints(before.size(), 1)),
        dilation(attrs.has("dilation") ? attrs.ints("dilation") : Ints(before.size(), 1)) {}

  bool is_flat() const { return stride.size() == 2; }

  // For a descriptor of `rank` axes, of which the spatial ones are the last.
  static NSArray<NSNumber*>* extended(Ints values, size_t rank) {
    values.insert(values.begin(), rank - values.size(), 1);
    return numbers(values);
  }
  NSArray<NSNumber*>* padding_pairs(size_t rank) const {
    Ints pairs(2 * (rank - stride.size()), 0);
    for (size_t i = 0; i < stride.size(); ++i) pairs.insert(pairs.end(), {before[i], after[i]});
    return numbers(pairs);
  }

  Ints before, after, stride, dilation;
};

}  // namespace mg::metal
