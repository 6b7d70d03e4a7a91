// What a thread keeps of one channel of a window.
struct Pooled {
  CompensatedSum<Wide<T>> sum;
  Wide<T> largest = -infinity<Wide<T>>();

  void add(Wide<T> x) {
    if (!kAverages) {
      largest = larger(largest, x);
    } else if (Window::reach > 64) {
      sum.add(x);
    } else {
      sum.total += x;
    }
  }
  T result(u32 count) const { return T(kAverages ? sum.total / Wide<T>(count) : largest); }
};

// Each thread takes kWidth channels of one window.
KERNEL pool(T* out, const T* x) {
  constexpr u32 kThreadsPerPixel = kChannels / kWidth, kBytes = kWidth * sizeof(T);
  const u32 pixel = thread_index() / kThreadsPerPixel;
  const u32 channel = thread_index() % kThreadsPerPixel * kWidth;
  await_inputs();
  if (pixel >= kBatch * Window::outputs) return;
  Pooled states[kWidth];
  T values[kWidth];
  u32 count = 0;
#pragma unroll 9
  for (u32 step = 0; step < Window::reach; ++step) {
    u32 input;
    const bool is_inside = Window::find_input(pixel, Window::near_tap(pixel, step), input);
    // Loading in any case lets the loads of several taps overlap.
    load<kWidth, kBytes>(values, x + (is_inside ? input : 0) * kChannels + channel);
    EACH(c, kWidth) if (is_inside) states[c].add(widen(values[c]));
    count += is_inside;
  }
  EACH(c, kWidth) values[c] = states[c].result(kCountsPadding ? Window::taps : count);
  store<kWidth, kBytes>(out + pixel * kChannels + channel, values);
}
