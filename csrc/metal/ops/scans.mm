// Running sums, products and extremes.
#include "metal/translator.h"

namespace mg::metal {
namespace {

Tensor running_extreme(const Tensor& x, bool is_maximum) {
  return x.with(is_maximum ? [x.graph cumulativeMaximumWithTensor:x.raw axis:1 name:nil]
                           : [x.graph cumulativeMinimumWithTensor:x.raw axis:1 name:nil]);
}

}  // namespace

Outputs translate_scan(const Site& site) {
  const Tensor rows = around(site[0], site.attrs.integer("axis"));
  const std::string& how = site.attrs.text("combine");
  if (how == "add" || how == "multiply") {
    const Tensor x = widened(rows);  // B64
    return how == "add" ? running_sum(x)
                        : x.with([site.graph cumulativeProductWithTensor:x.raw axis:1 name:nil]);
  }
  const bool is_maximum = how == "maximum";
  const Tensor x = ordered(rows);
  const Tensor result = running_extreme(x, is_maximum);
  if (!is_float(x.dtype) || site.target.fast_math) return from_ordered(result, site.dtype());
  return regraded(result, running_extreme(grades(x, is_maximum), true), is_maximum);
}

}  // namespace mg::metal
