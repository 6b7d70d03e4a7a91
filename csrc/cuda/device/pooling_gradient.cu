// Each input gathers from the windows in which it is the first largest, so nothing is scattered.
KERNEL max_pool_gradient(T* __restrict__ dx, const T* __restrict__ x, const T* __restrict__ dy) {
  const u32 pixel = thread_index() / kChannels, channel = thread_index() % kChannels;
  if (pixel >= kBatch * Window::inputs) return;
  using Largest = reduce_argmax<Wide<T>>;
  Wide<T> total = 0;
  for (u32 own_tap = 0, window; own_tap < Window::taps; ++own_tap) {
    if (!Window::find_output(pixel, own_tap, window)) continue;
    Largest::State best = Largest::start();
    for (u32 tap = 0, input; tap < Window::taps; ++tap) {
      if (!Window::find_input(window, tap, input)) continue;
      best = Largest::join(best, Largest::of(widen(x[input * kChannels + channel]), tap));
    }
    if (best.index == own_tap) total += widen(dy[window * kChannels + channel]);
  }
  dx[thread_index()] = T(total);
}
