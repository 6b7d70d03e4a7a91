// A plain matrix of elements E, for device/products_vector.cu. Its rows lie kLeading apart, or its
// columns if kIsDownFirst.
#define MATRIX_PARAMETERS const E* elements
#define MATRIX_ARGUMENTS elements
using Sum = Wide<T>;

template <class Sum, class A, class B>
inline Sum with_term(Sum sum, A a, B b) {
  if constexpr (kIsFloat<Sum>) {
    return fma(Sum(widen(a)), Sum(widen(b)), sum);
  } else {
    return plus(sum, Sum(widen(a)) * Sum(widen(b)));
  }
}

struct Matrix {
  static constexpr u32 kInVector = 16 / sizeof(E), kVectors = kIsDownFirst ? kOwn : 1;
  static constexpr u32 kSteps = kIsDownFirst ? kInVector : 1, kItems = kDepth / kSteps;
  static constexpr u32 kItemStride = kIsDownFirst ? kInVector : kLeading;
  struct Item {
    Word<16> vectors[kVectors];
  };

  const E* starts[kVectors];

  Matrix(u32 column, const E* elements) {
    EACH(i, kVectors) {
      starts[i] = elements + (kIsDownFirst ? at_most(column + i, kAllColumns - 1) * kLeading
                                           : at_most(column, kAllColumns - kOwn));
    }
  }

  Item read(u32 item) const {
    Item read;
    EACH(i, kVectors) read.vectors[i] = read_once(starts[i] + item * kItemStride);
    return read;
  }

  static void add_terms(Sum (&sums)[kRows][kOwn], const Item& read, const X* const* rows,
                        u32 item) {
    E weights[kOwn][kSteps];
    memcpy(weights, &read, sizeof read);
    EACH(r, kRows) {
      X values[kSteps];
      load<kSteps, sizeof values>(values, rows[r] + item * kSteps);
      EACH(c, kOwn) EACH(s, kSteps) sums[r][c] = with_term(sums[r][c], values[s], weights[c][s]);
    }
  }
};
