// Depthwise convolution, or if kIsGradient the gradient of its input. A thread computes V channels
// of a strip of U pixels along a row, from rows that it reads once each. A block takes kLanes such
// groups of channels, whose weights it widens into shared memory, for each of kStrips strips.
constexpr u32 kTaps = H::taps * W::taps, kSlab = kLanes * V, kThreads = kLanes * kStrips;
constexpr u32 kSlabs = (kChannels + kSlab - 1) / kSlab;
constexpr u32 kHeight = kIsGradient ? H::inputs : H::outputs;
constexpr u32 kWidth = kIsGradient ? W::inputs : W::outputs;
constexpr u32 kSourceHeight = kIsGradient ? H::outputs : H::inputs;
constexpr u32 kSourceWidth = kIsGradient ? W::outputs : W::inputs;
constexpr u32 kStripsAcross = (kWidth + U - 1) / U;
constexpr int kStride = W::stride;

// The source's column under a tap of pixel u, counted from that of the strip's origin. For a
// gradient, U is a multiple of the stride, and only some taps meet a column.
constexpr int distance(int u, int tap) {
  const int shift = tap * int(W::dilation) - int(W::before);
  return kIsGradient ? u - shift : u * kStride + shift;
}
constexpr bool meets(int u, int tap) { return !kIsGradient || distance(u, tap) % kStride == 0; }
constexpr int column_of(int u, int tap) { return distance(u, tap) / (kIsGradient ? kStride : 1); }
constexpr int kFirstColumn = column_of(0, kIsGradient ? W::taps - 1 : 0);
constexpr int kColumns = column_of(U - 1, kIsGradient ? 0 : W::taps - 1) - kFirstColumn + 1;

using Pixel = Word<V * sizeof(T)>;
struct Row {
  Pixel pixels[kColumns];
};

inline Row read_row(const T* image, u32 row, u32 origin) {
  Row read = {};
  EACH(c, kColumns) {
    const u32 column = origin + kFirstColumn + c;
    if (row < kSourceHeight && column < kSourceWidth) {
      read.pixels[c] = *reinterpret_cast<const Pixel*>(
          image + int(row * kSourceWidth + origin) * i64(kPixelStride) +
          (kFirstColumn + c) * int(kPixelStride));
    }
  }
  return read;
}

KERNEL __launch_bounds__(kThreads) depthwise(const T* x, const T* w, EPILOGUE_PARAMETERS) {
  alignas(16) __shared__ Wide<T> weights[kTaps][kSlab + V];
  const u32 slab = blockIdx.x % kSlabs * kSlab, lane = threadIdx.x % kLanes * V;
  const u32 wanted_strip = blockIdx.x / kSlabs * kStrips + threadIdx.x / kLanes;
  const u32 strip = at_most(wanted_strip, kBatch * kHeight * kStripsAcross - 1);
  const u32 channel = at_most(slab + lane, kChannels - V), left = strip % kStripsAcross * U;
  const u32 line = strip / kStripsAcross, top = line % kHeight;
  const u32 origin = kIsGradient ? left / kStride : left * kStride;
  const T* image = x + line / kHeight * (kSourceHeight * kSourceWidth * kPixelStride) + channel;
  const auto row_under = [&](u32 tap) {
    return read_row(image, kIsGradient ? H::output(top, tap) : H::input(top, tap), origin);
  };

  if (!kHasConstantWeights) await_inputs();
  Wide<T> sums[U][V] = {};
  add_bias<V>(sums[0], bias, channel);
#pragma unroll 13
  for (u32 first = 0; first < kSlab * kTaps; first += kThreads) {
    const u32 i = at_most(first + threadIdx.x, kSlab * kTaps - 1);
    const Wide<T> weight = widen(w[at_most(slab * kTaps + i, kChannels * kTaps - 1)]);
    if (i == first + threadIdx.x) weights[i % kTaps][i / kTaps] = weight;
  }
  if (kHasConstantWeights) await_inputs();
  Row next = row_under(0);
  EACH(u, U) EACH(v, V) sums[u][v] = sums[0][v];
  __syncthreads();

#pragma unroll(kTaps <= 25 ? H::taps : 1)
  for (u32 down = 0; down < H::taps; ++down) {
    T row[kColumns][V];
    memcpy(row, &next, sizeof row);
    if (down + 1 < H::taps) next = row_under(down + 1);
    EACH(across, W::taps) {
      Wide<T> factors[V];
      load<V, (sizeof factors < 16 ? sizeof factors : 16)>(factors,
                                                           &weights[down * W::taps + across][lane]);
      EACH(u, U) EACH(v, V) {
        if (!meets(u, across)) continue;
        const Wide<T> value = widen(row[column_of(u, across) - kFirstColumn][v]);
        sums[u][v] = fma(value, factors[v], sums[u][v]);
      }
    }
  }

  u32 firsts[U];
  bool exist[U];
  EACH(u, U) {
    firsts[u] = (line * kWidth + at_most(left + u, kWidth - 1)) * kChannels + channel;
    exist[u] = strip == wanted_strip && channel == slab + lane && left + u < kWidth;
  }
  finish(firsts, exist, sums, EPILOGUE_ARGUMENTS);
}
