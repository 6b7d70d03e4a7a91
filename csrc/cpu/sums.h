// Running totals that do not drift, however many terms they get. Any file may use these.
#pragma once

#include <type_traits>

namespace mg::cpu {

// A sum, and what its additions have rounded away (Knuth's two-sum). V is a number or a vector.
template <class V>
struct Compensated {
  V sum, error;

  Compensated() = default;
  __attribute__((always_inline)) constexpr Compensated(V first, V lost = V{})
      : sum(first), error(lost) {}

  __attribute__((always_inline)) Compensated& operator+=(V term) {
    const V before = sum;
    sum += term;
    const V taken = sum - before;
    error += (before - (sum - taken)) + (term - taken);
    return *this;
  }

  // The error is NaN beside a sum that is not finite, and adding a zero would lose the sign of -0.
  __attribute__((always_inline)) operator V() const {
    return ((error < 0) | (error > 0)) ? sum + error : sum;
  }
};

// What many terms of type T are added to. It starts as Total<T>{first}, and converts to T.
template <class T>
using Total =
    std::conditional_t<std::is_same_v<T, float>, double,
                       std::conditional_t<std::is_same_v<T, double>, Compensated<double>, T>>;

}  // namespace mg::cpu
