// A step of a GPU's plan that runs on the CPU.
#pragma once

#include "runtime/context.h"

namespace mg {

// `graph` is as for Device::compile, but of nodes that run on the host. Encoding the step commits
// and waits. It works in the device's memory if the host can address that, and else on copies.
std::unique_ptr<Step> make_host_step(Device& device, const Graph& graph,
                                     const CompileOptions& options);

}  // namespace mg
