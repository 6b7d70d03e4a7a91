// What Metal can do, known without a Mac.
#pragma once

#include "graph/graph.h"

namespace mg::metal {

// The oldest system that the work must run on.
enum class MacOS { From14, From15 };

// Of a custom kernel: Metal has 31 buffer indices (B98), and the table of shapes takes one.
constexpr size_t kMaxKernelBuffers = 30;

// MPSGraph's fused attention has given wrong results at these lengths (B68).
constexpr bool is_faulty_attention_length(int64_t length) { return length >= 17 && length <= 24; }

// The longest side of a matrix that MPSGraph is known to multiply correctly (B119).
constexpr int64_t kLongestProductSide = 32766;

// The allow-list (B16): whether MPSGraph is given this checked, concrete node whole.
bool supports_op(const Node& node, const std::vector<TensorType>& inputs, MacOS macos);

// The same, where the node cannot have an MPSGraph to itself: in a branch or a package.
bool supports_among_others(const Node& node, const std::vector<TensorType>& inputs, MacOS macos);

// The closed graphs among a node's attributes.
std::vector<const Graph*> regions_of(const Node& node);

}  // namespace mg::metal
