// Loops across the channels of pixels: pooling, resizing, depthwise convolution and Winograd's
// transforms.
#include "cpu/dense/finish.h"
#include "cpu/dense/registers.h"
#include "cpu/sums.h"

namespace mg::cpu::MG_ISA {
namespace {

// One sum of more terms than these would drift.
constexpr int64_t kLongestSum = 64, kMostTaps = 256;

// Combines each row, and then the rows, which keeps chains of dependent operations short.
template <class T, class Combine>
MG_INLINE Vec<T> fold_window(const Window<T>& window, Lanes<T> lanes, T identity, Combine combine) {
  Vec<T> total = splat(identity);
  for (int64_t row = 0; row < window.rows; ++row) {
    const T* pixel = window.first + row * window.row_stride;
    Vec<T> part = lanes.read(pixel);
    _Pragma("GCC unroll 1") for (int64_t column = 1; column < window.columns; ++column) {
      part = combine(part, lanes.read(pixel += window.column_stride));
    }
    total = combine(total, part);
  }
  return total;
}

template <class T>
MG_INLINE Vec<T> largest(const Window<T>& window, Lanes<T> lanes) {
  return fold_window<T>(window, lanes, -__builtin_inff(),
                        [](Vec<T> a, Vec<T> b) { return maximum(a, b); });
}

template <class T>
void max_pool(const Window<T>& pixels, int64_t channels, T* result) {
  const Window<T> window = pixels;
  for_lanes<T>(channels, [&](Lanes<T> lanes)
                             MG_INLINE_LAMBDA { lanes.write(result, largest(window, lanes)); });
}

template <class T>
void max_pool_grad(const Window<T>& pixels, int64_t channels, const T* gradient, T* result) {
  const Window<T> window = pixels;
  for_lanes<T>(channels, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    const Vec<T> peak = largest(window, lanes);
    Vec<T> unspent = lanes.read(gradient);
    for (int64_t row = 0; row < window.rows; ++row) {
      for (int64_t column = 0; column < window.columns; ++column) {
        const int64_t offset = row * window.row_stride + column * window.column_stride;
        const Vec<T> value = lanes.read(window.first + offset);
        const auto wins = (value == peak) | (value != value);
        lanes.write(result + offset, lanes.read(result + offset) + (wins ? unspent : Vec<T>{}));
        unspent = wins ? Vec<T>{} : unspent;
      }
    }
  });
}

// Halves a large window until its sums are too short to drift.
template <class T>
Vec<T> sum_pairwise(Window<T> window, Lanes<T> lanes) {
  if (window.rows + window.columns <= kLongestSum) {
    return fold_window<T>(window, lanes, 0, [](Vec<T> a, Vec<T> b) { return a + b; });
  }
  Window<T> rest = window;
  if (window.rows > window.columns) {
    rest.rows -= window.rows /= 2;
    rest.first += window.rows * window.row_stride;
  } else {
    rest.columns -= window.columns /= 2;
    rest.first += window.columns * window.column_stride;
  }
  return sum_pairwise(window, lanes) + sum_pairwise(rest, lanes);
}

template <class T>
void avg_pool(const Window<T>& pixels, int64_t channels, T divisor, T* result) {
  const Window<T> window = pixels;
  for_lanes<T>(channels, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    const Vec<T> sum =
        window.rows + window.columns > kLongestSum
            ? sum_pairwise(window, lanes)
            : fold_window<T>(window, lanes, 0, [](Vec<T> a, Vec<T> b) { return a + b; });
    lanes.write(result, sum / divisor);
  });
}

