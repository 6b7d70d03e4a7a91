#include "cpu/kernels/fft.h"

#include "cpu/simd/vec.h"

namespace mg::cpu::MG_ISA {
namespace {

// V is T or a vector of them.
template <class T, class V>
struct Complex {
  V re, im;

  MG_INLINE static Complex at(SplitComplex<T> data, int64_t i) {
    return {load<V>(data.real + i), load<V>(data.imag + i)};
  }
  MG_INLINE void put(SplitComplex<T> data, int64_t i) const {
    store(data.real + i, re);
    store(data.imag + i, im);
  }
  MG_INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  MG_INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  MG_INLINE Complex operator*(T scale) const { return {re * scale, im * scale}; }
  MG_INLINE Complex times(auto c, auto s) const { return {re * c - im * s, re * s + im * c}; }
  MG_INLINE Complex times_minus_i() const { return {im, -re}; }
};

// Pairs the terms j and radix - j, whose roots are conjugates.
template <class T, class V>
MG_INLINE void odd_butterfly(Complex<T, V>* z, int radix, const T* roots) {
  Complex<T, V> sums[kMaxRadix / 2 + 1], differences[kMaxRadix / 2 + 1];
  const Complex<T, V> first = z[0];
  for (int j = 1; j <= radix / 2; ++j) {
    sums[j] = z[j] + z[radix - j];
    differences[j] = (z[j] - z[radix - j]).times_minus_i();
    z[0] = z[0] + sums[j];
  }
  for (int k = 1; k <= radix / 2; ++k) {
    Complex<T, V> even = first + sums[1] * roots[2 * k], odd = differences[1] * roots[2 * k + 1];
    for (int j = 2, root = k; j <= radix / 2; ++j) {
      root += root + k < radix ? k : k - radix;
      even = even + sums[j] * roots[2 * root];
      odd = odd + differences[j] * roots[2 * root + 1];
    }
    z[k] = even + odd;
    z[radix - k] = even - odd;
  }
}

// kRadix is 0 for a radix known only at run time.
template <class T, class V, int kRadix>
MG_INLINE void butterfly(const FftPass<T>& pass, SplitComplex<T> from, SplitComplex<T> to,
                         int64_t p, int64_t q) {
  const int radix = kRadix ? kRadix : pass.radix;
  Complex<T, V> z[kRadix ? kRadix : kMaxRadix];
  z[0] = Complex<T, V>::at(from, p * pass.stride + q);
#pragma GCC unroll 4
  for (int j = 1; j < radix; ++j)
    z[j] = Complex<T, V>::at(from, (p + pass.count * j) * pass.stride + q);
  if constexpr (kRadix == 2) {
    const Complex<T, V> sum = z[0] + z[1];
    z[1] = z[0] - z[1];
    z[0] = sum;
  } else if constexpr (kRadix == 4) {
    const Complex<T, V> a = z[0] + z[2], b = z[0] - z[2], c = z[1] + z[3],
                        d = (z[1] - z[3]).times_minus_i();
    z[0] = a + c, z[1] = b + d, z[2] = a - c, z[3] = b - d;
  } else {
    odd_butterfly(z, radix, pass.roots);
  }
  const T* twiddles = pass.twiddles + 2 * (radix - 1) * p;
  z[0].put(to, radix * p * pass.stride + q);
#pragma GCC unroll 4
  for (int k = 1; k < radix; ++k) {
    if (p > 0) z[k] = z[k].times(twiddles[2 * k - 2], twiddles[2 * k - 1]);
    z[k].put(to, (radix * p + k) * pass.stride + q);
  }
}

template <class T, int kRadix>
void run_pass(const FftPass<T> pass, SplitComplex<T> from, SplitComplex<T> to) {
  for (int64_t p = 0; p < pass.count; ++p) {
    int64_t q = 0;
    for (; q + kLanesOf<T> <= pass.stride; q += kLanesOf<T>)
      butterfly<T, Vec<T>, kRadix>(pass, from, to, p, q);
    for (; q < pass.stride; ++q) butterfly<T, T, kRadix>(pass, from, to, p, q);
  }
}

template <class T, class V>
MG_INLINE void multiply_at(SplitComplex<T> values, SplitComplex<T> factors, int64_t i) {
  const auto factor = Complex<T, V>::at(factors, i);
  Complex<T, V>::at(values, i).times(factor.re, factor.im).put(values, i);
}

}  // namespace

template <class T>
void fft_pass(const FftPass<T>& pass, SplitComplex<T> from, SplitComplex<T> to) {
  switch (pass.radix) {
    case 2: return run_pass<T, 2>(pass, from, to);
    case 3: return run_pass<T, 3>(pass, from, to);
    case 4: return run_pass<T, 4>(pass, from, to);
    default: return run_pass<T, 0>(pass, from, to);
  }
}

template <class T>
void multiply_complex(SplitComplex<T> values, SplitComplex<T> factors, int64_t count) {
  int64_t i = 0;
  for (; i + kLanesOf<T> <= count; i += kLanesOf<T>) multiply_at<T, Vec<T>>(values, factors, i);
  for (; i < count; ++i) multiply_at<T, T>(values, factors, i);
}

template void fft_pass(const FftPass<float>&, SplitComplex<float>, SplitComplex<float>);
template void multiply_complex(SplitComplex<float>, SplitComplex<float>, int64_t);
template void fft_pass(const FftPass<double>&, SplitComplex<double>, SplitComplex<double>);
template void multiply_complex(SplitComplex<double>, SplitComplex<double>, int64_t);

}  // namespace mg::cpu::MG_ISA
