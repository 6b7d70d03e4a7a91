// Each thread takes kWidth channels of one window.
KERNEL pool(T* __restrict__ out, const T* __restrict__ x) {
  constexpr u32 kThreadsPerPixel = kChannels / kWidth, kBytes = kWidth * sizeof(T);
  const u32 pixel = thread_index() / kThreadsPerPixel;
  const u32 channel = thread_index() % kThreadsPerPixel * kWidth;
  if (pixel >= kBatch * Window::outputs) return;
  Wide<T> states[kWidth];
  EACH(c, kWidth) states[c] = Reduction::start();
  T values[kWidth];
  u32 count = 0;
#pragma unroll 9
  for (u32 tap = 0; tap < Window::taps; ++tap) {
    u32 input;
    const bool is_inside = Window::find_input(pixel, tap, input);
    // Loading in any case lets the loads of several taps overlap.
    load<kWidth, kBytes>(values, x + (is_inside ? input : 0) * kChannels + channel);
    EACH(c, kWidth)
    states[c] = is_inside ? Reduction::join(states[c], widen(values[c])) : states[c];
    count += is_inside || kCountsPadding;
  }
  EACH(c, kWidth) values[c] = T(kAverages ? states[c] / Wide<T>(count) : states[c]);
  store<kWidth, kBytes>(out + pixel * kChannels + channel, values);
}
