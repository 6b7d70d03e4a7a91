// How an op that loops do not cover plugs into the CPU backend. ops.cpp lists the kernels.
#pragma once

#include "cpu/elements.h"
#include "loops/fusion.h"
#include "runtime/backend.h"

namespace mg::cpu {

using Inputs = const std::byte* const*;
using Outputs = std::byte* const*;

template <class T>
const T* as(const std::byte* data) {
  return reinterpret_cast<const T*>(data);
}
template <class T>
T* as(std::byte* data) {
  return reinterpret_cast<T*>(data);
}

// One node, prepared for its shapes. Several threads may run it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // inputs[i] addresses the element at coordinates 0 (its Access::offset is already applied), and
  // is aligned to its item size only. Outputs are in C order and overlap nothing. `scratch` has
  // `scratch_bytes` arbitrary bytes, aligned to 64, for this run alone.
  virtual void run(Inputs inputs, Outputs outputs, std::byte* scratch) const = 0;

  size_t scratch_bytes = 0;   // for all workers together
  size_t resident_bytes = 0;  // of what it keeps and shares with no other plan
  // Bit i: it holds its own form of the constant input i, so the plan need not keep those bytes,
  // and passes null.
  uint64_t absorbed_inputs = 0;
  std::string label;  // for profiles; the op's name if empty
};

struct KernelRequest {
  const Graph& graph;
  const Node& node;
  // Per input: the stored value that holds it (see constant_of), and its strides in elements.
  const std::vector<Access>& inputs;
  const CompileOptions& options;

  const TensorType& input_type(size_t i) const { return graph.type(node.inputs[i]); }
};

// Whether the backend runs this node whole, as Device::supports_op.
using Supports = bool(const Node& node, const std::vector<TensorType>& inputs);
// Makes the kernel of a node that is supported.
using Prepare = std::unique_ptr<Kernel>(const KernelRequest& request);
// As FusionLimits::reads_strided.
using ReadsStrided = bool(const Graph& graph, const Node& node, size_t input, const Access& access);

}  // namespace mg::cpu
