// The one table of the ops that the CPU runs: which of their nodes it supports, and how it runs
// them.
#pragma once

#include "cpu/kernel.h"
#include "cpu/loops/loop_op.h"

namespace mg::cpu {

struct CpuOp {
  std::string_view name;
  Supports* supports;
  // Loops run it...
  LoopOp loop = {};
  // ...unless it has a kernel. The kernel of an op on images gets the channels-last form.
  Prepare* prepare = nullptr;
  ReadsStrided* reads_strided = nullptr;
};

// Null for an op that is always decomposed. Every call raises ValueError if the table names an op
// that is not declared, so a misspelling cannot pass a test.
const CpuOp* find_cpu_op(std::string_view name);

}  // namespace mg::cpu
