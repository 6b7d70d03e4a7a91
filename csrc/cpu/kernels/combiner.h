// How scans and scatters combine two elements.
#pragma once

namespace mg::cpu {

enum class Combiner { Add, Multiply, Minimum, Maximum };

// NaN propagates. Sums and products of integers take unsigned ones, which wrap.
template <Combiner kCombiner, class T>
T combined(T a, T b) {
  if constexpr (kCombiner == Combiner::Add) {
    return a + b;
  } else if constexpr (kCombiner == Combiner::Multiply) {
    return 1u * a * b;
  } else {
    const T extreme = (kCombiner == Combiner::Minimum ? b < a : b > a) ? b : a;
    return b != b ? b : extreme;
  }
}

}  // namespace mg::cpu
