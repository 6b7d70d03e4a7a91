// From a lowered graph, or a custom kernel, to a step.
#pragma once

#include "cuda/driver.h"

namespace mg::cuda {

std::unique_ptr<Step> compile(const Gpu& gpu, const Graph& graph, const CompileOptions& options);
std::unique_ptr<Step> compile_kernel(const Gpu& gpu, const KernelLaunch& launch);
// `graph` has one `put`.
std::unique_ptr<Step> compile_put(const Gpu& gpu, const Graph& graph);

}  // namespace mg::cuda
