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

class Assignments;

// What one run lends to the regions that it encodes.
struct Execution {
  Context& context;
  Encoder& encoder;
  std::vector<BufferPtr>& leases;          // kept until the device is done
  std::vector<StepTime>* times = nullptr;  // if set, each step is waited for and timed
  bool may_commit = true;                  // false in a native command buffer of the caller's
  int loop_depth = 0;
  std::vector<std::pair<size_t, Binding>> spare = {};  // leases that were given back, with sizes
  Assignments* assignments = nullptr;                  // set if some are written in place

  void run(Step& step, Bindings inputs, Bindings outputs);
  Binding lease(size_t nbytes);
  // Does nothing if the two are the same.
  void copy(Binding to, Binding from, size_t nbytes);
  // Waits for the device.
  bool read_predicate(Binding predicate);
};

// Leases that later stages may use again once this ends, since a device runs them in order.
class Loans {
 public:
  explicit Loans(Execution& execution) : execution_(execution) {}
  Loans(const Loans&) = delete;
  ~Loans() { execution_.spare.insert(execution_.spare.end(), taken_.rbegin(), taken_.rend()); }

  Binding take(size_t nbytes);

 private:
  Execution& execution_;
  std::vector<std::pair<size_t, Binding>> taken_;
};

// The one copy of a constant on that device, which lasts while anything holds it.
BufferPtr device_copy(Context& context, const Constant& constant);

class Region;

struct Stage {
  enum class Kind { Step, Copy, Put, Cond, While, Counted };

  Kind kind = Kind::Step;
  std::vector<uint32_t> inputs;  // slots
  std::vector<uint32_t> outputs;
  std::vector<size_t> output_bytes;
  std::unique_ptr<Graph> graph;  // what `step` was made from, which keeps its constants alive
  std::shared_ptr<Step> step;
  std::vector<Region> regions;  // then and else, or a loop's body

  // For a put that may write to a variable. See PutLayout.
  struct Saving {
    std::shared_ptr<Step> step;
    bool also_writes;
    size_t rows_offset, nbytes;
  };
  std::optional<Saving> saving;

  // For loops.
  size_t first_carry = 0;            // among the inputs
  std::vector<bool> is_in_place;     // per carry: whether one buffer serves all turns
  std::vector<size_t> sliced_bytes;  // of a row, per sliced input
  int64_t length = 0;
  int64_t turns_in_batch = 1;
  bool reverse = false;
  bool has_status = false;
};

void encode_while(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs);
void encode_counted(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs);

class Region {
 public:
  // Compiles a closed, lowered graph.
  Region(Context& context, const Graph& graph, const CompileOptions& options);

  // Nothing written overlaps, except where can_overwrite allows it.
  void encode(Execution& execution, Bindings parameters, Bindings results) const;

  // Whether a result may be bound to the same memory as a parameter.
  bool can_overwrite(size_t parameter, size_t result) const;
  // Whether it may, and all that is then written there can be undone.
  bool can_overwrite_variable(size_t parameter, size_t result) const;

  bool is_host_driven = false;  // encode() commits and waits
  bool must_wait = false;       // and it cannot do without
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

  size_t parameter_count_;
  double cost_ = 0;  // of encoding it once, in nodes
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
