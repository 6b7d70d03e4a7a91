// Runs a list of launches with each run's bindings.
#pragma once

#include "cuda/planner.h"

namespace mg::cuda {

// `binding_bytes` has the size of each input and then of each output.
std::unique_ptr<Step> make_plan(const Gpu& gpu, LaunchList list, std::vector<size_t> binding_bytes);
// For launches that take bindings of any alignment, and so may write to a part of one.
std::unique_ptr<Step> make_plan_in_place(const Gpu& gpu, LaunchList list, bool writes_variable);

}  // namespace mg::cuda
