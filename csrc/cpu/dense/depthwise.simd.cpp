// Depthwise convolution by narrow windows, which neighbouring output pixels share in registers,
// and convolution in small groups.
#include "cpu/dense/finish.h"
#include "cpu/dense/registers.h"

namespace mg::cpu::MG_ISA {
namespace {

template <int Width, int Stride, int Pixels>
struct Segment {
  static constexpr int kColumns = (Pixels - 1) * Stride + Width;

  // Bit j of `inside`: whether column j is in the image. `weights` holds a vector for each tap.
  MG_INLINE void add_row(const float* image, int64_t at, int64_t step, uint32_t inside,
                         Lanes<float> lanes, const float* weights) {
    Floats taps[Width];
    MG_UNROLL
    for (int k = 0; k < Width; ++k) taps[k] = load(weights + k * kLanes);
    MG_UNROLL
    for (int j = 0; j < kColumns; ++j, at += step) {
      Floats x{};
      if (__builtin_expect(inside >> j & 1, 1)) x = lanes.read(image + at);
      MG_UNROLL
      for (int k = 0; k < Width; ++k) {
        if (j >= k && (j - k) % Stride == 0 && (j - k) / Stride < Pixels)
          sums[(j - k) / Stride] = fma(x, taps[k], sums[(j - k) / Stride]);
      }
      asm("" : "+r"(at));  // or each column's offset would want a register
    }
  }

  Floats sums[Pixels] = {};
};

// Bits for those of `count` columns from `first` that lie in 0 to `extent`.
MG_INLINE uint32_t bits_inside(int64_t first, int count, int64_t step, int64_t extent) {
  if (first >= 0 && first + (count - 1) * step < extent) return ~0u;
  uint32_t bits = 0;
  for (int j = 0; j < count; ++j, first += step)
    bits |= uint32_t{first >= 0 && first < extent} << j;
  return bits;
}

// Adds the windows' columns from `tap` to `tap + Width`. A long sum of parts does not drift.
template <int Width, int Stride, int Pixels>
MG_INLINE void add_columns(const NarrowWindows& row, int64_t first, int64_t tap, Lanes<float> lanes,
                           const float* weights, Floats (&sums)[Pixels]) {
  Segment<Width, Stride, Pixels> part;
  first += tap * row.dilation;
  const uint32_t inside = bits_inside(first, part.kColumns, row.dilation, row.columns);
  _Pragma("GCC unroll 1") for (int64_t y = 0; y < row.height; ++y) {
    part.add_row(row.rows[y], first * row.pixel_stride, row.pixel_stride * row.dilation,
                 row.rows[y] ? inside : 0, lanes, weights + (y * row.width + tap) * kLanes);
  }
  MG_UNROLL
  for (int i = 0; i < Pixels; ++i) sums[i] += part.sums[i];
}

// Width is 0 for any.
template <int Width, int Stride, int Pixels>
void convolve_row(const NarrowWindows& row) {
  using Part = Segment<Width, Stride, Pixels>;
  const Block<float> result = row.result;
  const Finish<float> finish = row.finish;
  [[maybe_unused]] const int64_t step = row.pixel_stride * row.dilation;
  const int64_t height = row.height;
  for (int64_t pixel = 0; pixel < result.rows; pixel += Pixels) {
    const int64_t first = row.first_column + pixel * Stride * row.dilation;
    [[maybe_unused]] const uint32_t inside =
        bits_inside(first, Part::kColumns, row.dilation, row.columns);
    [[maybe_unused]] const int64_t start = first * row.pixel_stride;
    const int64_t count = result.rows - pixel;
    const float* weights = row.weights;
    for_lanes<float>(result.columns, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
      Part part;
      if constexpr (Width > 0) {
        _Pragma("GCC unroll 1") for (int64_t y = 0; y < height; ++y, weights += Width * kLanes) {
          part.add_row(row.rows[y], start, step, row.rows[y] ? inside : 0, lanes, weights);
        }
      } else {
        int64_t tap = 0;
        for (; tap + 4 <= row.width; tap += 4)
          add_columns<4, Stride>(row, first, tap, lanes, weights, part.sums);
        for (; tap < row.width; ++tap)
          add_columns<1, Stride>(row, first, tap, lanes, weights, part.sums);
        weights += height * row.width * kLanes;
      }
      const auto each = [&](auto body) MG_INLINE_LAMBDA {
        int64_t offset = pixel * result.stride;
        MG_UNROLL
        for (int i = 0; i < Pixels; ++i, offset += result.stride) {
          if (__builtin_expect(i < count, 1)) body(part.sums[i], offset);
        }
      };
      if (finish.bias) {
        const Floats bias = lanes.read(finish.bias);
        MG_UNROLL
        for (Floats& sum : part.sums) sum += bias;
      }
      if (finish.residual) {
        each([&](Floats& sum, int64_t offset)
                 MG_INLINE_LAMBDA { sum += lanes.read(finish.residual + offset); });
      }
      if (finish.activation == Activation::Clip) {
        MG_UNROLL
        for (Floats& sum : part.sums) sum = bounded(sum, finish);
      }
      each([&](Floats& sum, int64_t offset)
               MG_INLINE_LAMBDA { lanes.write(result.data + offset, sum); });
    });
    if (finish.has_late_steps()) {
      const int64_t offset = pixel * result.stride;
      finish_late<float>(
          {result.data + offset, count < Pixels ? count : Pixels, result.columns, result.stride},
          row.finish, offset);
    }
  }
}

template <int Width>
NarrowRoutine routine_of(int64_t stride, int64_t pixels) {
  // Of the two lengths of segment, the one that leaves less unused at the row's end.
  if ((pixels + 6) / 7 <= (pixels + 7) / 8)
    return stride == 1 ? convolve_row<Width, 1, 7> : convolve_row<Width, 2, 7>;
  return stride == 1 ? convolve_row<Width, 1, 8> : convolve_row<Width, 2, 8>;
}

// Lane i of the result is lane sources[i] of x.
MG_INLINE Floats permuted(Floats x, Int32s sources) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xffff, bits_as<__m512i>(sources), x);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(x, bits_as<__m256i>(sources));
#elif defined(__aarch64__)
  const auto bytes = bits_as<uint8x16_t>(sources * 0x04040404 + 0x03020100);
  return bits_as<Floats>(vqtbl1q_u8(bits_as<uint8x16_t>(x), bytes));
