#include "cuda/compile.h"

#include <algorithm>
#include <cstdio>

#include "cuda/cross_entropy.h"
#include "cuda/op_table.h"
#include "cuda/ops/epilogue.h"
#include "cuda/plan.h"
#include "cuda/small_products.h"
#include "graph/constant.h"
#include "graph/op.h"
#include "passes/channels_last.h"
#include "passes/epilogue.h"
#include "passes/heads_inside.h"
#include "passes/siblings.h"
#include "passes/vector_products.h"

namespace mg::cuda {
namespace {

constexpr int kStoredCost = 24;
constexpr int64_t kLargestWaveLoop = 1 << 20;  // a larger one takes longer than its launch

bool supports_epilogue(const Graph&, const Node&, const Epilogue& epilogue) {
  return epilogue.activation.empty() ||
         (epilogue.activation == "relu" && !epilogue.residual_is_late);
}

Graph prepared(Graph graph) {
  graph = without_stored_logarithms(std::move(graph));
  graph = with_small_products_as_sums(to_channels_last(with_heads_inside(std::move(graph))));
  graph = gather_epilogues(with_computed_products_as_sums(std::move(graph)), supports_epilogue);
  return share_growing_concatenations(merge_sibling_products(std::move(graph)));
}

bool reads_strided(const Graph& graph, const Node& node, size_t input, const Access& access) {
  const auto reads = kernel_of(*node.op).reads_strided;
  return reads && reads(node, input, graph.type(node.inputs[input]), access.strides);
}

bool takes_follower(const Node& node, const Loop& loop) {
  return kernel_of(*node.op).has_epilogue && suits_epilogue(node, loop);
}

std::string label_of(const Graph& graph, const Task& task) {
  const Node& node = graph.nodes[task.node];
  std::vector<std::string_view> ops;
  if (!task.is_loop) ops.push_back(node.name());
  for (const Instruction& instruction : task.loop.code) {
    if (instruction.op && std::count(ops.begin(), ops.end(), instruction.op->name) == 0) {
      ops.push_back(instruction.op->name);
    }
  }
  if (ops.empty()) ops.push_back(node.name());
  std::string label;
  for (std::string_view op : ops) label += text(op, " ");
  return text(label, node.outputs[0]);
}

class GraphPlanner {
 public:
  GraphPlanner(const Gpu& gpu, const Graph& graph, const CompileOptions& options)
      : graph_(prepared(graph)),
        schedule_(schedule(graph_, {.stored_cost = kStoredCost,
                                    .alignment = kScratchAlignment,
                                    .reads_strided = reads_strided,
                                    .takes_follower = takes_follower,
                                    .max_wave_loop = kLargestWaveLoop})),
        planner_(gpu, options, schedule_.scratch_bytes) {}

  LaunchList run() {
    const Locate located = [&](Value value) { return locate(value); };
    for (auto task = schedule_.tasks.begin(), next = task; task != schedule_.tasks.end();
         task = next) {
      next = std::find_if_not(task + 1, schedule_.tasks.end(), std::mem_fn(&Task::joins_previous));
      if (next - task > 1) {
        std::vector<LabelledLoop> wave;
        for (; task != next; ++task) wave.push_back({label_of(graph_, *task), task->loop});
        add_wave(planner_, wave, located);
        continue;
      }
      planner_.begin_task(label_of(graph_, *task));
      task->is_loop ? add_loop(planner_, task->loop, located) : add_whole(*task);
    }
    return planner_.finish();
  }

 private:
  Ref locate(Value value) {
    const Place& place = schedule_.place(value);
    if (place.kind == Place::Kind::Scratch) return {Ref::kScratch, place.index};
    if (place.kind == Place::Kind::Constant) return upload(*constant_of(graph_, value));
    const size_t before = place.kind == Place::Kind::Result ? graph_.parameters.size() : 0;
    return {static_cast<uint32_t>(Ref::kFirstBinding + before + place.index), 0};
  }

  Ref upload(const Constant& constant) {
    const Gpu& gpu = planner_.gpu;
    const auto shared = constant.derived<Allocation>(text("cuda:", gpu.index), [&] {
      auto copy = std::make_shared<Allocation>(gpu, constant.type().nbytes());
      copy_to_device(gpu, copy->address(), constant.bytes().get(), copy->nbytes);
      return copy;
    });
    // The next plan finds the copy by its constant, which the passes here may have folded.
    return planner_.keep({shared.get(), [shared, held = constant.shared_from_this()](auto*) {}});
  }

  void add_whole(const Task& task) {
    const Node& node = graph_.nodes[task.node];
    Job job{planner_, node, {}, {}};
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const Access& access = task.inputs[i];
      const TensorType& type = graph_.type(node.inputs[i]);
      job.inputs.push_back(
          {{locate(access.value) + access.offset * itemsize(type.dtype), access.strides},
           type,
           constant_of(graph_, access.value)});
    }
    for (uint32_t i = 0; i < node.outputs.size(); ++i) {
      const TensorType& type = node.outputs[i];
      job.outputs.push_back({{locate({task.node, i}), contiguous_strides(type.shape)}, type});
    }
    Follower follower{task.loop,
                      [&](Value value) { return locate(value); },
                      {task.node, 0},
                      task.is_output_needed};
    if (!task.loop.code.empty()) job.follower = &follower;
    kernel_of(*node.op).add(job);
    if (!job.follower || follower.is_done) return;
    planner_.begin_task(label_of(graph_, {.is_loop = true, .loop = task.loop, .node = task.node}));
    add_loop(planner_, task.loop, follower.locate);
  }

  const Graph graph_;
  const Schedule schedule_;
  Planner planner_;
};

}  // namespace

std::unique_ptr<Step> compile(const Gpu& gpu, const Graph& graph, const CompileOptions& options) {
  const ContextScope scope(gpu);
  LaunchList list = GraphPlanner(gpu, graph, options).run();
  if (options.verbose) {
    std::fprintf(stderr, "cuda plan: %zu launches, %zu bytes of scratch\n", list.launches.size(),
                 list.scratch_bytes);
    for (const Launch& launch : list.launches) std::fprintf(stderr, "  %s\n", launch.label.c_str());
  }
  std::vector<size_t> binding_bytes;
  for (Value value : graph.parameters) binding_bytes.push_back(graph.type(value).nbytes());
  for (Value value : graph.results) binding_bytes.push_back(graph.type(value).nbytes());
  return make_plan(gpu, std::move(list), std::move(binding_bytes));
}

}  // namespace mg::cuda
