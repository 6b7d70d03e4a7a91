#include "cuda/ops/lines.h"

namespace mg::cuda {
namespace {

// The recursion is logarithmic in the length.
void scan(Planner& planner, const Lines& lines, DType dtype, std::string_view reduction, Ref out,
          Ref x) {
  const int64_t lanes = lines.inner == 1 && lines.length >= 32 ? 32 : 1;
  const int64_t chunk = lanes == 1 ? 128 : 1024, chunks = divide_up(lines.length, chunk);
  Source source = lines.source();
  source.type("T", dtype).number("kLanes", lanes).number("kChunk", chunk).number("kChunks", chunks);
  source.include("reduction").line("using Reduction = ", reduction, "<Wide<T>>;").include("scans");
  const Grid grid = Grid::covering(lines.count() * chunks * lanes);
  Ref carries;
  if (chunks > 1) {
    const DType wide = compute_type(dtype);
    const Lines of_totals{lines.outer, chunks, lines.inner};
    const Ref totals = planner.workspace(of_totals.size() * itemsize(wide));
    carries = planner.workspace(of_totals.size() * itemsize(wide));
    planner.add_kernel(source, "total_chunks", grid, {totals, x});
    scan(planner, of_totals, wide, reduction, carries, totals);
  }
  planner.add_kernel(source, "scan_chunks", grid, {out, x, carries});
}

}  // namespace

void add_scan(const Job& job) {
  scan(job.planner, lines_of(job, 0), job.inputs[0].type.dtype,
       reduction_for(job.node.attrs.text("combine")), job.outputs[0].start, job.inputs[0].start);
}

}  // namespace mg::cuda
