#include "runtime/plan.h"

#include <cstdio>

#include "graph/region.h"

#include "passes/host_fallback.h"
#include "passes/tables.h"

namespace mg {
namespace {

// Until a run is timed, size is the only guide, and a convolution's work grows with its square.
constexpr size_t kBriefBytes = 64 << 10;
constexpr double kBriefSeconds = 0.1;

std::vector<TensorType> types_of(const Graph& graph, const Values& values) {
  std::vector<TensorType> types;
  for (const Value value : values) types.push_back(graph.type(value));
  return types;
}

// Constants from before `first_constant` are shared with others, and do not count as the plan's.
std::shared_ptr<Plan> compile(Context& context, const Graph& concrete, const LowerOptions& lowering,
                              const CompileOptions& options, uint64_t first_constant) {
  const SupportsOp supports_op = [&](const Node& node, const std::vector<TensorType>& inputs) {
    return context.device.supports_op(node, inputs);
  };
  Lowered lowered = lower(concrete, with_host_fallback(supports_op), lowering);
  if (options.verbose) {
    std::fprintf(stderr, "specialised:\n%s\nlowered:\n%s\n", dump(concrete).c_str(),
                 dump(lowered.graph).c_str());
  }
  const std::shared_ptr<Plan> plan(
      new Plan{types_of(concrete, concrete.parameters), types_of(concrete, concrete.results),
               std::move(lowered.faults), Region(context, lowered.graph, options)});
  plan->region.resident_bytes += constant_bytes(lowered.graph, first_constant);
  for (const auto& [result, parameter] : lowering.assigned) {
    plan->is_in_place.push_back(plan->region.can_overwrite_variable(parameter, result));
  }
  return plan;
}

std::vector<Bytes> evaluate_all(const Graph& graph) {
  Context& context = cpu_context();
  const auto plan = compile(context, graph, {.fold = false}, {}, Constant::next_id());
  std::vector<Bytes> values;
  std::vector<BufferPtr> buffers;
  for (const TensorType& type : plan->results) {
    const std::shared_ptr<std::byte> bytes = allocate_bytes(type.nbytes());
    buffers.push_back(Buffer::borrow(bytes.get(), type.nbytes(), nullptr));
    values.push_back(bytes);
  }
  int32_t status = 0;
  if (!plan->faults.empty()) buffers.push_back(Buffer::borrow(&status, sizeof status, nullptr));
  std::vector<Binding> results;
  for (const BufferPtr& buffer : buffers) results.push_back({buffer->memory()});

  std::vector<BufferPtr> leases;
  const auto encoder = context.side_stream->make_encoder();
  Execution execution{context, *encoder, leases};
  plan->region.encode(execution, {}, results);
  finish(*encoder);
  plan->check_status(status);
  return values;
}

}  // namespace

void Plan::check_status(int32_t status) const {
  if (status == 0) return;
  if (status < 0 || static_cast<size_t>(status) > faults.size()) {
    fail(ErrorKind::Device, "the device left a damaged status word: ", status);
  }
  throw Error(faults[status - 1].kind, faults[status - 1].message);
}

void Plan::note_run_time(double seconds) const {
  is_brief = !region.is_host_driven && seconds < kBriefSeconds;
}

std::shared_ptr<Plan> make_plan(Context& context, const Program& program,
                                const std::vector<Argument>& arguments, const Options& options) {
  const Stopwatch clock;
  LowerOptions lowering{
      .check_nan = options.check_nan, .unrolls = !context.is_cpu, .guards = !context.is_cpu};
  for (size_t i = 0; i < program.assigned.size(); ++i) {
    lowering.assigned.emplace_back(program.target_count + i,
                                   program.feed_count + program.assigned[i]);
  }
  const uint64_t first_constant = Constant::next_id();
  Graph concrete = specialise(program.graph, arguments);
  if (!options.check_nan) concrete = with_tables(std::move(concrete), evaluate_all);
  const auto plan = compile(context, concrete, lowering, options.compile, first_constant);
  plan->is_brief = !plan->region.is_host_driven && plan->region.value_bytes < kBriefBytes;
  plan->compile_seconds = clock.seconds();
  return plan;
}

Bytes evaluate_on_cpu(const Graph& graph) { return evaluate_all(graph)[0]; }

}  // namespace mg
