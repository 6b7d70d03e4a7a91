// Builds concrete graphs: what simplifications, decompositions, gradients and passes work with.
#pragma once

#include <functional>

#include "graph/constant.h"
#include "graph/op.h"

namespace mg {

class Builder;

// A value in the graph being built. A default one stands for none.
class Expr {
 public:
  Expr() = default;
  Expr(Builder* builder, Value value) : builder_(builder), value_(value) {}

  explicit operator bool() const { return builder_ != nullptr; }
  bool same_as(const Expr& other) const { return value_ == other.value_; }
  Builder& builder() const { return *builder_; }
  Value value() const { return value_; }

  // References into the graph stay valid while the builder lives.
  const Node& node() const;
  const TensorType& type() const { return node().outputs[value_.index]; }
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  int64_t size() const { return type().size(); }
  int64_t extent(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }

  bool is(std::string_view op) const { return node().is(op); }
  Expr input(size_t i) const { return {builder_, node().inputs[i]}; }
  ConstantPtr constant() const;  // null unless it is one

 private:
  Builder* builder_ = nullptr;
  Value value_;
};

// A checked node that is about to be added.
struct Call {
  Builder& builder;
  const Op& op;
  const Exprs& inputs;
  const Attrs& attrs;
  const std::vector<TensorType>& outputs;

  Expr operator[](size_t i) const { return inputs[i]; }
  const Shape& shape() const { return outputs[0].shape; }
  DType dtype() const { return outputs[0].dtype; }
};

// A node being differentiated. A rule returns one Expr per input: a default one for zero, and
// possibly of a shape that the input was broadcast to, which is then summed. Complex gradients
// follow PyTorch's convention.
struct Vjp {
  Builder& builder;
  const Op& op;
  const Exprs& inputs;
  const Attrs& attrs;
  const Exprs& outputs;
  const Exprs& grads;              // of the outputs; zeros where there is none
  const std::vector<bool>& needs;  // per input

  Expr operator[](size_t i) const { return inputs[i]; }
  Expr output() const { return outputs[0]; }
  Expr grad() const { return grads[0]; }
};

// Whether a backend implements a checked node whole. `inputs` are the types of its inputs.
using SupportsOp = std::function<bool(const Node& node, const std::vector<TensorType>& inputs)>;

// Each added node is checked, simplified, answered if empty, folded if constant, merged with an
// equal one (CSE) and, if `supports_op` declines it, decomposed.
class Builder {
 public:
  explicit Builder(SupportsOp supports_op = {}, bool folds = true);
  Builder(const Builder&) = delete;
  ~Builder();

  Exprs add(const Op& op, const Exprs& inputs, Attrs attrs = {});
  Exprs add(std::string_view op, const Exprs& inputs, Attrs attrs = {});
  Expr parameter(const TensorType& type);
  Expr constant(ConstantPtr constant);
  // Copies a closed concrete graph in, with `arguments` for its parameters.
  Exprs inline_graph(const Graph& graph, const Exprs& arguments);
  // Gives the opaque node that made x attributes under which it has further outputs, and returns
  // them all. References to the types of its outputs do not last through this.
  Exprs extend(Expr x, Attrs attrs);

  size_t node_count() const;
  const Node& node(uint32_t id) const;
  // Ends the build, and drops what `results` do not need.
  Graph finish(const Exprs& results);

  OriginPtr origin;  // given to new nodes

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Makes the outputs of one node of the source graph from its mapped inputs, then sizes.
using Translate = std::function<Exprs(const Node& node, const Exprs& inputs)>;
// Walks a closed graph in order, and returns its mapped results.
Exprs rebuild(Builder& builder, const Graph& source, const Exprs& arguments,
              const Translate& translate);
// Adds parameters of the types of the source's.
Exprs parameters_like(Builder& builder, const Graph& source);

}  // namespace mg
