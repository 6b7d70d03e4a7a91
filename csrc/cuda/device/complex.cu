// Arithmetic on complex numbers whose parts are of the type Real.
using Complex = ComplexOf<Real>;

inline Complex operator-(Complex a) { return {-a.re, -a.im}; }
inline Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
inline Complex operator*(Complex a, Complex b) {
  return {fma(a.re, b.re, -a.im * b.im), fma(a.re, b.im, a.im * b.re)};
}

// exp(sign * 2 pi i * part / whole), for part < whole.
inline Complex turn(int sign, u32 part, u32 whole) {
  Complex root;
  const int nearest = part > whole / 2 ? part - whole : part;
  sincospi(Real(2 * sign) * Real(nearest) / Real(whole), &root.im, &root.re);
  return root;
}
