// The determinants of kCount matrices of order kOrder, from their LU factors. A thread has each.
struct Determinant {
  // The two are kept apart, so that nothing overflows on the way.
  Number mantissa = {1};
  int exponent = 0;

  Determinant(const T* factors, const Pivot* pivots, const int* info) {
    const u32 first = thread_index() * kOrder;
#pragma unroll 8
    for (u32 i = 0; i < kOrder; ++i) {
      if (pivots[first + i] != i + 1) mantissa = -mantissa;
      mantissa = without_exponent(mantissa *
                                  without_exponent(number_of(factors[(first + i) * kOrder + i])));
    }
    if (info[thread_index()] != 0) mantissa = {};
  }

  Number without_exponent(Number x) {
    const double size = largest_part(x);
    const int own = size > 0 && is_finite(size) ? ilogb(size) : 0;
    exponent += own;
    return scaled(x, -own);
  }
};

KERNEL det(const T* factors, const Pivot* pivots, const int* info, T* __restrict__ out) {
  if (thread_index() >= kCount) return;
  const Determinant found(factors, pivots, info);
  put(out[thread_index()], scaled(found.mantissa, found.exponent));
}

KERNEL slogdet(const T* factors, const Pivot* pivots, const int* info, T* __restrict__ signs,
               Part* __restrict__ logarithms) {
  if (thread_index() >= kCount) return;
  const Determinant found(factors, pivots, info);
  const double size = modulus(found.mantissa);
  put(signs[thread_index()], size == 0 ? Number() : phase(found.mantissa));
  logarithms[thread_index()] = log(size) + found.exponent * 0.6931471805599453;
}
