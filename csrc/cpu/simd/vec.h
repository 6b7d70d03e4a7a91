// Vectors as wide as the instruction set that this file is being compiled for (see cpu/isa.h).
// They are the compilers' vector extensions: operators work, and `mask ? a : b` selects.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define MG_INLINE inline __attribute__((always_inline))
#define MG_UNROLL _Pragma("GCC unroll 32")

namespace mg::cpu::MG_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif
constexpr int kLanes = kVectorBytes / 4;

#if defined(__FMA__) || defined(__aarch64__)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kVectorBytes / sizeof(T)>
using Vec = typename VectorOf<T, N>::type;
using Floats = Vec<float>;
using Int32s = Vec<int32_t>;  // also what comparing Floats gives: all ones or zero
using UInt32s = Vec<uint32_t>;

// Neither needs alignment.
template <class V = Floats>
MG_INLINE V load(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}
template <class V>
MG_INLINE void store(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

template <class To, class From>
MG_INLINE To bits_as(From v) {
  return __builtin_bit_cast(To, v);
}

// Subtracting zero changes no value, not even -0, so only the broadcast is left.
template <class T>
MG_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

MG_INLINE Int32s lane_numbers() {
  static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Int32s>(numbers);
}

// The first `count` floats (0 to kLanes); the other lanes are zero, and their memory is untouched.
MG_INLINE Floats load_first(const float* from, int count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, bits_as<__m256i>(lane_numbers() < count));
#else
  return Floats{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                count > 3 ? from[3] : 0};
#endif
}
MG_INLINE void store_first(float* to, Floats v, int count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count) - 1), v);
#else
  MG_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = v[i];
  }
#endif
}

// a * b + c, rounded once if kHasFma. The compiler fuses nothing by itself.
MG_INLINE Floats fma(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// One instruction on x86. A NaN in `x` stays; `bound` must not be one.
MG_INLINE Floats at_least(Floats x, Floats bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, bound, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(bound, x);
#elif defined(__SSE2__)
  return _mm_max_ps(bound, x);
#elif defined(__aarch64__)
  return vmaxq_f32(bound, x);
#else
  return bound > x ? bound : x;
#endif
}
MG_INLINE Floats at_most(Floats x, Floats bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xffff, bound, x);
#elif defined(__AVX2__)
  return _mm256_min_ps(bound, x);
#elif defined(__SSE2__)
  return _mm_min_ps(bound, x);
#elif defined(__aarch64__)
  return vminq_f32(bound, x);
#else
  return bound < x ? bound : x;
#endif
}

// NaN propagates from either side.
MG_INLINE Floats maximum(Floats a, Floats b) { return b != b ? b : at_least(a, b); }
MG_INLINE Floats minimum(Floats a, Floats b) { return b != b ? b : at_most(a, b); }

MG_INLINE bool any(Int32s mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(bits_as<__m512i>(mask)) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps(bits_as<__m256>(mask)) != 0;
#elif defined(__SSE2__)
  return _mm_movemask_ps(bits_as<__m128>(mask)) != 0;
#elif defined(__aarch64__)
  return vmaxvq_u32(bits_as<uint32x4_t>(mask)) != 0;
#else
  return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

// Combines the lanes in a tree. `combine` takes two vectors of the same width.
template <class Combine>
MG_INLINE float fold_lanes(Floats v, Combine combine) {
#if defined(__AVX512F__)
  v = combine(v,
              __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7));
  v = combine(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3));
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1));
  v = combine(v, __builtin_shufflevector(v, v, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0));
#elif defined(__AVX2__)
  v = combine(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  v = combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6));
#else
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1));
  v = combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2));
#endif
  return v[0];
}
MG_INLINE float sum_lanes(Floats v) {
  return fold_lanes(v, [](Floats a, Floats b) { return a + b; });
}

}  // namespace mg::cpu::MG_ISA
