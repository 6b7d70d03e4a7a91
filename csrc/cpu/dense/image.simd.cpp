// Loops across the channels of pixels: pooling, depthwise convolution and Winograd's transforms.
#include "cpu/dense/routines.h"
#include "cpu/simd/lanes.h"

namespace mg::cpu::MG_ISA {
namespace {

// Combines each row, and then the rows, which keeps chains of dependent operations short.
template <class Combine>
MG_INLINE Floats fold_window(const Window& window, Lanes lanes, float identity, Combine combine) {
  Floats total = splat(identity);
  for (int64_t row = 0; row < window.rows; ++row) {
    const float* pixel = window.first + row * window.row_stride;
    Floats part = lanes.read(pixel);
    _Pragma("GCC unroll 1") for (int64_t column = 1; column < window.columns; ++column) {
      part = combine(part, lanes.read(pixel += window.column_stride));
    }
    total = combine(total, part);
  }
  return total;
}

MG_INLINE Floats largest(const Window& window, Lanes lanes) {
  return fold_window(window, lanes, -__builtin_inff(),
                     [](Floats a, Floats b) { return maximum(a, b); });
}

void max_pool(const Window& pixels, int64_t channels, float* result) {
  const Window window = pixels;
  for_lanes(channels,
            [&](Lanes lanes) MG_INLINE_LAMBDA { lanes.write(result, largest(window, lanes)); });
}

void max_pool_grad(const Window& pixels, int64_t channels, const float* gradient, float* result) {
  const Window window = pixels;
  for_lanes(channels, [&](Lanes lanes) MG_INLINE_LAMBDA {
    const Floats peak = largest(window, lanes);
    Floats unspent = lanes.read(gradient);
    for (int64_t row = 0; row < window.rows; ++row) {
      for (int64_t column = 0; column < window.columns; ++column) {
        const int64_t offset = row * window.row_stride + column * window.column_stride;
        const Floats value = lanes.read(window.first + offset);
        const Int32s wins = (value == peak) | (value != value);
        lanes.write(result + offset, lanes.read(result + offset) + (wins ? unspent : Floats{}));
        unspent = wins ? Floats{} : unspent;
      }
    }
  });
}

void avg_pool(const Window& pixels, int64_t channels, float divisor, float* result) {
  const Window window = pixels;
  for_lanes(channels, [&](Lanes lanes) MG_INLINE_LAMBDA {
    const Floats sum = fold_window(window, lanes, 0, [](Floats a, Floats b) { return a + b; });
    lanes.write(result, sum / divisor);
  });
}

template <int Pixels>
void depthwise_pixels(const DepthwiseRow row, int64_t first) {
  const float* image = row.image + first * row.pixel_stride;
  float* result = row.result.data + first * row.result.stride;
  for_lanes(row.result.columns, [&](Lanes lanes) MG_INLINE_LAMBDA {
    Floats sums[Pixels] = {};
    _Pragma("GCC unroll 1") for (int64_t tap = 0; tap < row.tap_count; ++tap) {
      const Floats weight = lanes.read(row.weights + tap * row.weight_stride);
      MG_UNROLL
      for (int i = 0; i < Pixels; ++i) {
        sums[i] = fma(weight, lanes.read(image + row.taps[tap] + i * row.pixel_stride), sums[i]);
      }
    }
    MG_UNROLL
    for (int i = 0; i < Pixels; ++i) lanes.write(result + i * row.result.stride, sums[i]);
  });
}

void depthwise(const DepthwiseRow& row) {
  int64_t pixel = 0;
  for (; pixel + 8 <= row.result.rows; pixel += 8) depthwise_pixels<8>(row, pixel);
  for (; pixel + 3 <= row.result.rows; pixel += 3) depthwise_pixels<3>(row, pixel);
  for (; pixel < row.result.rows; ++pixel) depthwise_pixels<1>(row, pixel);
}

// The transforms of F(2, 3) along one axis (Lavin and Gray, 2016).
struct Four {
  Floats at[4];
};
struct Two {
  Floats at[2];
};

MG_INLINE Four weight_terms(Floats a, Floats b, Floats c) {
  return {{a, (a + c + b) * 0.5f, (a + c - b) * 0.5f, c}};
}
MG_INLINE Four input_terms(Floats a, Floats b, Floats c, Floats d) {
  return {{a - c, b + c, c - b, b - d}};
}
MG_INLINE Two output_pixels(Floats a, Floats b, Floats c, Floats d) {
  return {{a + b + c, b - c - d}};
}

// Writes column `column` of the 4x4 terms.
MG_INLINE void write_terms(Lanes lanes, const Four& values, int column, float* terms,
                           int64_t stride) {
  MG_UNROLL
  for (int row = 0; row < 4; ++row)
    lanes.write(terms + (row * 4 + column) * stride, values.at[row]);
}

void winograd_weights(const float* weights, int64_t count, float* terms, int64_t stride) {
  for (Lanes lanes{0, kLanes}; lanes.start < count; lanes.start += kLanes) {
    Four rows[3];
    MG_UNROLL
    for (int i = 0; i < 3; ++i) {
      const float* row = weights + 3 * i * count;
      rows[i] = weight_terms(lanes.read(row), lanes.read(row + count), lanes.read(row + 2 * count));
    }
    MG_UNROLL
    for (int j = 0; j < 4; ++j) {
      write_terms(lanes, weight_terms(rows[0].at[j], rows[1].at[j], rows[2].at[j]), j, terms,
                  stride);
    }
  }
}

void winograd_input(const float* const* pixels, int64_t channels, float* terms, int64_t stride) {
  for_lanes(channels, [&](Lanes lanes) MG_INLINE_LAMBDA {
    Four rows[4];
    MG_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* const* row = pixels + 4 * i;
      rows[i] = input_terms(lanes.read(row[0]), lanes.read(row[1]), lanes.read(row[2]),
                            lanes.read(row[3]));
    }
    // Terms have room for whole vectors.
    MG_UNROLL
    for (int j = 0; j < 4; ++j) {
      write_terms({lanes.start, kLanes},
                  input_terms(rows[0].at[j], rows[1].at[j], rows[2].at[j], rows[3].at[j]), j, terms,
                  stride);
    }
  });
}

bool winograd_output(const WinogradOutput& task) {
  const WinogradOutput output = task;
  const Finish& finish = output.finish;
  Floats probe{};  // x * 0 is NaN unless x is finite
  for_lanes(output.channels, [&](Lanes lanes) MG_INLINE_LAMBDA {
    const int64_t stride = output.stride;
    Two rows[4];
    MG_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* row = output.terms + 4 * i * stride;
      rows[i] = output_pixels(lanes.read(row), lanes.read(row + stride),
                              lanes.read(row + 2 * stride), lanes.read(row + 3 * stride));
    }
    MG_UNROLL
    for (int j = 0; j < 2; ++j) {
      const Two column = output_pixels(rows[0].at[j], rows[1].at[j], rows[2].at[j], rows[3].at[j]);
      probe = fma(column.at[0] + column.at[1], Floats{}, probe);
      MG_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int64_t offset = output.offsets[2 * i + j];
        if (offset < 0) continue;
        Floats value = column.at[i];
        if (finish.bias) value += lanes.read(finish.bias);
        if (finish.residual) value += lanes.read(finish.residual + offset);
        if (finish.activation == Activation::Relu) value = at_least(value, Floats{});
        lanes.write(output.result + offset, value);
      }
    }
  });
  return !any(probe != probe);
}

}  // namespace

const ImageRoutines& image_table() {
  static constexpr ImageRoutines table{max_pool,         max_pool_grad,  avg_pool,       depthwise,
                                       winograd_weights, winograd_input, winograd_output};
  return table;
}

}  // namespace mg::cpu::MG_ISA
