// Products of bytes, four to a lane, where the instruction set may have them.
#pragma once

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {

// `add` adds, in each lane, the products of four uint8 of `a` and four int8 of `b`, having taken
// kOffset from each of `a`.

#if defined(__AVX512F__)
#define MG_MAY_HAVE_DOT_PRODUCT
// VNNI, which not every processor with AVX-512 has, so the compiler is not told of it.
struct DotProduct {
  static constexpr int kOffset = 0;
  static bool is_present() { return __builtin_cpu_supports("avx512vnni"); }

  static MG_INLINE UInt32s add(UInt32s sum, UInt32s a, UInt32s b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};
#elif defined(__ARM_FEATURE_DOTPROD)
#define MG_MAY_HAVE_DOT_PRODUCT
struct DotProduct {
  static constexpr int kOffset = 128;
  static bool is_present() { return true; }

  static MG_INLINE UInt32s add(UInt32s sum, UInt32s a, UInt32s b) {
    return bits_as<UInt32s>(vdotq_s32(bits_as<int32x4_t>(sum), bits_as<int8x16_t>(a ^ 0x80808080),
                                      bits_as<int8x16_t>(b)));
  }
};
#endif

}  // namespace mg::cpu::MG_ISA
