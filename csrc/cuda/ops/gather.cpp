// Gathers and scatters along one axis.
#include <bit>
#include <numeric>

#include "cuda/ops/lines.h"

namespace mg::cuda {
namespace {

void add_gather(const Job& job, bool along_axis) {
  const Operand &x = job.inputs[0], &indices = job.inputs[1];
  Lines lines = lines_of(job, 0);
  const int64_t extent = lines.length;
  lines.length = job.outputs[0].type.size() / lines.count();
  int64_t word = itemsize(x.type.dtype);
  if (!along_axis) {
    const int64_t inner_bytes = lines.inner * word;
    word = std::gcd(inner_bytes, x.start.alignment());
    lines.inner = inner_bytes / word;
  }
  Source source = lines.source();
  source.line("using T = Word<", word, ">;").type("Index", indices.type.dtype);
  source.number("kExtent", extent).include("gather");
  job.planner.add_kernel(source, along_axis ? "take_along_axis" : "take",
                         Grid::covering(lines.size()),
                         {job.outputs[0].start, x.start, indices.start});
}

}  // namespace

void add_take(const Job& job) { add_gather(job, false); }
void add_take_along_axis(const Job& job) { add_gather(job, true); }

void add_scatter(const Job& job) {
  const Operand &x = job.inputs[0], &indices = job.inputs[1];
  const std::string& combine = job.node.attrs.text("combine");
  const Lines lines = lines_of(job, 1);
  const DType dtype = x.type.dtype;
  Source source = lines.source();
  source.type("T", dtype).type("Index", indices.type.dtype);
  source.number("kExtent", lines_of(job, 0).length);
  std::vector<Ref> arguments = {job.outputs[0].start, indices.start, job.inputs[2].start};
  if (combine != "set") {
    source.include("reduction").line("#define COMBINE ", reduction_for(combine), "<Wide<T>>::join");
  }
  if (combine == "add" && is_integer(dtype) && itemsize(dtype) >= 4) {
    source.line("#define ATOMIC");
  } else if (combine != "set") {
    arguments[1] = job.planner.workspace(indices.type.nbytes());
    arguments.push_back(job.planner.workspace(lines.size() * sizeof(int64_t)));
    const int bits = std::bit_width(static_cast<uint64_t>(lines_of(job, 0).length));
    add_sorting(job.planner, lines, {indices.type.dtype, false, bits}, lines.length, arguments[1],
                arguments[3], indices.start);
  }
  job.planner.add_copy(job.outputs[0].start, x.start, x.type.nbytes());
  job.planner.add_kernel(source.include("gather_scatter"), "scatter", Grid::covering(lines.size()),
                         std::move(arguments));
}

}  // namespace mg::cuda
