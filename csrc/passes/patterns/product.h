// A product taken apart, whatever order it was written in.
#pragma once

#include <algorithm>
#include <cmath>

#include "graph/expr.h"

namespace mg {

struct Product {
  double coefficient = 1;
  Exprs factors;    // those that are not constants
  Expr whole = {};  // a factor that is not to be taken apart

  // Looks through a few multiplications, and divisions by constants.
  void multiply_by(Expr x, int depth = 4) {
    double value;
    if (is_uniform(x, value)) {
      coefficient *= value;
    } else if (whole && x.same_as(whole)) {
      factors.push_back(x);
    } else if (depth > 0 && (x.is("multiply") || x.is("square"))) {
      multiply_by(x.input(0), depth - 1);
      multiply_by(x.input(x.is("multiply")), depth - 1);
    } else if (depth > 0 && x.is("divide") && is_uniform(x.input(1), value)) {
      coefficient /= value;
      multiply_by(x.input(0), depth - 1);
    } else {
      factors.push_back(x);
    }
  }

  static Product of(Expr x, Expr whole = {}) {
    Product product;
    product.whole = whole;
    product.multiply_by(x);
    return product;
  }

  // Whether it is `multiple` times the `power` of x, as nearly as x's type can say.
  bool is(double multiple, Expr x, size_t power = 1) const {
    for (const Expr& factor : factors) {
      if (!factor.same_as(x)) return false;
    }
    return factors.size() == power && std::abs(coefficient / multiple - 1) < tolerance(x.dtype());
  }

  static double tolerance(DType dtype) { return std::min(2.5 * epsilon_of(dtype), 5e-3); }
};

// If `sum` adds a constant to something: that something, and the constant in `value`.
inline Expr plus_constant(Expr sum, double& value) {
  if (!sum.is("add")) return {};
  if (is_uniform(sum.input(1), value)) return sum.input(0);
  return is_uniform(sum.input(0), value) ? sum.input(1) : Expr{};
}

}  // namespace mg
