// Copies a batch of matrices into the form that a library takes, or out of the one that it leaves.
// The result has kCount matrices of kRows and kColumns, and VALUE names the member of Element that
// gives its elements. Part is the type of their real parts.

// `exponents` has each group's largest binary exponent plus this, or 0 if the group is all zeros.
constexpr int kExponentBias = 2048;

#define CONVERSION_PARAMETERS \
  To *__restrict__ to, const From *__restrict__ from, int *exponents, const void *notes

struct Element {
  const From* from;
  int* exponents;
  const void* notes;  // what a library has said of each matrix
  u32 matrix = at_most(thread_index() / (kRows * kColumns), kCount - 1);
  u32 row = thread_index() / kRowStep % kRows, column = thread_index() / kColumnStep % kColumns;
  bool exists = thread_index() < kCount * kRows * kColumns;

  Number at(u32 r, u32 c) const {
    return number_of(from[matrix * kFromSize + r * kFromRowStep + c * kFromColumnStep]);
  }
  bool is_flagged() const { return static_cast<const int*>(notes)[matrix] != 0; }
  u32 group() const { return kScalesColumns ? matrix * kColumns + column : matrix; }
  int exponent() const { return exponents[group()] ? exponents[group()] - kExponentBias : 0; }

  Number copy() const { return at(row, column); }
  Number adjoint() const { return conjugate(at(column, row)); }
  Number identity() const { return {double(row == column)}; }
  Number padded() const { return column < kFromColumns ? copy() : Number(); }
  Number hermitian() const {
    return row > column ? copy() : row < column ? adjoint() : Number{real_part(copy())};
  }
  Number unless_failed() const { return is_flagged() ? divided(Number(), 0) : copy(); }
  Number lower_unless_failed() const { return row < column ? Number() : unless_failed(); }
  Number rescaled() const { return scaled(copy(), exponent()); }
  Number upper_rescaled() const { return row > column ? copy() : rescaled(); }
  // A flagged matrix holds the adjoint of the right singular vectors.
  Number right_vectors() const { return is_flagged() ? adjoint() : copy(); }
  Number right_vectors_adjoint() const { return is_flagged() ? copy() : adjoint(); }
  // Of a real matrix, two columns hold the parts of a conjugate pair. The notes are the
  // eigenvalues.
  c128 paired_eigenvectors() const {
    const double side = static_cast<const ComplexOf<Part>*>(notes)[matrix * kColumns + column].im;
    if (side == 0) return {real_part(copy()), 0};
    const u32 first = side > 0 ? at_most(column, kColumns - 2) : column - (column > 0);
    return {real_part(at(row, first)), copysign(1.0, side) * real_part(at(row, first + 1))};
  }
};

KERNEL convert(CONVERSION_PARAMETERS) {
  const Element element{from, exponents, notes};
  if (element.exists) put(to[thread_index()], element.VALUE());
}

// Exponents up to kSlack either way count as 0.
KERNEL measure(CONVERSION_PARAMETERS) {
  const Element element{from, exponents, notes};
  const double size = largest_part(element.VALUE());
  int biased = 0;
  if (element.exists && size > 0 && is_finite(size)) {
    const int exponent = ilogb(size);
    biased = kExponentBias + exponent - larger(-int(kSlack), smaller(exponent, int(kSlack)));
  }
  if (__all_sync(~0u, element.group() == from_lane(element.group(), 0))) {
    biased = join_lanes<reduce_max<int>, 32, 1, 32>(biased);
    if (threadIdx.x % 32 != 0) return;
  }
  if (biased > exponents[element.group()]) atomicMax(exponents + element.group(), biased);
}

KERNEL normalise(CONVERSION_PARAMETERS) {
  const Element element{from, exponents, notes};
  if (!element.exists) return;
  const Number value = element.VALUE();
  const bool is_dropped = kDropsInfinite && !is_finite(largest_part(value));
  put(to[thread_index()], is_dropped ? Number() : scaled(value, -element.exponent()));
}
