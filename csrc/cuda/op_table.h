// The ops that the backend runs, and the kernel of each.
#pragma once

#include "cuda/ops/ops.h"
#include "graph/rule.h"

namespace mg::cuda {

// At most one of `formula`, `reduction` and `add` is set. An op with none only moves or counts
// elements, which the scheduler turns into a loop's loads and stores.
struct OpKernel {
  std::string_view name;
  unsigned dtypes;  // that its first operand may have
  // An elementwise op's result, in the terms of FORMULA in device/elementwise.cu.
  std::string_view formula = {};
  // A class template of device/reduction.cu.
  std::string_view reduction = {};
  // Adds the launches of an op that runs whole.
  void (*add)(const Job&) = nullptr;
  // Whether it takes this node, if the type is not all that matters.
  bool (*accepts)(const Gpu&, const Node&, const std::vector<TensorType>& inputs) = nullptr;
  // Whether `add` reads this input through these strides. Other inputs are in C order.
  bool (*reads_strided)(const Node&, size_t input, const TensorType&, const Ints&) = nullptr;
  // Whether `add` may run the loop that follows, with ops/epilogue.h.
  bool has_epilogue = false;
};

// Raises ValueError if the table names an op that is not declared.
void check_op_table();

bool supports_op(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs);
// Of an op that it supports, or of that op's channels-last form.
const OpKernel& kernel_of(const Op& op);

}  // namespace mg::cuda
