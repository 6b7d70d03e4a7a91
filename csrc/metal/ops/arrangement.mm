// Flips, tiles, pads and bands.
#include "metal/translator.h"

namespace mg::metal {
namespace {

// By NumPy's names (B56).
MPSGraphPaddingMode padding_mode(const std::string& mode) {
  if (mode == "edge") return MPSGraphPaddingModeClampToEdge;
  if (mode == "reflect") return MPSGraphPaddingModeReflect;
  return mode == "symmetric" ? MPSGraphPaddingModeSymmetric : MPSGraphPaddingModeConstant;
}

}  // namespace

Outputs translate_flip(const Site& site) { return reverse(site[0], site.attrs.ints("axes")); }

Outputs translate_tile(const Site& site) {
  return site[0].with([site.graph tileTensor:site[0].raw
                              withMultiplier:numbers(site.attrs.ints("repeats"))
                                        name:nil],
                      site.shape());
}

Outputs translate_pad(const Site& site) {
  return site.output([site.graph padTensor:site[0].raw
                           withPaddingMode:padding_mode(site.attrs.text("mode"))
                               leftPadding:numbers(site.attrs.ints("before"))
                              rightPadding:numbers(site.attrs.ints("after"))
                             constantValue:site.attrs.real("value")
                                      name:nil]);
}

// The diagonal always stays, which is the one case that this op can express (B62).
Outputs translate_band_part(const Site& site) {
  const int64_t rows = site.shape().end()[-2], columns = site.shape().back();
  const Tensor x = widened(reshape(site[0], {site[0].size() / (rows * columns), rows, columns}));
  const auto count = [&](std::string_view side, int64_t extent) {
    const int64_t diagonals = site.attrs.integer(side);
    return diagonals < 0 || diagonals >= extent ? -1 : diagonals;
  };
  return x.with([site.graph bandPartWithTensor:x.raw
                                      numLower:count("lower", rows)
                                      numUpper:count("upper", columns)
                                          name:nil]);
}

}  // namespace mg::metal
