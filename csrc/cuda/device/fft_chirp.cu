// The steps of Bluestein's algorithm, for lengths with a large prime factor. `sign` is that of the
// exponent.
inline Complex chirp(i64 sign, u64 k, u64 length) {
  return turn(sign, k * k % (2 * length), 2 * length);
}

// Pads the chirped rows, and adds one more: the filter to convolve them with.
KERNEL chirp_rows(Complex* __restrict__ to, const Complex* __restrict__ x, u64 rows, u64 length,
                  u64 padded, i64 sign) {
  const u32 row = thread_index() / u32(padded), k = thread_index() % u32(padded);
  if (row > rows) return;
  const u32 distance = at_most(k, padded - k);
  Complex value = {0, 0};
  if (row < rows && k < length) value = x[row * length + k] * chirp(sign, k, length);
  if (row == rows && distance < length) value = chirp(-sign, distance, length);
  to[thread_index()] = value;
}

KERNEL filter_rows(Complex* spectra, u64 rows, u64 padded) {
  const u32 i = thread_index();
  if (i < rows * padded) spectra[i] = spectra[i] * spectra[rows * padded + i % u32(padded)];
}

KERNEL unchirp_rows(Complex* __restrict__ out, const Complex* __restrict__ from, u64 rows,
                    u64 length, u64 padded, i64 sign) {
  const u32 row = thread_index() / u32(length), k = thread_index() % u32(length);
  if (row >= rows) return;
  const Complex value = from[row * padded + k] * chirp(sign, k, length);
  out[thread_index()] = {value.re / padded, value.im / padded};
}
