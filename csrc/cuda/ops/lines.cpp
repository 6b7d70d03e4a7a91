// Ops that work along one axis: gathers, scatters and scans.
#include "cuda/ops/lines.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace mg::cuda {
namespace {

std::string_view reduction_for(std::string_view combine) {
  if (combine == "add") return "reduce_sum";
  return combine == "multiply" ? "reduce_prod" : combine == "minimum" ? "reduce_min" : "reduce_max";
}

// The recursion is logarithmic in the length.
void scan(Planner& planner, const Lines& lines, DType dtype, std::string_view reduction, Ref out,
          Ref x) {
  const int64_t lanes = lines.inner == 1 && lines.length >= 32 ? 32 : 1;
  const int64_t chunk = lanes == 1 ? 128 : 1024, chunks = ceil_div(lines.length, chunk);
  Source source = lines.source();
  source.type("T", dtype).number("kLanes", lanes).number("kChunk", chunk).number("kChunks", chunks);
  source.include("reduce").line("using Reduction = ", reduction, "<Wide<T>>;").include("scan");
  const Grid grid = Grid::covering(lines.count() * chunks * lanes);
  Ref carries;
  if (chunks > 1) {
    const DType wide = is_half(dtype) ? DType::Float32 : dtype;
    const Lines of_totals{lines.outer, chunks, lines.inner};
    const Ref totals = planner.workspace(of_totals.size() * itemsize(wide));
    carries = planner.workspace(of_totals.size() * itemsize(wide));
    planner.add_kernel(source, "total_chunks", grid, {totals, x});
    scan(planner, of_totals, wide, reduction, carries, totals);
  }
  planner.add_kernel(source, "scan_chunks", grid, {out, x, carries});
}

}  // namespace

Lines lines_of(const Job& job, size_t input) {
  const Shape& shape = job.inputs[input].type.shape;
  const auto axis = shape.begin() + job.node.attrs.integer("axis");
  return {element_count({shape.begin(), axis}), *axis, element_count({axis + 1, shape.end()})};
}

void add_take(const Job& job) {
  const Operand &x = job.inputs[0], &indices = job.inputs[1];
  const bool along_axis = job.node.is("take_along_axis");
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
    source.include("reduce").line("#define COMBINE ", reduction_for(combine), "<Wide<T>>::join");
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
  job.planner.add_kernel(source.include("scatter"), "scatter", Grid::covering(lines.size()),
                         std::move(arguments));
}

void add_scan(const Job& job) {
  scan(job.planner, lines_of(job, 0), job.inputs[0].type.dtype,
       reduction_for(job.node.attrs.text("combine")), job.outputs[0].start, job.inputs[0].start);
}

}  // namespace mg::cuda
