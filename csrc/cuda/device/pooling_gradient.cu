// Each window notes which of its taps is the first largest, and then each input gathers from the
// windows that chose it, so nothing is scattered. A thread takes V channels.
using Tap = u8;
constexpr u32 kThreadsPerPixel = kChannels / V, kBytes = V * sizeof(T);
constexpr u32 kUnrolled = Window::taps <= 27 ? Window::taps : 1;

KERNEL choose_taps(Tap* choices, const T* x) {
  const u32 window = thread_index() / kThreadsPerPixel,
            channel = thread_index() % kThreadsPerPixel * V;
  await_inputs();
  if (window >= kBatch * Window::outputs) return;
  Wide<T> largest[V];
  u32 best[V];
  EACH(v, V) largest[v] = -infinity<Wide<T>>(), best[v] = 0;
#pragma unroll kUnrolled
  for (u32 tap = Window::taps, input; tap-- > 0;) {
    const bool exists = Window::find_input(window, tap, input);
    T values[V];
    load<V, kBytes>(values, x + (exists ? input : 0) * kChannels + channel);
    EACH(v, V) {
      const Wide<T> value = widen(values[v]);
      if (exists && (value >= largest[v] || value != value)) largest[v] = value, best[v] = tap;
    }
  }
  Tap taps[V];
  EACH(v, V) taps[v] = best[v];
  store<V, sizeof taps>(choices + thread_index() * V, taps);
}

// The i-th of the windows along an axis that may hold an input, and the tap that it is under there.
template <class A>
struct Cover {
  static constexpr u32 kStep = A::dilation == 1 ? A::stride : 1,
                       kCount = (A::taps + kStep - 1) / kStep;
  u32 tap, window;
  bool exists;

  Cover(u32 input, u32 i)
      : tap((input + A::before) % kStep + i * kStep),
        window(A::output(input, tap)),
        exists(tap < A::taps && window < A::outputs) {}
};

KERNEL max_pool_gradient(T* dx, const Tap* choices, const T* dy) {
  const u32 pixel = thread_index() / kThreadsPerPixel,
            channel = thread_index() % kThreadsPerPixel * V;
  await_inputs();
  if (pixel >= kBatch * Window::inputs) return;
  constexpr u32 kAcross = Cover<W>::kCount, kDown = Cover<H>::kCount;
  Wide<T> totals[V] = {};
#pragma unroll 4
  for (u32 i = 0; i < Cover<D>::kCount * kDown * kAcross; ++i) {
    const Cover<D> d(pixel / W::inputs / H::inputs % D::inputs, i / kAcross / kDown);
    const Cover<H> h(pixel / W::inputs % H::inputs, i / kAcross % kDown);
    const Cover<W> w(pixel % W::inputs, i % kAcross);
    const bool exists = d.exists && h.exists && w.exists;
    const u32 window = pixel / Window::inputs * Window::outputs +
                       (d.window * H::outputs + h.window) * W::outputs + w.window;
    const u32 tap = exists ? (d.tap * H::taps + h.tap) * W::taps + w.tap : ~0u;
    Tap taps[V];
    T slopes[V];
    load<V, sizeof taps>(taps, choices + (exists ? window : 0) * kChannels + channel);
    load<V, kBytes>(slopes, dy + (exists ? window : 0) * kChannels + channel);
    EACH(v, V) if (taps[v] == tap) totals[v] += widen(slopes[v]);
  }
  T results[V];
  EACH(v, V) results[v] = T(totals[v]);
  store<V, kBytes>(dx + thread_index() * V, results);
}
