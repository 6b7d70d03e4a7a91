// Compiles a graph into a list of loops and kernels.
#pragma once

#include "runtime/backend.h"

namespace mg::cpu {

std::unique_ptr<Step> make_plan(const Graph& graph, const CompileOptions& options);

}  // namespace mg::cpu
