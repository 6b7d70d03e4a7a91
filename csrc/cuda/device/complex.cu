// Complex arithmetic for Fourier transforms.
inline c64 operator+(c64 a, c64 b) { return {a.re + b.re, a.im + b.im}; }
inline c64 operator*(c64 a, c64 b) {
  return {fmaf(a.re, b.re, -a.im * b.im), fmaf(a.re, b.im, a.im * b.re)};
}

// exp(sign * 2 pi i * part / whole), for part < whole.
inline c64 turn(int sign, u32 part, u32 whole) {
  c64 root;
  const int nearest = part > whole / 2 ? part - whole : part;
  sincospif(float(2 * sign) * float(nearest) / float(whole), &root.im, &root.re);
  return root;
}
