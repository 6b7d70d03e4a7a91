// Fourier transforms.
#include "metal/translator.h"

namespace mg::metal {
namespace {

// Transforms reach only the last four axes (B9).
Tensor as_rows(const Tensor& x) { return reshape(x, {x.size() / x.shape.back(), x.shape.back()}); }

MPSGraphFFTDescriptor* fft_descriptor(bool is_inverse) {
  MPSGraphFFTDescriptor* descriptor = [MPSGraphFFTDescriptor descriptor];
  descriptor.inverse = is_inverse;
  descriptor.scalingMode = MPSGraphFFTScalingModeNone;  // B65
  return descriptor;
}

}  // namespace

Outputs translate_fft(const Site& site) {
  const Tensor rows = as_rows(site[0]);
  return rows.with([site.graph
      fastFourierTransformWithTensor:rows.raw
                                axes:@[ @1 ]
                          descriptor:fft_descriptor(site.attrs.flag("inverse"))
                                name:nil]);
}

Outputs translate_rfft(const Site& site) {
  const Tensor rows = as_rows(site[0]);
  MPSGraphTensor* raw = [site.graph realToHermiteanFFTWithTensor:rows.raw
                                                            axes:@[ @1 ]
                                                      descriptor:fft_descriptor(false)
                                                            name:nil];
  return rows.with(raw, {rows.shape[0], site.shape().back()}, DType::Complex64);
}

Outputs translate_irfft(const Site& site) {
  const int64_t length = site.shape().back();
  const Tensor rows = as_rows(site[0]);
  // Apple does not say that it ignores the imaginary parts that must be zero.
  const Tensor zeros = broadcast(number(real_part(rows), 0), {rows.shape[0], 1});
  Tensors imaginary = {zeros};
  if (length > 2) imaginary.push_back(slice(imaginary_part(rows), 1, 1, (length - 1) / 2));
  if (length % 2 == 0) imaginary.push_back(zeros);
  const Tensor spectrum = complex_from(real_part(rows), concatenate(imaginary, 1));
  MPSGraphFFTDescriptor* descriptor = fft_descriptor(true);
  descriptor.roundToOddHermitean = length % 2 == 1;  // B65
  MPSGraphTensor* raw = [site.graph HermiteanToRealFFTWithTensor:spectrum.raw
                                                            axes:@[ @1 ]
                                                      descriptor:descriptor
                                                            name:nil];
  return rows.with(raw, {rows.shape[0], length}, DType::Float32);
}

}  // namespace mg::metal
