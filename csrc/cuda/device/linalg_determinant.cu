// The determinants of kCount matrices of order kOrder, from their LU factors. kLanes threads (1 or
// 32) share each.

// The mantissa and the exponent are kept apart, so that nothing overflows on the way.
struct Product {
  Number mantissa;
  int exponent;

  static Product of(Number x, int exponent = 0) {
    const double size = largest_part(x);
    const int own = size > 0 && is_finite(size) ? ilogb(size) : 0;
    return {scaled(x, -own), exponent + own};
  }
  static Product join(Product a, Product b) {
    return of(a.mantissa * b.mantissa, a.exponent + b.exponent);
  }
};

// False for the threads that have no result to write.
inline bool find_determinant(Product& found, const T* factors, const Pivot* pivots,
                             const int* info) {
  const u32 matrix = thread_index() / kLanes, lane = thread_index() % kLanes;
  if (matrix >= kCount) return false;
  found = {Number{1}, 0};
  for (u32 i = lane; i < kOrder; i += kLanes) {
    const u32 row = matrix * kOrder + i;
    const Number pivot = number_of(factors[row * kOrder + i]);
    found = Product::join(found, Product::of(pivots[row] == i + 1 ? pivot : -pivot));
  }
  found = join_lanes<Product, kLanes, 1, kLanes>(found);
  if (info[matrix] != 0) found.mantissa = {};
  return lane == 0;
}

KERNEL det(const T* factors, const Pivot* pivots, const int* info, T* __restrict__ out) {
  Product found;
  if (!find_determinant(found, factors, pivots, info)) return;
  put(out[thread_index() / kLanes], scaled(found.mantissa, found.exponent));
}

KERNEL slogdet(const T* factors, const Pivot* pivots, const int* info, T* __restrict__ signs,
               Part* __restrict__ logarithms) {
  Product found;
  if (!find_determinant(found, factors, pivots, info)) return;
  const double size = modulus(found.mantissa);
  put(signs[thread_index() / kLanes], size == 0 ? Number() : phase(found.mantissa));
  logarithms[thread_index() / kLanes] = log(size) + found.exponent * 0.6931471805599453;
}
