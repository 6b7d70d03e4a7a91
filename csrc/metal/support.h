// What Metal can do, known without a Mac.
#pragma once

#include "graph/graph.h"

namespace mg::metal {

// The oldest system that the work must run on.
enum class MacOS { From14, From15, From26 };

// What a graph is lowered and translated for.
struct Target {
  MacOS macos;
  bool is_package = false;
  bool fast_math = false;  // NaN and infinities need not be mended
};

// A package holds only ops that its oldest reader has.
constexpr Target kPackage = {.macos = MacOS::From14, .is_package = true};

// Of a custom kernel: Metal has 31 buffer indices (B98), and the table of shapes takes one.
constexpr size_t kMaxKernelBuffers = 30;

// MPSGraph's fused attention has given wrong results at these lengths (B68).
constexpr bool is_faulty_attention_length(int64_t length) { return length >= 17 && length <= 24; }

// Fused float32 attention leaks memory on macOS 15, even if it was written by hand (B124).
constexpr bool may_leak_when_fused(DType dtype, MacOS macos) {
  return dtype == DType::Float32 && macos < MacOS::From26;
}

// The longest side of a matrix that MPSGraph is known to multiply correctly (B119).
constexpr int64_t kLongestProductSide = 32766;

// The allow-list (B16): whether MPSGraph is given this checked, concrete node whole.
bool supports_op(const Node& node, const std::vector<TensorType>& inputs, const Target& target);

// The same, where the node cannot have an MPSGraph to itself: in a branch or a package.
bool supports_among_others(const Node& node, const std::vector<TensorType>& inputs,
                           const Target& target);

}  // namespace mg::metal
