// What the formulas in op_table.cpp are written with.

// The operands are x, y and z as they are stored, and the first two are a and b in the type T that
// they are computed in. The formula's value is converted to Result.
#define FORMULA(name, ...)                                   \
  template <class Result, class X, class Y = X, class Z = X> \
  inline Result op_##name(X x, Y y = {}, Z z = {}) {         \
    using T = Wide<X>;                                       \
    const T a = widen(x);                                    \
    const auto b = widen(y);                                 \
    return Result(__VA_ARGS__);                              \
  }

// A result that is rounded to 16 bits needs only the GPU's quick approximations, which are good to
// about 20. Activations would otherwise take longer than the products that they follow.
template <class Result>
constexpr bool kIsBrief = sizeof(Result) == 2;

// Results that would be subnormal in float32 are zero in float16.
template <class Result>
inline float quick_exp2(float x) {
  if constexpr (kIsSame<Result, f16>) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  } else {
    asm("ex2.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
  }
  return x;
}

template <class Result, class T>
inline T over_one_plus_exp(T numerator, T x) {
  if constexpr (kIsBrief<Result>) {
    float share = 1 + quick_exp2<Result>(x * 1.442695041f);
    if constexpr (kIsSame<Result, f16>) {
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(share));
    } else {
      asm("rcp.approx.f32 %0, %1;" : "=f"(share) : "f"(share));
    }
    return numerator * share;
  } else {
    return numerator / (1 + exp(x));
  }
}

// The share of the normal distribution below x. The polynomial is the logarithm of its tail, which
// it gives to 1e-5 as far as float16 reaches and to 7e-5 as far as bfloat16 does. It falls for
// ever.
template <class Result, class T>
inline T normal_share(T x) {
  if constexpr (kIsBrief<Result>) {
    constexpr float kTerms[] = {1.57292175e-7f,  -4.92467241e-6f, 8.97209019e-5f,
                                -1.06728982e-3f, 8.87330224e-3f,  -5.44708661e-2f,
                                -0.458145584f,   -1.15130355f,    -1};
    float logarithm = -2.20540108e-9f;
    EACH(i, 9) logarithm = fma(logarithm, fabs(x), kTerms[i]);
    const float tail = quick_exp2<Result>(logarithm);
    return x < 0 ? tail : 1 - tail;
  } else {
    return T(0.5) * erfc(T(-0.7071067811865476) * x);
  }
}

// The slope of x times that share. Both its terms have the density as a factor, and the polynomial
// is what is left of the tail, to 4e-7.
inline float slope_of_gelu(float x) {
  constexpr float kTerms[] = {0.0251689963f, -0.150219172f, 0.290918112f,
                              -0.199911237f, 0.197692633f,  0.0346918069f,
                              0.103280336f,  0.0985852107f, 0.0997932479f};
  const float size = smaller(fabs(x), 15.0f);  // where the density has become 0
  const float t = __fdividef(1, fma(size, 0.25f, 1.0f));
  float ratio = kTerms[0];
  EACH(i, 8) ratio = fma(ratio, t, kTerms[i + 1]);
  const float tail =
      fma(ratio, t, size * -0.3989422804f) * quick_exp2<float>(size * size * -0.7213475204f);
  return x < 0 ? tail : 1 - tail;
}
inline double slope_of_gelu(double x) {
  x = smaller(larger(x, -40.0), 40.0);
  return normal_share<double>(x) + x * exp(x * x * -0.5) * 0.3989422804014327;
}

template <class T>
inline T inverted(T a) {
  return ~a;
}
inline bool inverted(bool a) { return !a; }

template <class T>
inline T magnitude(T a) {
  if constexpr (kIsFloat<T>) {
    return fabs(a);
  } else {
    return a < 0 ? T(-wrapping(a)) : a;
  }
}

template <class T>
inline T truncated_remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    return b == 0 || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
  }
}

// Whether a division that truncates has rounded up.
template <class T>
inline bool rounds_up(T a, T b) {
  return truncated_remainder(a, b) != 0 && (a < 0) != (b < 0);
}

template <class T>
inline T floored_quotient(T a, T b) {
  if (b == 0) return 0;
  return kIsSigned<T> && b == T(-1) ? T(-wrapping(a)) : T(a / b - rounds_up(a, b));
}
