// The gradient of a depthwise convolution's weights. A thread takes V channels of runs of kRun
// outputs along a row, and kTapRows rows of the taps. The runs are the elements of its columns.
constexpr u32 kRunsAcross = (W::outputs + kRun - 1) / kRun;
constexpr u32 kSpan = (kRun - 1) * W::stride + (W::taps - 1) * W::dilation + 1;

// V channels of kCount pixels along a row, with zeros for those outside the image.
template <u32 kHeight, u32 kWidth, u32 kCount>
inline void read_run(T (&to)[kCount][V], const T* images, u32 image, u32 row, u32 first,
                     bool exists) {
  const T* start = images + i64(int((image * kHeight + row) * kWidth + first)) * kColumns;
  EACH(i, kCount) {
    Word<V * sizeof(T)> pixel = {};
    if (exists && row < kHeight && first + i < kWidth)
      pixel = *reinterpret_cast<const decltype(pixel)*>(start + i * kColumns);
    memcpy(to[i], &pixel, sizeof pixel);
  }
}

KERNEL __launch_bounds__(kAcross* kDown)
    depthwise_weights(Wide<T>* parts, const T* x, const T* dy) {
  const ColumnPlace place;
  const u32 first_tap = place.matrix * kTapRows;
  Wide<T> sums[kTapRows][W::taps][V] = {};
  await_inputs();
#pragma unroll 1
  for (u32 step = 0; step < kSteps; ++step) {
    u32 run;
    const bool exists = place.find(step, 0, run);
    const u32 left = run % kRunsAcross * kRun, top = run / kRunsAcross % H::outputs;
    const u32 image = run / kRunsAcross / H::outputs;
    T slopes[kRun][V], inputs[kTapRows][kSpan][V];
    read_run<H::outputs, W::outputs>(slopes, dy + place.column, image, top, left, exists);
    EACH(down, kTapRows) {
      read_run<H::inputs, W::inputs>(inputs[down], x + place.column, image,
                                     H::input(top, first_tap + down), W::input(left, 0), exists);
    }
    EACH(down, kTapRows) EACH(i, kRun) EACH(across, W::taps) EACH(v, V) {
      if (W::outputs % kRun != 0 && left + i >= W::outputs) continue;
      const T input = inputs[down][i * W::stride + across * W::dilation][v];
      sums[down][across][v] = fma(widen(input), widen(slopes[i][v]), sums[down][across][v]);
    }
  }

  constexpr u32 kOwn = kTapRows * W::taps, kAll = kAcross * V * kOwn;
  __shared__ Wide<T> lines[kDown][kAll];
  EACH(v, V)
  EACH(tap, kOwn) lines[place.line][(threadIdx.x % kAcross * V + v) * kOwn + tap] =
      sums[tap / W::taps][tap % W::taps][v];
  __syncthreads();
  for (u32 i = threadIdx.x; i < kAll && place.strip + i / kOwn < kColumns; i += kAcross * kDown) {
    Wide<T> total = 0;
#pragma unroll 8
    for (u32 line = 0; line < kDown; ++line) total += lines[line][i];
    const u32 channel = place.split * kColumns + place.strip + i / kOwn;
    parts[channel * Window::taps + first_tap * W::taps + i % kOwn] = total;
  }
}
