// The routines that only move or count a tile's elements.
#include "cpu/loops/routines.h"
#include "cpu/simd/transpose.h"

namespace mg::cpu::MG_ISA {
namespace {

// Stores several values side by side, as a stack on the last axis does, with shuffles.
template <class T, int N>
void interleave_row(std::byte* to, int64_t step, const T* const (&from)[N], int64_t columns) {
  constexpr int kPadded = N > 4 ? 8 : N;
  int64_t column = 0;
  for (; column + kLanesOf<T> <= columns; column += kLanesOf<T>, to += kLanesOf<T> * step) {
    Vec<T> block[kPadded] = {};
    MG_UNROLL
    for (int i = 0; i < N; ++i) block[i] = load<Vec<T>>(from[i] + column);
    if constexpr (kPadded == kLanesOf<T>) {
      transpose(block);
    } else {
      interleave(block);
    }
    if (N == kPadded && step == N * int{sizeof(T)}) {
      MG_UNROLL
      for (int i = 0; i < N; ++i) store(to + i * kVectorBytes, block[i]);
    } else {
      const T* words = reinterpret_cast<const T*>(block);
      MG_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i)
        __builtin_memcpy(to + i * step, words + i * kPadded, N * int{sizeof(T)});
    }
  }
  for (; column < columns; ++column, to += step) {
    for (int i = 0; i < N; ++i) store(to + sizeof(T) * i, load<UnsignedAs<T>>(from[i] + column));
  }
}

template <class T, int N>
void interleave_rows(const Tile& tile) {
  if constexpr (N > 2) {
    if (tile.view_count - 1 < N) return interleave_rows<T, N - 1>(tile);
  }
  const Plane to = tile.plane(0);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* from[N];
    for (int i = 0; i < N; ++i) from[i] = reinterpret_cast<const T*>(tile.plane(i + 1).at(row));
    interleave_row(to.at(row), to.column_step, from, tile.columns);
  }
}

}  // namespace

void copy_tile(const Tile& tile) {
  copy_plane(tile.plane(0), tile.plane(1), tile.rows, tile.columns, tile.itemsize);
}

void count_tile(const Tile& tile) {
  const View& counter = tile.views[1];
  const int32_t step = counter.column_step;
  for (int64_t row = 0; row < tile.rows; ++row) {
    uint32_t* to = reinterpret_cast<uint32_t*>(tile.plane(0).at(row));
    const uint32_t first = tile.address(1) + row * counter.row_step;
    UInt32s next = first + bits_as<UInt32s>(lane_numbers()) * step;
    int64_t i = 0;
    for (; i + kLanes <= tile.columns; i += kLanes, next += uint32_t(step) * kLanes)
      store(to + i, next);
    for (; i < tile.columns; ++i) to[i] = first + i * step;
  }
}

void interleave_tile(const Tile& tile) {
  (tile.itemsize == 8 ? interleave_rows<double, kMaxInterleaved>
                      : interleave_rows<float, kMaxInterleaved>)(tile);
}

}  // namespace mg::cpu::MG_ISA