template <class T, int Pixels, bool kHasManyTaps>
void depthwise_pixels(const DepthwiseRow<T> row, int64_t first) {
  const T* image = row.image + first * row.pixel_stride;
  T* result = row.result.data + first * row.result.stride;
  for_lanes<T>(row.result.columns, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    Vec<T> sums[Pixels] = {};
    Compensated<Vec<T>> totals[Pixels] = {};
    _Pragma("GCC unroll 1") for (int64_t tap = 0; tap < row.tap_count; ++tap) {
      const Vec<T> weight = lanes.read(row.weights + tap * row.weight_stride);
      MG_UNROLL
      for (int i = 0; i < Pixels; ++i) {
        sums[i] = fma(weight, lanes.read(image + row.taps[tap] + i * row.pixel_stride), sums[i]);
      }
      if (!kHasManyTaps || (tap + 1) % kLongestSum != 0) continue;
      MG_UNROLL
      for (int i = 0; i < Pixels; ++i) totals[i] += std::exchange(sums[i], Vec<T>{});
    }
    MG_UNROLL
    for (int i = 0; i < Pixels; ++i) {
      if (kHasManyTaps) sums[i] = totals[i] += sums[i];
      lanes.write(result + i * row.result.stride, sums[i]);
    }
  });
}

template <class T, bool kHasManyTaps>
void depthwise_row(const DepthwiseRow<T>& row) {
  int64_t pixel = 0;
  for (; pixel + 8 <= row.result.rows; pixel += 8) depthwise_pixels<T, 8, kHasManyTaps>(row, pixel);
  for (; !kHasManyTaps && pixel + 3 <= row.result.rows; pixel += 3)
    depthwise_pixels<T, 3, false>(row, pixel);
  for (; pixel < row.result.rows; ++pixel) depthwise_pixels<T, 1, kHasManyTaps>(row, pixel);
}

template <class T>
void depthwise(const DepthwiseRow<T>& row) {
  row.tap_count > kMostTaps ? depthwise_row<T, true>(row) : depthwise_row<T, false>(row);
}

// Taps is 0 for any number of them.
template <class T, int Taps>
void interpolate_taps(const Interpolation<T> line) {
  const int64_t taps = Taps ? Taps : line.taps;
  const T* samples[Taps ? Taps : kMostInterpolatedTaps] = {line.samples};
  T weights[Taps ? Taps : kMostInterpolatedTaps] = {};
  for (int64_t i = 0; i < line.count; ++i) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t index = line.indices[tap * line.length + i], last = line.extent - 1;
      samples[tap] = line.samples + (index < 0 ? 0 : index < last ? index : last) * line.width;
      weights[tap] = line.weights[tap * line.length + i];
    }
    if (line.width == 1) {
      T sum = *samples[0] * weights[0];
      for (int64_t tap = 1; tap < taps; ++tap) sum += *samples[tap] * weights[tap];
      line.result[i] = sum;
      continue;
    }
    for_lanes<T>(line.width, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      Vec<T> sum = lanes.read(samples[0]) * weights[0];
      for (int64_t tap = 1; tap < taps; ++tap) sum += lanes.read(samples[tap]) * weights[tap];
      lanes.write(line.result + i * line.width, sum);
    });
  }
}

template <class T>
void interpolate(const Interpolation<T>& line) {
  line.taps == 2 ? interpolate_taps<T, 2>(line) : interpolate_taps<T, 0>(line);
}

template <class T>
void normalize(const Normalization<T>& given) {
  const Normalization<T> job = given;
  const Block<T>& result = job.result;
  const bool is_leaky = job.slope != 1;
  for (int64_t row = 0; row < result.rows; ++row) {
    for_lanes<T>(result.columns, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      Vec<T> x = lanes.read(job.pixels + row * result.columns);
      if (job.centres) x -= lanes.read(job.centres);
      if (job.factors) x *= lanes.read(job.factors);
      if (job.offsets) x += lanes.read(job.offsets);
      x = is_leaky ? (x < 0 ? x * job.slope : x)
                   : at_most(at_least(x, splat(job.low)), splat(job.high));
      lanes.write(result.data + row * result.stride, x);
    });
  }
}

