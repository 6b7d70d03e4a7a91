#include "cpu/plan.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

#include "cpu/dense/dense_kernel.h"
#include "cpu/loops/loop_kernel.h"
#include "cpu/memory.h"
#include "cpu/ops.h"
#include "graph/cancellation.h"
#include "graph/constant.h"
#include "passes/channels_last.h"
#include "passes/columns.h"
#include "passes/heads_inside.h"
#include "passes/prologue.h"
#include "passes/rolls.h"
#include "passes/vector_products.h"

namespace mg::cpu {
namespace {

bool reads_strided(const Graph& graph, const Node& node, size_t input, const Access& access) {
  const CpuOp* op = find_cpu_op(node.name());
  return op && op->reads_strided && op->reads_strided(graph, node, input, access);
}

size_t aligned(size_t nbytes) { return round_up(nbytes, 64); }

// An operand's first byte.
struct Location {
  Place::Kind kind;
  size_t index;      // of a parameter or a result
  uintptr_t offset;  // for a constant, its address
};

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  size_t input_count;
  size_t first_operand, end_operand;  // in the plan's list: the inputs, then the outputs
};

// A run's scratch memory holds the values between kernels, then the running kernel's own scratch,
// then the addresses of its operands.
class Plan final : public Step {
 public:
  Plan(const Graph& graph, const CompileOptions& options) {
    FusionLimits limits;
    limits.max_instructions = kMaxInstructions;
    limits.least_framed_update = 1 << 13;
    limits.reads_strided = reads_strided;
    const Schedule order = schedule(graph, limits);
    size_t kernel_bytes = 0, most_operands = 0;
    LoopKernels loops;
    for (const Task& task : order.tasks) {
      launches_.push_back(task.is_loop ? plan_loop(graph, order, loops.prepare(task.loop), options)
                                       : plan_kernel(graph, order, task, options));
      const Launch& launch = launches_.back();
      kernel_bytes = std::max(kernel_bytes, launch.kernel->scratch_bytes);
      most_operands = std::max(most_operands, launch.end_operand - launch.first_operand);
      resident_bytes_ += launch.kernel->resident_bytes;
    }
    for (const Node& node : graph.nodes) {
      if (node.is("constant")) recipes_.push_back(node.attrs.object<Constant>("value"));
    }
    kernel_offset_ = aligned(order.scratch_bytes);
    operands_offset_ = kernel_offset_ + aligned(kernel_bytes);
    scratch_bytes_ = operands_offset_ + most_operands * sizeof(std::byte*);
    if (options.verbose) {
      std::fprintf(stderr, "cpu: %zu steps, %zu bytes of scratch memory\n", launches_.size(),
                   scratch_bytes_);
    }
  }

  void encode(Encoder&, Bindings inputs, Bindings outputs) override {
    const Scratch scratch(scratch_bytes_);
    for (const Launch& launch : launches_) run(launch, inputs, outputs, scratch.data());
  }

  std::vector<StepTime> profile(Encoder&, Bindings inputs, Bindings outputs) override {
    using Clock = std::chrono::steady_clock;
    const Scratch scratch(scratch_bytes_);
    std::vector<StepTime> times;
    for (const Launch& launch : launches_) {
      const auto start = Clock::now();
      run(launch, inputs, outputs, scratch.data());
      const std::chrono::duration<double> taken = Clock::now() - start;
      times.push_back({launch.kernel->label, taken.count()});
    }
    return times;
  }

  size_t resident_bytes() const override { return resident_bytes_; }

 private:
  Location locate(const Graph& graph, const Schedule& order, Value value, int64_t offset = 0) {
    const Place& place = order.place(value);
    if (place.kind == Place::Kind::Scratch) offset += place.index;
    if (place.kind == Place::Kind::Constant) {
      Bytes& bytes = constants_[place.index];
      if (!bytes) bytes = constant_of(graph, {uint32_t(place.index), 0})->bytes();
      offset += reinterpret_cast<uintptr_t>(bytes.get());
    }
    return {place.kind, place.index, uintptr_t(offset)};
  }

  Launch plan_loop(const Graph& graph, const Schedule& order, const PreparedLoop& loop,
                   const CompileOptions& options) {
    const size_t first = operands_.size();
    for (const Values* values : {&loop.inputs, &loop.outputs}) {
      for (Value value : *values) operands_.push_back(locate(graph, order, value));
    }
    if (options.verbose) {
      std::fprintf(stderr, "cpu: %s (%s)\n", loop.kernel->label.c_str(), loop.description.c_str());
    }
    return {loop.kernel, loop.inputs.size(), first, operands_.size()};
  }

  Launch plan_kernel(const Graph& graph, const Schedule& order, const Task& task,
                     const CompileOptions& options) {
    check_cancelled();
    const Node& node = graph.nodes[task.node];
    const size_t first = operands_.size();
    const CpuOp* op = find_cpu_op(node.name());
    if (!op || !op->prepare)
      fail(ErrorKind::NotImplemented, "the CPU has no kernel for ", node.name());
    std::unique_ptr<Kernel> made = op->prepare({graph, node, task.inputs, options});
    Kernel& kernel = *made;
    if (kernel.label.empty()) kernel.label = text(node.name(), " ", node.outputs[0].shape);
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const Access& access = task.inputs[i];
      const int64_t offset = access.offset * int64_t(itemsize(graph.type(node.inputs[i]).dtype));
      const bool absorbed = i < 64 && (kernel.absorbed_inputs >> i & 1);
      operands_.push_back(absorbed ? Location{Place::Kind::Constant, 0, 0}
                                   : locate(graph, order, access.value, offset));
    }
    for (uint32_t i = 0; i < node.outputs.size(); ++i) {
      operands_.push_back(locate(graph, order, {task.node, i}));
    }
    if (options.verbose) std::fprintf(stderr, "cpu: %s\n", kernel.label.c_str());
    return {std::move(made), task.inputs.size(), first, operands_.size()};
  }

  void run(const Launch& launch, Bindings inputs, Bindings outputs, std::byte* scratch) const {
    check_cancelled();
    auto** operands = reinterpret_cast<std::byte**>(scratch + operands_offset_);
    std::byte** next = operands;
    for (size_t i = launch.first_operand; i < launch.end_operand; ++i) {
      const Location& at = operands_[i];
      const std::byte* base = at.kind == Place::Kind::Parameter ? host_address(inputs[at.index])
                              : at.kind == Place::Kind::Result  ? host_address(outputs[at.index])
                              : at.kind == Place::Kind::Scratch ? scratch
                                                                : nullptr;
      *next++ = reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(base) + at.offset);
    }
    launch.kernel->run(operands, operands + launch.input_count, scratch + kernel_offset_);
  }

  std::vector<Launch> launches_;
  std::vector<Location> operands_;
  std::map<size_t, Bytes> constants_;  // by node
  // The next plan finds packed weights by their constants, which the passes here may have folded.
  std::vector<ConstantPtr> recipes_;
  size_t kernel_offset_ = 0, operands_offset_ = 0, scratch_bytes_ = 0, resident_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Step> make_plan(const Graph& graph, const CompileOptions& options) {
  Graph fused = to_channels_last(with_heads_inside(graph));
  fused = with_rolls_as_slices(with_columns_contiguous(std::move(fused)));
  fused = with_paired_products(with_computed_products_as_sums(std::move(fused)));
  fused = gather_epilogues(std::move(fused), supports_epilogue,
                           {"conv_input_grad_nhwc", "group_norm_nhwc"});
  return std::make_unique<Plan>(gather_prologues(std::move(fused), supports_prologue), options);
}

}  // namespace mg::cpu
