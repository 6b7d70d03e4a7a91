// Recognises the activations that a lowered graph has as several elementwise ops.
#pragma once

#include <functional>
#include <optional>

#include "passes/epilogue.h"

namespace mg {

struct FoundActivation {
  std::string name;  // as in an Epilogue
  Value operand;
  Ramp ramp = {};
  std::optional<Value> factors = {};
  bool shares_operand = false;  // with ops outside it
};

// The activation that ends at that node, of an operand that `is_operand` accepts. Nothing else
// uses the values between. `uses` is the graph's use_counts().
std::optional<FoundActivation> find_activation(const Graph& graph, uint32_t node,
                                               const std::vector<uint32_t>& uses,
                                               const std::function<bool(Value)>& is_operand);

// Whether a tensor of this type has one element for each column of `result`.
bool is_row_of(const TensorType& type, const TensorType& result);

}  // namespace mg
