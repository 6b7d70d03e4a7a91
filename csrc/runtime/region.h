// A lowered graph as a list of stages over slots, which each run binds anew.
#pragma once

#include "graph/constant.h"
#include "runtime/array.h"

namespace mg {

// The `kernel` attribute of a `kernel` node: how that node becomes a step.
class KernelDefinition : public Payload {
 public:
  // Whether it has a body for this kind of device.
  virtual bool runs_on(std::string_view kind) const = 0;
  // Called once per plan, with concrete types. The step gets the node's inputs and outputs, of
  // which some may be empty. On a GPU it comes from Device::compile_kernel.
  virtual std::unique_ptr<Step> prepare(Context& context, const Node& node,
                                        const std::vector<TensorType>& inputs,
                                        const CompileOptions& options) const = 0;
};

// What one run lends to the regions that it encodes.
struct Execution {
  Context& context;
  Encoder& encoder;
  std::vector<BufferPtr>& leases;          // kept until the device is done
  std::vector<StepTime>* times = nullptr;  // if set, each step is waited for and timed
  int loop_depth = 0;

  Binding lease(size_t nbytes);
};

// The one copy of a constant on that device, which lasts while anything holds it.
BufferPtr device_copy(Context& context, const Constant& constant);

class Region;

struct Stage {
  enum class Kind { Step, Copy, Cond, While };

  Kind kind = Kind::Step;
  std::vector<uint32_t> inputs;  // slots
  std::vector<uint32_t> outputs;
  std::vector<size_t> output_bytes;
  std::unique_ptr<Graph> graph;  // what `step` was made from, which keeps its constants alive
  std::unique_ptr<Step> step;
  std::vector<Region> regions;     // then and else, or a loop's body
  std::vector<bool> is_invariant;  // per carry of a loop
};

class Region {
 public:
  // Compiles a closed, lowered graph.
  Region(Context& context, const Graph& graph, const CompileOptions& options);

  // A result may be bound to the parameter that it returns; otherwise nothing written overlaps.
  void encode(Execution& execution, Bindings parameters, Bindings results) const;

  bool is_host_driven = false;  // encode() commits and waits
  bool has_kernels = false;
  size_t resident_bytes = 0;
  size_t value_bytes = 0;  // of all its values: a rough measure of its work

 private:
  class Splitter;

  // Slots are the parameters, the results, and then these.
  struct Local {
    size_t nbytes = 0;  // leased for each run, unless it is 0 or a constant
    BufferPtr constant = {};
  };

  std::vector<Stage> stages_;
  std::vector<Local> locals_;
  std::vector<ConstantPtr> constants_;
  bool is_one_step_ = false;  // which takes the parameters and results just as they come
};

// Bindings that stay on the stack when they are few.
class BindingList {
 public:
  explicit BindingList(size_t size) : size_(size), many_(size > kFew ? size : 0) {}
  Binding* data() { return size_ > kFew ? many_.data() : few_; }
  Binding& operator[](size_t i) { return data()[i]; }
  Bindings all() { return {data(), size_}; }

 private:
  static constexpr size_t kFew = 8;
  size_t size_;
  Binding few_[kFew];
  std::vector<Binding> many_;
};

}  // namespace mg
