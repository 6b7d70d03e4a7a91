// Convolution of 16-bit images of up to four channels, such as photographs, on tensor cores. A
// block computes 64 channels of 8 by 16 pixels from a patch in shared memory, and each warp two of
// those rows. One matrix step takes four taps of four channels.
constexpr u32 kTaps = H::taps * W::taps, kSteps = (kTaps + 3) / 4;
constexpr u32 kPatchHeight = 7 * H::stride + (H::taps - 1) * H::dilation + 1;
constexpr u32 kPatchWidth = 15 * W::stride + (W::taps - 1) * W::dilation + 1;
constexpr u32 kTilesDown = (H::outputs + 7) / 8, kTilesAcross = (W::outputs + 15) / 16;
constexpr u32 kTilesDeep = (kOut + 63) / 64;

using Pixel = Word<8>;

// The weights as the lanes will hold them: by tile, step, pair of 8-column products and lane. The
// channels are dealt out so that each lane ends up with runs of eight.
KERNEL pack_weights(Pixel* packed, const T* w) {
  const u32 i = thread_index(), lane = i / 2 % 32, product = i / 64 % 4 * 2 + i % 2;
  const u32 tap = i / 256 % kSteps * 4 + lane % 4, tile = i / 256 / kSteps, column = lane / 4;
  const u32 o = tile * 64 + product / 4 * 32 + column / 2 * 8 + product % 4 * 2 + column % 2;
  T channels[4] = {};
  await_inputs();
  EACH(c, kIn) if (o < kOut && tap < kTaps) channels[c] = w[(o * kTaps + tap) * kIn + c];
  store<4, 8>(reinterpret_cast<T*>(packed + i), channels);
}

inline void read_patch(Pixel* patch, const T* image, u32 top, u32 left) {
#pragma unroll 8
  for (u32 first = 0; first < kPatchHeight * kPatchWidth; first += 128) {
    const u32 i = at_most(first + threadIdx.x, kPatchHeight * kPatchWidth - 1);
    const u32 h = H::input(top, 0) + i / kPatchWidth, w = W::input(left, 0) + i % kPatchWidth;
    T channels[4] = {};
    EACH(c, kIn) {
      if (h < H::inputs && w < W::inputs) {
        channels[c] = image[h * kRowStride + w * kColumnStride + c * kChannelStride];
      }
    }
    store<4, 8>(reinterpret_cast<T*>(patch + i), channels);
  }
}

KERNEL __launch_bounds__(128, 4)
    thin_conv(const T* x, const Word<16>* packed, EPILOGUE_PARAMETERS) {
  const u32 tile = blockIdx.x % kTilesDeep, place = blockIdx.x / kTilesDeep;
  const u32 left = place % kTilesAcross * 16, top = place / kTilesAcross % kTilesDown * 8;
  const u32 image = place / kTilesAcross / kTilesDown;
  __shared__ Pixel patch[kPatchHeight * kPatchWidth];
  await_inputs();
  read_patch(patch, x + image * kImageStride, top, left);
  __syncthreads();

  const u32 lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * 2;
  float sums[2][8][4] = {};
#pragma unroll 2
  for (u32 step = 0; step < kSteps; ++step) {
    const u32 tap = step * 4 + lane % 4;
    Pixel pixels[2][2] = {};
    EACH(row, 2) EACH(half, 2) {
      const u32 h = (first_row + row) * H::stride + tap / W::taps * H::dilation;
      const u32 w = (lane / 4 + 8 * half) * W::stride + tap % W::taps * W::dilation;
      if (tap < kTaps) pixels[row][half] = patch[h * kPatchWidth + w];
    }
    EACH(pair, kOut > 32 ? 4 : 2) {
      const Word<16> weights = packed[((tile * kSteps + step) * 4 + pair) * 32 + lane];
      EACH(row, 2) EACH(k, 2) {
        const u32 *left = pixels[row][0].parts, *right = pixels[row][1].parts;
        multiply_add(sums[row][2 * pair + k], {left[0], right[0], left[1], right[1]},
                     weights.parts + 2 * k);
      }
    }
  }

  EACH(run, kOut > 32 ? 2 : 1) {
    const u32 wanted = tile * 64 + run * 32 + lane % 4 * 8, o = at_most(wanted, kOut - 8);
    u32 firsts[4];
    bool exist[4];
    float values[4][8];
    EACH(u, 4) {
      const u32 h = top + first_row + u / 2, w = left + lane / 4 + u % 2 * 8;
      exist[u] = h < H::outputs && w < W::outputs && o == wanted;
      firsts[u] = exist[u] ? ((image * H::outputs + h) * W::outputs + w) * kOut + o : 0;
      EACH(c, 8) values[u][c] = sums[u / 2][run * 4 + c / 2][u % 2 * 2 + c % 2];
      add_bias<8>(values[u], bias, o);
    }
    finish(firsts, exist, values, EPILOGUE_ARGUMENTS);
  }
}
