#include "cuda/ops/epilogue.h"

#include <algorithm>
#include <numeric>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/ops.h"
#include "passes/epilogue.h"

namespace mg::cuda {
namespace {

using Kind = Instruction::Kind;

int64_t widest_run(const TensorType& type) {
  return std::gcd<int64_t>(type.shape.back(), kVectorBytes / itemsize(type.dtype));
}

// Defines `follow`, and the macros that name its pointers.
Source write_follower(Follower& follower, Share share, std::vector<Ref>& arguments) {
  LoopWriter writer(follower.loop, share);
  const auto is_given = [&](const Instruction& instruction) {
    return instruction.kind == Kind::Load && instruction.access.value == follower.leader;
  };
  const std::vector<Instruction>& code = follower.loop.code;
  const int given =
      static_cast<int>(std::find_if(code.begin(), code.end(), is_given) - code.begin());
  writer.mark_defined(given);
  Source& source = writer.source;
  source.line("#define FOLLOWER_PARAMETERS , ", writer.declare_pointers());
  std::string names;
  for (size_t i = 0; i < writer.pointers().size(); ++i) names += text(", p", i);
  source.line("#define FOLLOWER_ARGUMENTS ", names);
  source.line("inline void follow(const u32* firsts, const bool* exist, const ",
              device_type(code[given].dtype), "* r", given, " FOLLOWER_PARAMETERS) {");
  source.line("constexpr bool live = true;");
  writer.declare_items("firsts[u] / V", 0, false);
  source.line("EACH(u, U) ok[u] = exist[u];");
  write_all_stores(writer, follower.loop);
  for (Ref pointer : arguments_of(writer, follower.locate)) arguments.push_back(pointer);
  follower.is_done = true;
  return source;
}

}  // namespace

int64_t Finish::alignment() const {
  return std::gcd(bias.value_or(Ref{}).alignment(), residual.value_or(Ref{}).alignment());
}

Finish finish_of(const Job& job) {
  if (!job.node.is("matmul") && !job.node.is("conv_nhwc")) return {};
  const Epilogue epilogue = epilogue_of(job.node);
  Finish finish{.has_relu = !epilogue.activation.empty()};
  if (epilogue.bias) finish.bias = job.inputs[epilogue.bias_input()].start;
  if (epilogue.residual) finish.residual = job.inputs[epilogue.residual_input()].start;
  return finish;
}

// A product's kernel has few threads, so it should not wait for many loads, or for scattered ones.
bool suits_epilogue(const Node& node, const Loop& loop) {
  constexpr size_t kMostInstructions = 40;
  constexpr int kMostLoads = 4;
  if (loop.shape.empty() || loop.shape.back() % widest_run(node.outputs[0]) != 0) return false;
  int loads = 0;
  for (const Instruction& instruction : loop.code) {
    if (instruction.kind != Kind::Load && instruction.kind != Kind::Store) continue;
    const Ints& strides = instruction.access.strides;
    if (strides.back() != 0 && strides.back() != 1) return false;
    loads += instruction.kind == Kind::Load && std::count(strides.begin(), strides.end(), 0) == 0;
  }
  return loads <= kMostLoads && loop.code.size() <= kMostInstructions;
}

int64_t epilogue_width(const Job& job) {
  const TensorType& type = job.outputs[0].type;
  return std::gcd<int64_t>(widest_run(type), finish_of(job).alignment() / itemsize(type.dtype));
}

Source begin_with_epilogue(const Job& job, Share share, std::vector<Ref>& arguments) {
  const Finish finish = finish_of(job);
  arguments.insert(arguments.end(), {job.outputs[0].start, finish.bias.value_or(Ref{}),
                                     finish.residual.value_or(Ref{})});
  Source source;
  if (job.follower) {
    source = write_follower(*job.follower, share, arguments);
  } else {
    source.line("constexpr int U = ", share.items, ", V = ", share.width, ";");
  }
  source.type("T", job.outputs[0].type.dtype).number("kHasBias", finish.bias.has_value());
  source.number("kHasResidual", finish.residual.has_value()).number("kHasRelu", finish.has_relu);
  source.number("kStoresResult", !job.follower || job.follower->is_leader_needed);
  return source.include("epilogue");
}

void add_epilogue(const Job& job) {
  const Finish finish = finish_of(job);
  if (!finish.bias && !finish.residual && !finish.has_relu) return;
  const TensorType& type = job.outputs[0].type;
  const int64_t width = epilogue_width(job);
  std::vector<Ref> arguments;
  Source source = begin_with_epilogue(job, {1, width}, arguments);
  source.number("kSize", type.size()).number("kColumns", type.shape.back());
  job.planner.add_kernel(source.include("epilogue_alone"), "epilogue",
                         Grid::covering(type.size() / width).early(), std::move(arguments));
}

}  // namespace mg::cuda
