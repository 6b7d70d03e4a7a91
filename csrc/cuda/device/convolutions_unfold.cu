// Lays each window out as a row of a matrix, kPitch words long. A pixel is kWords words of type T,
// and the strides count those too. A thread writes kCount words.
KERNEL unfold(T* rows, const T* x) {
  const u32 first = thread_index() * kCount, pixel = first / kPitch;
  await_inputs();
  if (pixel >= kBatch * Window::outputs) return;
  T words[kCount] = {};
  EACH(i, kCount) {
    const u32 at = first % kPitch + i, tap = at / kWords;
    const u32 d = D::input(pixel / W::outputs / H::outputs % D::outputs, tap / W::taps / H::taps);
    const u32 h = H::input(pixel / W::outputs % H::outputs, tap / W::taps % H::taps);
    const u32 w = W::input(pixel % W::outputs, tap % W::taps);
    if (tap < Window::taps && d < D::inputs && h < H::inputs && w < W::inputs) {
      words[i] = x[pixel / Window::outputs * kImageStride + d * kLayerStride + h * kRowStride +
                   w * kColumnStride + at % kWords * kChannelStride];
    }
  }
  store<kCount, kCount * sizeof(T)>(rows + first, words);
}