#else
  return Floats{x[sources[0]], x[sources[1]], x[sources[2]], x[sources[3]]};
#endif
}

template <int Pixels>
void convolve_groups_from(const SmallGroupsRow& groups, int64_t first) {
  const DepthwiseRow<float>& row = groups.row;
  const int channels = int(groups.channels), shift = __builtin_ctzll(groups.filters);
  const Int32s first_sources = (lane_numbers() >> shift) * channels;
  const float* weights = row.weights;
  for_lanes<float>(row.result.columns, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
    const Lanes<float> read{0, (lanes.count >> shift) * channels};
    const float* image = row.image + first * row.pixel_stride + (lanes.start >> shift) * channels;
    Floats sums[Pixels] = {};
    for (int64_t tap = 0; tap < row.tap_count; ++tap) {
      const float* pixel = image + row.taps[tap];
      Floats x[Pixels];
      MG_UNROLL
      for (int i = 0; i < Pixels; ++i, step_on(pixel, row.pixel_stride)) x[i] = read.read(pixel);
      Int32s sources = first_sources;
      int left = channels;
      do {
        const Floats weight = load(weights);
        MG_UNROLL
        for (int i = 0; i < Pixels; ++i)
          sums[i] = multiply_add(permuted(x[i], sources), weight, sums[i]);
        sources += 1, weights += kLanes;
      } while (--left > 0);
    }
    float* result = row.result.data + first * row.result.stride;
    MG_UNROLL
    for (int i = 0; i < Pixels; ++i, step_on(result, row.result.stride))
      lanes.write(result, sums[i]);
  });
}

}  // namespace

void convolve_small_groups(const SmallGroupsRow& groups) {
  constexpr int kPixels = kVectorRegisters == 32 ? 7 : 4;
  const int64_t count = groups.row.result.rows;
  if (count < kPixels) {
    for (int64_t first = 0; first < count; ++first) convolve_groups_from<1>(groups, first);
    return;
  }
  // The last pixels overlap those before them.
  for (int64_t first = 0; first < count; first += kPixels)
    convolve_groups_from<kPixels>(groups, first + kPixels < count ? first : count - kPixels);
}

NarrowRoutine narrow_depthwise(int64_t width, int64_t stride, int64_t pixels) {
  if (stride > 2 || width > kWidestNarrowWindow) return nullptr;
  return width == 3    ? routine_of<3>(stride, pixels)
         : width == 5  ? routine_of<5>(stride, pixels)
         : width == 7  ? routine_of<7>(stride, pixels)
         : stride == 1 ? convolve_row<0, 1, 8>
                       : nullptr;
}

}  // namespace mg::cpu::MG_ISA
