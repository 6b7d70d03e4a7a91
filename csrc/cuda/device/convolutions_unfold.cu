// Lays each window out as a row of a matrix. A pixel is kWords words of type T.
KERNEL unfold(T* __restrict__ rows, const T* __restrict__ x) {
  const u32 i = thread_index(), tap = i / kWords % Window::taps, pixel = i / kWords / Window::taps;
  if (pixel >= kBatch * Window::outputs) return;
  u32 input;
  rows[i] = Window::find_input(pixel, tap, input) ? x[input * kWords + i % kWords] : T{};
}
