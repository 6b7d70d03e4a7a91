// A fused loop as a kernel.
#pragma once

#include <map>

#include "cpu/kernel.h"

namespace mg::cpu {

// The most instructions that a loop may have.
constexpr size_t kMaxInstructions = 128;

struct PreparedLoop {
  std::shared_ptr<const Kernel> kernel;
  // The stored values whose first bytes it expects as inputs and outputs.
  Values inputs, outputs;
  std::string description;  // of its tiles and steps
};

// Equal loops, as in repeated layers, share a kernel, which then stays in the cache.
class LoopKernels {
 public:
  PreparedLoop prepare(const Loop& loop);

 private:
  std::map<Ints, std::shared_ptr<const Kernel>> made_;
};

}  // namespace mg::cpu
