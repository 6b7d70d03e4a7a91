// Steps that keep an unrolled loop's values in their registers. For *.simd.cpp files.
#pragma once

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {

template <class V>
MG_INLINE V multiply_add(V a, V b, V sum) {
#if defined(__FMA__) && !defined(__clang__)
  // Left alone, GCC moves the sums of an unrolled tile between registers until some spill.
  if constexpr (std::is_same_v<V, Floats>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
  return sum;
#else
  return fma(a, b, sum);
#endif
}

// Left alone, GCC reads a vector from memory again at each use.
MG_INLINE Floats held(Floats x) {
#if defined(__FMA__) && !defined(__clang__)
  asm("" : "+v"(x));
#endif
  return x;
}

// Left alone, compilers work out every row's address first, and then spill them all.
template <class T>
MG_INLINE void step_on(T*& pointer, int64_t stride) {
  pointer += stride;
  asm volatile("" : "+r"(pointer));
}

}  // namespace mg::cpu::MG_ISA
