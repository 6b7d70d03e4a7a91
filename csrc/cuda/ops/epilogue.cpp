#include "cuda/ops/epilogue.h"

#include <numeric>

#include "cuda/ops/ops.h"
#include "passes/epilogue.h"

namespace mg::cuda {
namespace {

int64_t width_of(const Job& job) {
  const TensorType& type = job.outputs[0].type;
  return std::gcd<int64_t>(type.shape.back(), finish_of(job).alignment() / itemsize(type.dtype));
}

}  // namespace

int64_t Finish::alignment() const {
  return std::gcd(bias.value_or(Ref{}).alignment(), residual.value_or(Ref{}).alignment());
}

Finish finish_of(const Job& job) {
  const Epilogue epilogue = epilogue_of(job.node);
  Finish finish{.has_relu = !epilogue.activation.empty()};
  if (epilogue.bias) finish.bias = job.inputs[epilogue.bias_input()].start;
  if (epilogue.residual) finish.residual = job.inputs[epilogue.residual_input()].start;
  return finish;
}

void include_epilogue(Source& source, const Job& job) {
  const Finish finish = finish_of(job);
  const TensorType& type = job.outputs[0].type;
  source.type("T", type.dtype).number("kSize", type.size()).number("kColumns", type.shape.back());
  source.number("kWidth", width_of(job)).number("kHasBias", finish.bias.has_value());
  source.number("kHasResidual", finish.residual.has_value()).number("kHasRelu", finish.has_relu);
  source.include("epilogue");
}

void add_epilogue(const Job& job) {
  const Finish finish = finish_of(job);
  if (!finish.bias && !finish.residual && !finish.has_relu) return;
  Source source;
  include_epilogue(source, job);
  job.planner.add_kernel(
      source, "epilogue", Grid::covering(job.outputs[0].type.size() / width_of(job)),
      {job.outputs[0].start, finish.bias.value_or(Ref{}), finish.residual.value_or(Ref{})});
}

}  // namespace mg::cuda
