// Integer division that rounds up, for a >= 0 and b > 0.
#pragma once

#include <cstdint>

namespace mg {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class Integer>
constexpr Integer round_up(Integer a, int64_t b) {
  return static_cast<Integer>(divide_up(a, b) * b);
}

}  // namespace mg
