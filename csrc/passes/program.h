// From a recorded graph to what a backend compiles: extract, specialise, lower.
#pragma once

#include "graph/builder.h"

namespace mg {

// The part of a recorded graph that some targets need, closed and immutable.
struct Program {
  // Parameters: the feeds, then the variables. Results: the targets, then the assigned values.
  Graph graph;
  size_t feed_count = 0;
  size_t target_count = 0;
  // The `state` attribute of each variable that is read or assigned.
  std::vector<std::shared_ptr<const Payload>> variables;
  // Per assigned value, an index into `variables`.
  std::vector<size_t> assigned;
  // Per parameter: whether it is used at all, and whether a size depends on its contents.
  std::vector<bool> is_used;
  std::vector<bool> is_size;
};

// `operations` are `assign` nodes to run besides those that the targets depend on. Raises
// ValueError for a feed that is not a placeholder, or a needed placeholder that is not fed (B26).
Program extract(const Graph& recorded, const Values& feeds, const Values& targets,
                const Values& operations);

// Per node, whether it lies between a source and the loss of a gradient.
std::vector<bool> differentiated_nodes(const Graph& graph);

struct Argument {
  TensorType type;
  ConstantPtr value = {};  // for a parameter that `is_size`
};

// A concrete graph with the same parameters and results: sizes resolved, gradients expanded,
// constants folded, empty tensors answered, dead and repeated nodes dropped.
Graph specialise(const Graph& graph, const std::vector<Argument>& arguments);

struct Fault {
  ErrorKind kind;
  std::string message;
};

struct Lowered {
  // Only `parameter`, `constant`, control flow, `put`, `kernel` and nodes that the backend
  // supports. A result may be a parameter, a constant or a repeat; only such values are ever empty.
  Graph graph;
  // If not empty, `graph` has one more result, an int32 scalar: 0, or 1 + the index of the first
  // fault that happened.
  std::vector<Fault> faults;
};

struct LowerOptions {
  bool check_nan = false;
  bool fold = true;         // off while a folded constant is being evaluated
  bool unrolls = false;     // whether a small loop body holds several turns, as suits a GPU
  bool has_runtime = true;  // off for a package, which gets neither `loop` nor `put`
  // Whether, on a fault, each assigned result is its parameter, unchanged. A GPU needs that, since
  // its next run is encoded before the host has seen the status.
  bool guards = false;
  std::vector<std::pair<size_t, size_t>> assigned = {};  // pairs of (result, parameter)
};

// Raises NotImplementedError, naming the op, if it is declined and has no decomposition.
Lowered lower(const Graph& concrete, const SupportsOp& supports_op, const LowerOptions& options);

}  // namespace mg
