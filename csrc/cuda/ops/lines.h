// What the ops that work along one axis share.
#pragma once

#include "cuda/ops/ops.h"

namespace mg::cuda {

// A tensor as (outer, length, inner).
struct Lines {
  int64_t outer = 1, length = 1, inner = 1;

  int64_t count() const { return outer * inner; }
  int64_t size() const { return count() * length; }
  Source source(Source source = {}) const {
    source.number("kOuter", outer).number("kLength", length).number("kInner", inner);
    return source.include("lines");
  }
};

// Along the node's `axis`.
Lines lines_of(const Job& job, size_t input);

// The reduction of device/reduction.cu that a scan's or a scatter's `combine` stands for.
std::string_view reduction_for(std::string_view combine);

// NaN is the largest value, and ties keep their order in either direction.
struct Order {
  DType dtype;
  bool is_descending = false;
  int known_bits = 0;  // if set, the values are integers in [0, 2^known_bits)
};

// Writes the first `kept` values of each sorted line, and their int64 positions.
void add_sorting(Planner& planner, const Lines& lines, const Order& order, int64_t kept, Ref values,
                 Ref positions, Ref x);

}  // namespace mg::cuda
