// The vectorised inner loops of the Fourier transform.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// Complex numbers with their parts in two arrays.
template <class T>
struct SplitComplex {
  T *real, *imag;
};

// The largest radix that an FftPass may have.
constexpr int kMaxRadix = 31;

// One pass of Stockham's algorithm over `stride` interleaved transforms of length radix * count:
//   to[(radix * p + k) * stride + q] = twiddle(p, k) * sum over j of
//       from[(p + count * j) * stride + q] * exp(-2 pi i j k / radix)
template <class T>
struct FftPass {
  int radix;
  int64_t count, stride;
  const T* twiddles;  // for each p, and each k from 1: the real and the imaginary part
  const T* roots;     // for each k: cos and sin of 2 pi k / radix
};

// T is float or double.
MG_DECLARE_PER_ISA(template <class T>
                   void fft_pass(const FftPass<T>& pass, SplitComplex<T> from, SplitComplex<T> to))
// values[i] *= factors[i]
MG_DECLARE_PER_ISA(template <class T> void multiply_complex(SplitComplex<T> values,
                                                            SplitComplex<T> factors, int64_t count))

}  // namespace mg::cpu
