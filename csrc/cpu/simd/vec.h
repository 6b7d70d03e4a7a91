// Vectors as wide as the instruction set that this file is being compiled for (see cpu/isa.h).
// They are the compilers' vector extensions: operators work, and `mask ? a : b` selects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define MG_INLINE inline __attribute__((always_inline))
#define MG_INLINE_LAMBDA __attribute__((always_inline))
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
template <class T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);
constexpr int kLanes = kLanesOf<float>;

#if defined(__FMA__) || defined(__aarch64__)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanesOf<T>>
using Vec = typename VectorOf<T, N>::type;
using Floats = Vec<float>;
using Int32s = Vec<int32_t>;  // also what comparing Floats gives: all ones or zero
using UInt32s = Vec<uint32_t>;
using Doubles = Vec<double>;
using UInt64s = Vec<uint64_t>;

template <class V>
using ElementOf = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
concept RealVector = std::is_same_v<V, Floats> || std::is_same_v<V, Doubles>;

// The integers that are as wide as T.
template <class T>
using SignedAs = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
using UnsignedAs = std::make_unsigned_t<SignedAs<T>>;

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

template <class T = float>
MG_INLINE Vec<SignedAs<T>> lane_numbers() {
  static constexpr SignedAs<T> numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Vec<SignedAs<T>>>(numbers);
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

// The same for other elements of 4 or 8 bytes.
template <class T>
MG_INLINE Vec<T> load_first(const T* from, int count) {
  return bits_as<Vec<T>>(
      load_first(reinterpret_cast<const float*>(from), count * int{sizeof(T) / 4}));
}
template <class T>
MG_INLINE void store_first(T* to, Vec<T> v, int count) {
  store_first(reinterpret_cast<float*>(to), bits_as<Floats>(v), count * int{sizeof(T) / 4});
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
MG_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__)
  return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f64(c, a, b);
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
MG_INLINE Doubles at_least(Doubles x, Doubles bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_pd(0xff, bound, x);
#elif defined(__AVX2__)
  return _mm256_max_pd(bound, x);
#elif defined(__SSE2__)
  return _mm_max_pd(bound, x);
#elif defined(__aarch64__)
  return vmaxq_f64(bound, x);
#else
  return bound > x ? bound : x;
#endif
}
MG_INLINE Doubles at_most(Doubles x, Doubles bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_pd(0xff, bound, x);
#elif defined(__AVX2__)
  return _mm256_min_pd(bound, x);
#elif defined(__SSE2__)
  return _mm_min_pd(bound, x);
#elif defined(__aarch64__)
  return vminq_f64(bound, x);
#else
  return bound < x ? bound : x;
#endif
}

// NaN propagates from either side.
template <RealVector V>
MG_INLINE V maximum(V a, V b) {
  return b != b ? b : at_least(a, b);
}
template <RealVector V>
MG_INLINE V minimum(V a, V b) {
  return b != b ? b : at_most(a, b);
}

// Takes what a comparison of vectors gives.
template <class Mask>
MG_INLINE bool any(Mask lanes) {
  const Int32s mask = bits_as<Int32s>(lanes);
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

// Lane i of the result is lane kSource(i) of a followed by b.
template <auto kSource, class V, int... kLane>
MG_INLINE V shuffle(V a, V b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(a, b, kSource(kLane)...);
}
template <auto kSource, class V>
MG_INLINE V shuffle(V a, V b) {
  return shuffle<kSource>(a, b, std::make_integer_sequence<int, kLanesOf<ElementOf<V>>>{});
}

template <int kDistance>
constexpr int partner_lane(int i) {
  return i ^ kDistance;
}

// Combines the lanes in a tree. `combine` takes two vectors.
template <class V, class Combine, int kDistance = kLanesOf<ElementOf<V>> / 2>
MG_INLINE ElementOf<V> fold_lanes(V v, Combine combine) {
  if constexpr (kDistance == 0) {
    return v[0];
  } else {
    return fold_lanes<V, Combine, kDistance / 2>(combine(v, shuffle<partner_lane<kDistance>>(v, v)),
                                                 combine);
  }
}
template <class V>
MG_INLINE ElementOf<V> sum_lanes(V v) {
  return fold_lanes(v, [](V a, V b) { return a + b; });
}

}  // namespace mg::cpu::MG_ISA
