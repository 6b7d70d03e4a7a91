#include "cpu/dense/gradient_routines.h"

#include "cpu/simd/lanes.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kMostVectors = kVectorRegisters / 8, kMostSumVectors = 6 * kMostVectors;

template <class T, int Rows, int Vectors>
__attribute__((noinline)) void add_tile(const OuterProducts<T>& products, int64_t first_row,
                                        const T* upcoming, int64_t upcoming_stride) {
  const int64_t offset = products.offset + first_row, stride = products.sums.stride;
  const T* right = products.right;
  T* to = products.sums.data + first_row * stride;
  MG_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    __builtin_prefetch(to + i / Vectors * stride + i % Vectors * kLanesOf<T>, 1);
  Vec<T> sums[Rows][Vectors] = {};
  _Pragma("GCC unroll 1") for (int64_t k = 0; k < products.depth; ++k) {
    const T* left = products.lefts[k] + offset;
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += upcoming_stride;
    Vec<T> factors[Vectors];
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) factors[v] = load<Vec<T>>(right + v * kLanesOf<T>);
    right += products.right_stride;
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec<T> factor = splat(left[row]);
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[row][v] = fma(factor, factors[v], sums[row][v]);
    }
  }
  const bool accumulates = products.accumulates;
  MG_UNROLL
  for (int row = 0; row < Rows; ++row, to += stride) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      T* place = to + v * kLanesOf<T>;
      store(place, accumulates ? sums[row][v] + load<Vec<T>>(place) : sums[row][v]);
    }
  }
}

template <class T, int Vectors = kMostVectors>
void add_outer_products(const OuterProducts<T>& products) {
  if constexpr (Vectors > 1) {
    if (products.sums.columns < Vectors * kLanesOf<T>) {
      return add_outer_products<T, Vectors - 1>(products);
    }
  }
  constexpr int kTall = Vectors == 1 ? 12 : kMostSumVectors / Vectors;
  constexpr int64_t kLine = 64 / sizeof(T);
  Upcoming<T> now = products.upcoming[0], then = products.upcoming[1];
  for (int64_t row = 0, left; (left = products.sums.rows - row) > 0;) {
    if (now.length <= 0) now = then, then = {};
    if (now.length <= 0) now = {products.right};
    if (left >= kTall && left != kTall + 2) {
      add_tile<T, kTall, Vectors>(products, row, now.first, now.stride);
      row += kTall;
    } else if (Vectors == 1 && left == 8) {
      add_tile<T, 8, 1>(products, row, now.first, now.stride);
      row += 8;
    } else {
      add_tile<T, kOuterRowStep, Vectors>(products, row, now.first, now.stride);
      row += kOuterRowStep;
    }
    now.first += kLine;
    now.length -= kLine;
  }
}

template <class T>
void gather(const T* const* lefts, int64_t offset, const Block<T>& block) {
  const Block<T> to = block;
  for (int64_t row = 0; row < to.rows; ++row) {
    const T* from = lefts[row] + offset;
    for_lanes<T>(to.columns, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      store(to.data + row * to.stride + lanes.start, lanes.read(from));
      asm("");  // a call of memcpy would cost more than these few vectors
    });
  }
}

// Where the window has fewer taps left, the last is done again.
template <class T, int Taps>
MG_INLINE void add_taps(const TapProducts<T>& p, int64_t first_tap, Lanes<T> lanes) {
  const int64_t count = p.tap_count - first_tap;
  int64_t offsets[Taps];
  MG_UNROLL
  for (int i = 0; i < Taps; ++i) offsets[i] = p.taps[first_tap + (i < count ? i : count - 1)];
  Vec<T> sums[Taps] = {};
  for (int64_t row = 0; row < p.rows; ++row) {
    const T *window = p.image + row * p.row_stride,
            *gradient = p.gradient + row * p.gradient_row_stride;
    _Pragma("GCC unroll 1") for (int64_t column = 0; column < p.columns; ++column) {
      const Vec<T> factor = lanes.read(gradient);
      MG_UNROLL
      for (int i = 0; i < Taps; ++i)
        sums[i] = fma(factor, lanes.read(window + offsets[i]), sums[i]);
      window += p.pixel_stride;
      gradient += p.channels;
    }
  }
  MG_UNROLL
  for (int i = 0; i < Taps; ++i) {
    T* to = p.sums + (first_tap + i) * p.channels;
    if (i < count) lanes.write(to, lanes.read(to) + sums[i]);
  }
}

template <class T>
void add_tap_products(const TapProducts<T>& products) {
  const TapProducts<T> p = products;
  for_lanes<T>(p.channels, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
    int64_t tap = 0;
    for (; tap + 4 < p.tap_count; tap += 9) add_taps<T, 9>(p, tap, lanes);
    if (tap < p.tap_count) add_taps<T, 4>(p, tap, lanes);
  });
}

// These are the transposes of the transforms that give F(2, 3) its outputs, and its weights' terms.
void transform_gradient(const float* const* pixels, int64_t channels, float* terms,
                        int64_t stride) {
  for_lanes<float>(channels, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
    const auto write_row = [&](int row, Floats a, Floats b) MG_INLINE_LAMBDA {
      float* to = terms + lanes.start + 4 * row * stride;
      store(to, a);
      store(to + stride, a + b);
      store(to + 2 * stride, a - b);
      store(to + 3 * stride, -b);
    };
    const Floats a = lanes.read(pixels[0]), b = lanes.read(pixels[1]);
    const Floats c = lanes.read(pixels[2]), d = lanes.read(pixels[3]);
    write_row(0, a, b);
    write_row(1, a + c, b + d);
    write_row(2, a - c, b - d);
    write_row(3, -c, -d);
  });
}

struct Three {
  Floats at[3];
};

MG_INLINE Three taps_of(Floats a, Floats b, Floats c, Floats d) {
  const Floats middle = (b + c) * 0.5f;
  return {{a + middle, (b - c) * 0.5f, middle + d}};
}

bool transform_sums(const float* terms, int64_t stride, int64_t channels, float* taps,
                    int64_t tap_stride) {
  Floats probe{};  // x * 0 is NaN unless x is finite
  for_lanes<float>(channels, [&](Lanes<float> lanes) MG_INLINE_LAMBDA {
    Three rows[4];
    MG_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* row = terms + 4 * i * stride;
      rows[i] = taps_of(lanes.read(row), lanes.read(row + stride), lanes.read(row + 2 * stride),
                        lanes.read(row + 3 * stride));
    }
    MG_UNROLL
    for (int j = 0; j < 3; ++j) {
      const Three column = taps_of(rows[0].at[j], rows[1].at[j], rows[2].at[j], rows[3].at[j]);
      probe = fma(column.at[0] + column.at[1] + column.at[2], Floats{}, probe);
      MG_UNROLL
      for (int i = 0; i < 3; ++i) lanes.write(taps + (3 * i + j) * tap_stride, column.at[i]);
    }
  });
  return !any(probe != probe);
}

}  // namespace

template <class T>
const GradientRoutines<T>& gradient_table() {
  static constexpr GradientRoutines<T> table{kLanesOf<T>, kMostVectors * kLanesOf<T>,
                                             add_outer_products<T>, gather, add_tap_products};
  return table;
}
template const GradientRoutines<float>& gradient_table();
template const GradientRoutines<double>& gradient_table();

const WinogradGradientRoutines& winograd_gradient_table() {
  static constexpr WinogradGradientRoutines table{transform_gradient, transform_sums};
  return table;
}

}  // namespace mg::cpu::MG_ISA
