// Adds the bias and the residual to kCount sums of a product, applies ReLU and stores them from
// element `first` on.
template <int kCount>
inline void finish(T* y, u32 first, const Wide<T>* sums, const T* bias, const T* residual) {
  constexpr u32 kBytes = kCount * sizeof(T);
  T values[kCount], biases[kCount], residuals[kCount];
  if (kHasBias) load<kCount, kBytes>(biases, bias);
  if (kHasResidual) load<kCount, kBytes>(residuals, residual + first);
  EACH(c, kCount) {
    Wide<T> value = sums[c];
    if (kHasBias) value += widen(biases[c]);
    if (kHasResidual) value += widen(residuals[c]);
    values[c] = T(kHasRelu && value < 0 ? 0 : value);
  }
  store<kCount, kBytes>(y + first, values);
}

// The same in place, where the library could not do it.
KERNEL epilogue(T* y, const T* __restrict__ bias, const T* __restrict__ residual) {
  const u32 first = thread_index() * kWidth;
  if (first >= kSize) return;
  T stored[kWidth];
  Wide<T> sums[kWidth];
  load<kWidth, kWidth * sizeof(T)>(stored, y + first);
  EACH(c, kWidth) sums[c] = widen(stored[c]);
  finish<kWidth>(y, first, sums, bias + first % kColumns, residual);
}
