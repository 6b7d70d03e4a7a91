// Shuffles that turn rows into columns.
#pragma once

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {

template <int kWidth>
struct Pairs {
  static constexpr int zipped_low(int i) { return i / 2 + i % 2 * kWidth; }
  static constexpr int zipped_high(int i) { return zipped_low(i) + kWidth / 2; }
};
constexpr int even_lane(int i) { return 2 * i; }
constexpr int odd_lane(int i) { return 2 * i + 1; }

// The width is no multiple of 3, so in three vectors of triples, the elements of one component lie
// in different lanes: they can be blended into one vector, and then put in order.
template <class V, int kComponent>
struct Triples {
  static constexpr int kWidth = kLanesOf<ElementOf<V>>;

  static constexpr int lane_of(int i) { return (3 * i + kComponent) % kWidth; }
  static constexpr int element_in(int lane) {
    int i = 0;
    while (lane_of(i) != lane) ++i;
    return i;
  }
  template <int kVector>
  static constexpr int blend(int lane) {
    return (kVector * kWidth + lane) % 3 == kComponent ? lane + kWidth : lane;
  }

  MG_INLINE static V gather(const V (&v)[3]) {
    const V all = shuffle<blend<2>>(shuffle<blend<1>>(v[0], v[1]), v[2]);
    return shuffle<lane_of>(all, all);
  }
  MG_INLINE static void scatter(V component, V (&v)[3]) {
    const V all = shuffle<element_in>(component, component);
    v[0] = shuffle<blend<0>>(v[0], all);
    v[1] = shuffle<blend<1>>(v[1], all);
    v[2] = shuffle<blend<2>>(v[2], all);
  }
};

// Afterwards the vectors, read in order, hold lane 0 of each, then lane 1... N is a power of two.
template <class V, int N>
MG_INLINE void interleave(V (&rows)[N]) {
  MG_UNROLL
  for (int round = 0; round < __builtin_ctz(N); ++round) {
    V next[N];
    MG_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      next[2 * i] = shuffle<Pairs<kLanesOf<ElementOf<V>>>::zipped_low>(rows[i], rows[i + N / 2]);
      next[2 * i + 1] =
          shuffle<Pairs<kLanesOf<ElementOf<V>>>::zipped_high>(rows[i], rows[i + N / 2]);
    }
    MG_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
}

// Undoes interleave.
template <class V, int N>
MG_INLINE void deinterleave(V (&rows)[N]) {
  MG_UNROLL
  for (int round = 0; round < __builtin_ctz(N); ++round) {
    V next[N];
    MG_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      next[i] = shuffle<even_lane>(rows[2 * i], rows[2 * i + 1]);
      next[i + N / 2] = shuffle<odd_lane>(rows[2 * i], rows[2 * i + 1]);
    }
    MG_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
}

template <class V>
MG_INLINE void interleave(V (&rows)[3]) {
  const V x = rows[0], y = rows[1], z = rows[2];
  Triples<V, 0>::scatter(x, rows);
  Triples<V, 1>::scatter(y, rows);
  Triples<V, 2>::scatter(z, rows);
}
template <class V>
MG_INLINE void deinterleave(V (&rows)[3]) {
  const V x = Triples<V, 0>::gather(rows), y = Triples<V, 1>::gather(rows);
  rows[2] = Triples<V, 2>::gather(rows);
  rows[0] = x;
  rows[1] = y;
}

MG_INLINE void transpose(Doubles (&rows)[kLanesOf<double>]) { interleave(rows); }

MG_INLINE void transpose(Floats (&rows)[kLanes]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Shuffles that stay inside 128-bit halves are the cheap ones.
  Floats pairs[8], quads[8];
  MG_UNROLL
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  MG_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int from = i / 2 * 4 + i % 2;
    quads[2 * i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
    quads[2 * i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
  }
  MG_UNROLL
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
#else
  interleave(rows);
#endif
}

}  // namespace mg::cpu::MG_ISA
