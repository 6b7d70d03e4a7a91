// Immutable tensor values, and the forms derived from them, shared by every plan that uses them.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace mg {

// Host bytes in C order, aligned to 64.
using Bytes = std::shared_ptr<const std::byte>;
std::shared_ptr<std::byte> allocate_bytes(size_t nbytes);

// The live object made under `key`, else a new one. The table holds it weakly.
std::shared_ptr<void> shared_object(const std::string& key,
                                    const std::function<std::shared_ptr<void>()>& make);

class Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

// A literal holds its bytes. A folded constant holds a recipe and computes its bytes on demand, so
// a large one costs nothing once a backend has made its own form of it.
class Constant : public Payload, public std::enable_shared_from_this<Constant> {
 public:
  static ConstantPtr copy_of(const TensorType& type, const void* data);
  // Output `index` of `node`, whose inputs have the values `inputs`. Equal recipes share one.
  static ConstantPtr folded(const Node& node, uint32_t index, std::vector<ConstantPtr> inputs);
  ~Constant() override;

  const TensorType& type() const { return type_; }
  // Constants are numbered in the order that they are made.
  uint64_t id() const { return id_; }
  static uint64_t next_id();
  // Hold the result for as long as the bytes are read.
  Bytes bytes() const;

  // The ops that compute it from literals, as a graph with one result.
  Graph recipe() const;

  // Lets go of the literal behind this constant, since `restore` can give this one's bytes again
  // from another form. It does nothing where a recipe has lost the way back.
  void rely_on(std::function<Bytes()> restore) const;

  // A form of this constant, such as a device's copy or packed weights, made once for all plans
  // and freed with the last that holds it. `form` names the device and the format.
  template <class T, class Make>
  std::shared_ptr<T> derived(std::string_view form, Make make) const {
    return std::static_pointer_cast<T>(
        shared_object(text("derived ", id_, " ", form),
                      [&]() -> std::shared_ptr<void> { return std::shared_ptr<T>(make()); }));
  }

 private:
  struct State;
  explicit Constant(TensorType type);
  static std::shared_ptr<Constant> holding(const TensorType& type, Bytes bytes);
  TensorType type_;
  uint64_t id_;
  std::unique_ptr<State> state_;
};

// The value of a `constant` node, else null.
ConstantPtr constant_of(const Graph& graph, Value value);

// Computes the one result of a concrete graph without parameters. The runtime supplies it.
using Evaluator = Bytes (*)(const Graph& graph);
void set_evaluator(Evaluator evaluator);
Bytes evaluate(const Graph& graph);

}  // namespace mg
