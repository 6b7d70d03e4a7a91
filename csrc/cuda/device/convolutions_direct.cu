// Convolution and its gradients by their definitions, a thread for each result, for the cases that
// cuDNN has no engine for. A group has kIn input channels and kOut output channels.
constexpr u32 kAllIn = kGroups * kIn, kAllOut = kGroups * kOut;

KERNEL convolve(T* __restrict__ y, const T* __restrict__ x, const T* __restrict__ w) {
  const u32 pixel = thread_index() / kAllOut, o = thread_index() % kAllOut;
  if (pixel >= kBatch * Window::outputs) return;
  Wide<T> total = 0;
  for (u32 tap = 0, input; tap < Window::taps; ++tap) {
    if (!Window::find_input(pixel, tap, input)) continue;
    const T *image = x + input * kAllIn + o / kOut * kIn,
            *weights = w + (o * Window::taps + tap) * kIn;
    for (u32 c = 0; c < kIn; ++c) total = fma(widen(image[c]), widen(weights[c]), total);
  }
  y[thread_index()] = T(total);
}

KERNEL input_gradient(T* __restrict__ dx, const T* __restrict__ dy, const T* __restrict__ w) {
  const u32 pixel = thread_index() / kAllIn, c = thread_index() % kAllIn;
  if (pixel >= kBatch * Window::inputs) return;
  Wide<T> total = 0;
  for (u32 tap = 0, output; tap < Window::taps; ++tap) {
    if (!Window::find_output(pixel, tap, output)) continue;
    for (u32 o = c / kIn * kOut; o < (c / kIn + 1) * kOut; ++o) {
      const Wide<T> weight = widen(w[(o * Window::taps + tap) * kIn + c % kIn]);
      total = fma(widen(dy[output * kAllOut + o]), weight, total);
    }
  }
  dx[thread_index()] = T(total);
}

KERNEL weight_gradient(T* __restrict__ dw, const T* __restrict__ x, const T* __restrict__ dy) {
  const u32 i = thread_index(), o = i / kIn / Window::taps, tap = i / kIn % Window::taps;
  if (o >= kAllOut) return;
  CompensatedSum<Wide<T>> sum;
  for (u32 pixel = 0, input; pixel < kBatch * Window::outputs; ++pixel) {
    if (!Window::find_input(pixel, tap, input)) continue;
    sum.add(widen(x[input * kAllIn + o / kOut * kIn + i % kIn]) * widen(dy[pixel * kAllOut + o]));
  }
  dw[i] = T(sum.total);
}
