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
