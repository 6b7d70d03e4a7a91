// Which nodes a backend leaves to a step on the host.
#pragma once

#include "graph/builder.h"

namespace mg {

// Whether this concrete node runs on the CPU, between the steps of the backend that `supports_op`
// speaks for.
bool runs_on_host(const Node& node, const std::vector<TensorType>& inputs,
                  const SupportsOp& supports_op);

// What `lower` is to leave whole: the nodes that the backend supports, and those.
SupportsOp with_host_fallback(SupportsOp supports_op);

}  // namespace mg