template <int Filters>
void dot_windows_with(const WindowDots& dots) {
  constexpr int kPixels = 8 * Filters <= kVectorRegisters ? 4 : 2;
  const Block<float> result = dots.result;
  for (int64_t first = 0; first < result.rows; first += kPixels) {
    const auto pixel = [&](int i) { return first + i < result.rows ? first + i : first; };
    Floats sums[kPixels][Filters] = {};
    const float* filters = dots.filters;
    for (const Run* run = dots.runs; run != dots.runs + dots.run_count; filters += run++->length) {
      const float* windows[kPixels];
      MG_UNROLL
      for (int i = 0; i < kPixels; ++i) windows[i] = dots.windows[pixel(i)] + run->offset;
      for_lanes<float>(run->length, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
        Floats x[kPixels];
        MG_UNROLL
        for (int i = 0; i < kPixels; ++i) x[i] = held(lanes.read(windows[i]));
        MG_UNROLL
        for (int f = 0; f < Filters; ++f) {
          const Floats weights = lanes.read(filters + f * dots.depth);
          MG_UNROLL
          for (int i = 0; i < kPixels; ++i) sums[i][f] = multiply_add(x[i], weights, sums[i][f]);
        }
      });
    }
    MG_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      MG_UNROLL
      for (int f = 0; f < Filters; ++f)
        result.data[pixel(i) * result.stride + f] = sum_lanes(sums[i][f]);
    }
  }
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
MG_INLINE void write_terms(Lanes<float> lanes, const Four& values, int column, float* terms,
                           int64_t stride) {
  MG_UNROLL
  for (int row = 0; row < 4; ++row)
    lanes.write(terms + (row * 4 + column) * stride, values.at[row]);
}

void winograd_weights(const float* weights, int64_t count, float* terms, int64_t stride) {
  for (Lanes<float> lanes{0, kLanes}; lanes.start < count; lanes.start += kLanes) {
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
  for_lanes<float>(channels, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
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

// For the pixels on this side, upper or lower, of each tile. Neighbours make one block.
void finish_side(const WinogradOutput& output, int side) {
  int64_t first = 0, count = 0;
  const auto flush = [&] {
    finish_late<float>({output.result + first, count, output.channels, output.pixel_stride},
                       output.finish, first);
  };
  for (int64_t i = 0; i < 2 * output.tiles; ++i) {
    const int64_t offset = output.offsets[i / 2][2 * side + i % 2];
    if (offset < 0) continue;
    if (offset != first + count * output.pixel_stride) flush(), first = offset, count = 0;
    ++count;
  }
  flush();
}

bool winograd_output(const WinogradOutput& task) {
  const WinogradOutput output = task;
  const int64_t stride = output.stride;
  Floats probe{};  // x * 0 is NaN unless x is finite
  for (int64_t tile = 0; tile < output.tiles; ++tile) {
    for_lanes<float>(output.channels, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
      Two rows[4];
      const float* row = output.terms + tile * output.tile_stride;
      MG_UNROLL
      for (int i = 0; i < 4; ++i, row += 4 * stride) {
        rows[i] = output_pixels(lanes.read(row), lanes.read(row + stride),
                                lanes.read(row + 2 * stride), lanes.read(row + 3 * stride));
      }
      MG_UNROLL
      for (int j = 0; j < 2; ++j) {
        const Two column =
            output_pixels(rows[0].at[j], rows[1].at[j], rows[2].at[j], rows[3].at[j]);
        probe = fma(column.at[0] + column.at[1], Floats{}, probe);
        MG_UNROLL
        for (int i = 0; i < 2; ++i) {
          const int64_t offset = output.offsets[tile][2 * i + j];
          if (offset < 0) continue;
          lanes.write(output.result + offset,
                      finish_early(column.at[i], output.finish, lanes, offset));
        }
      }
    });
  }
  for (int side = 0; side < 2 && output.finish.has_late_steps(); ++side) finish_side(task, side);
  return !any(probe != probe);
}

}  // namespace

template <class T>
const ImageRoutines<T>& image_table() {
  static constexpr ImageRoutines<T> table{max_pool,  max_pool_grad, avg_pool,
                                          depthwise, interpolate,   normalize};
  return table;
}
template const ImageRoutines<float>& image_table();
template const ImageRoutines<double>& image_table();

void dot_windows(const WindowDots& dots) {
  constexpr void (*kByFilters[kMostDottedFilters])(const WindowDots&) = {
      dot_windows_with<1>, dot_windows_with<2>, dot_windows_with<3>, dot_windows_with<4>};
  kByFilters[dots.result.columns - 1](dots);
}

const WinogradRoutines& winograd_table() {
  static constexpr WinogradRoutines table{winograd_weights, winograd_input, winograd_output};
  return table;
}

}  // namespace mg::cpu::MG_ISA
