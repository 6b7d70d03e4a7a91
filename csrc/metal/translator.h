// Turns a lowered graph into an MPSGraph, node by node. Each file in ops/ translates a family.
#pragma once

#include "graph/constant.h"
#include "metal/support.h"
#include "metal/tensor.h"

namespace mg::metal {

// A placeholder, which stands for a parameter or for a large constant.
struct Feed {
  MPSGraphTensor* placeholder;
  size_t parameter;
  ConstantPtr constant;
};

struct Translated {
  MPSGraph* graph;
  std::vector<Feed> feeds;
  NSArray<MPSGraphTensor*>* targets;  // one for each result
  size_t embedded_bytes;              // of the constants that are not fed
};

Translated translate(const Graph& graph, const Target& target, size_t largest_embedded_bytes);

class Translator;

// A node being translated. `supports_op` has accepted it.
struct Site {
  Translator& translator;
  MPSGraph* graph;
  const Target& target;
  const Graph& source;
  const Node& node;
  const Attrs& attrs;
  const Tensors& inputs;

  const Tensor& operator[](size_t i) const { return inputs[i]; }
  const Shape& shape() const { return node.outputs[0].shape; }
  DType dtype() const { return node.outputs[0].dtype; }
  const Node& producer(size_t input) const { return source.producer(node.inputs[input]); }
  bool is_used(uint32_t output) const;
  // A tensor that has the type of an output.
  Tensor output(MPSGraphTensor* raw, size_t index = 0) const;
  // Translates a closed graph in place, for the body of a control-flow op.
  Tensors region(const Graph& body, const Tensors& arguments) const;
};

// What a translation returns: one tensor for each output, though last ones that are not used may be
// left out. It may have any shape with the output's elements in order, and a wider type, since the
// translator reshapes and casts.
struct Outputs : Tensors {
  Outputs(const Tensor& only) : Tensors{only} {}
  Outputs(std::initializer_list<Tensor> several) : Tensors(several) {}
  Outputs(Tensors several) : Tensors(std::move(several)) {}
};

enum OpKind {
  kComputes,
  // It only moves elements, so it is applied to the real and imaginary parts of complex ones.
  // Which ops MPSGraph has for complex numbers is not documented.
  kMoves,
};

#define MG_METAL_OP(name, kind, types, is_safe) Outputs translate_##name(const Site& site);
#include "metal/ops.def"

}  // namespace mg::metal
