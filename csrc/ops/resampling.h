// What resizing and grid sampling share.
#pragma once

namespace mg {

// The parameter of Keys's cubic, as in PyTorch and OpenCV.
constexpr double kCubicSharpness = -0.75;

// The weight of a sample at `distance`, which is at most 1 if `is_near` and from 1 to 2 if not.
template <class Number>
Number cubic_weight(Number distance, bool is_near, double a = kCubicSharpness) {
  if (is_near) return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

}  // namespace mg
