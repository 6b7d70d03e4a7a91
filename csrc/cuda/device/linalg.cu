// The arithmetic of the kernels around factorisations. They compute in Number: double or c128.
template <class T>
inline Number number_of(T x) {
  return {x};
}
template <class Part>
inline c128 number_of(ComplexOf<Part> z) {
  return {z.re, z.im};
}

template <class T>
inline void put(T& to, double x) {
  to = to_convert(x);
}
template <class Part>
inline void put(ComplexOf<Part>& to, c128 z) {
  to = {Part(to_convert(z.re)), Part(to_convert(z.im))};
}

inline double real_part(double x) { return x; }
inline double real_part(c128 z) { return z.re; }
inline double conjugate(double x) { return x; }
inline c128 conjugate(c128 z) { return {z.re, -z.im}; }
inline double largest_part(double x) { return fabs(x); }
inline double largest_part(c128 z) { return larger(fabs(z.re), fabs(z.im)); }
inline double modulus(double x) { return fabs(x); }
inline double modulus(c128 z) { return hypot(z.re, z.im); }
inline double scaled(double x, int exponent) { return scalbn(x, exponent); }
inline c128 scaled(c128 z, int exponent) {
  return {scalbn(z.re, exponent), scalbn(z.im, exponent)};
}
inline double divided(double x, double by) { return x / by; }
inline c128 divided(c128 z, double by) { return {z.re / by, z.im / by}; }

inline double phase(double x) { return x != x ? x : copysign(1.0, x); }
inline c128 phase(c128 z) { return divided(z, modulus(z)); }

// Of the `count` matrices from `start` on.
KERNEL list_addresses(u64* list, u64 start, u64 stride, u64 count) {
  if (thread_index() < count) list[thread_index()] = start + thread_index() * stride;
}

// A search for a pivot passes over NaN, and may then find only zeros. Such a matrix is not
// singular: it gets a first pivot of NaN instead, which spreads to every result.
KERNEL spread_nan(Part* factors, int* info, const Part* given, u64 parts_per_matrix, u64 count) {
  const u32 matrix = thread_index() / u32(parts_per_matrix);
  if (matrix >= count || info[matrix] == 0 || given[thread_index()] == given[thread_index()])
    return;
  factors[matrix * parts_per_matrix] = given[thread_index()];
  info[matrix] = 0;
}
