// Compute kernels from Metal source. These functions are called inside `guarded`.
#pragma once

#include "metal/commands.h"

namespace mg::metal {

std::unique_ptr<Step> kernel_step(id<MTLDevice> device, const KernelLaunch& launch,
                                  const CompileOptions& options);

// `graph` has one `put`. MPSGraph cannot write into its own input (B74), so this is a kernel.
std::unique_ptr<Step> put_step(id<MTLDevice> device, const Graph& graph);

// For what a blit may not copy. `nbytes` is under 2^32.
void copy_bytes(CommandEncoder& encoder, Address to, Address from, size_t nbytes);

}  // namespace mg::metal
