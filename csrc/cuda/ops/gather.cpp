// Gathers and scatters along one axis.
#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/ops/lines.h"
#include "loops/loop_space.h"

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
                         Grid::covering(lines.size()).early(),
                         {job.outputs[0].start, x.start, indices.start});
}

constexpr int64_t kHistogramThreads = 1024;

// How many blocks should each sum a part of the updates in shared memory, or 0 if that does not
// pay.
int64_t histogram_blocks(const Gpu& gpu, const TensorType& bins, int64_t updates) {
  constexpr size_t kMostBytes = 32 << 10;
  constexpr int64_t kUpdatesEach = 4;  // at the least, for each of a block's bins and threads
  if (bins.nbytes() > kMostBytes) return 0;
  return std::min<int64_t>(2 * gpu.processor_count,
                           updates / kUpdatesEach / std::max(bins.size(), kHistogramThreads));
}

// Builds the tree of device/gather_scatter.cu, and completes the scatter's source and arguments.
void add_totals(Planner& planner, const Lines& lines, DType state, Source& source,
                std::vector<Ref>& arguments) {
  constexpr int64_t kFanOut = 64, kFewestNodes = 4;
  Ints nodes;  // by level
  for (int64_t width = lines.length / kFanOut; width >= kFewestNodes; width /= kFanOut) {
    nodes.push_back(lines.count() * width);
  }
  source.type("State", state).number("kFanOut", kFanOut).number("kLevels", nodes.size());
  source.include("reduction").include("gather_scatter");
  for (size_t level = 1; level <= nodes.size(); ++level) source.line("TOTAL_LEVEL(", level, ")");
  arguments.push_back(planner.workspace(std::reduce(nodes.begin(), nodes.end()) * itemsize(state)));
  for (size_t level = 1; level <= nodes.size(); ++level) {
    planner.add_kernel(source, text("total_level_", level), Grid::covering(nodes[level - 1]),
                       arguments);
  }
}

bool moves_whole_rows(const Node& node, const TensorType& indices, const Ints& strides) {
  bool repeats = false;
  for (size_t d = node.attrs.integer("axis") + 1; d < indices.rank(); ++d) {
    if (indices.shape[d] > 1 && strides[d] != 0) return false;
    repeats |= indices.shape[d] > 1;
  }
  return repeats;
}

}  // namespace

void add_take(const Job& job) { add_gather(job, false); }
void add_take_along_axis(const Job& job) { add_gather(job, true); }

// Indices that repeat along the later axes, as those of an embedding do, are sorted only once.
bool scatter_reads(const Node& node, size_t input, const TensorType& type, const Ints& strides) {
  return input == 1 && moves_whole_rows(node, type, strides);
}

void add_scatter(const Job& job) {
  Planner& planner = job.planner;
  const Operand& x = job.inputs[0];
  Operand indices = job.inputs[1];
  Lines index_lines = lines_of(job, 1);
  if (moves_whole_rows(job.node, indices.type, indices.strides)) {
    indices.type.shape.resize(job.node.attrs.integer("axis") + 1);
    indices.strides.resize(indices.type.rank());
    if (!View{indices.type.shape, 0, indices.strides}.is_contiguous())
      indices = contiguous_copy(planner, indices);
    index_lines.inner = 1;
  }
  const std::string& combine = job.node.attrs.text("combine");
  const Lines lines = lines_of(job, 1);
  const DType dtype = x.type.dtype;
  const int64_t extent = lines_of(job, 0).length;
  Source source = lines.source();
  source.type("T", dtype).type("Index", indices.type.dtype).number("kExtent", extent);
  source.number("kRepeats", lines.inner / index_lines.inner);
  std::vector<Ref> arguments = {job.outputs[0].start, indices.start, job.inputs[2].start};
  if (combine != "set") source.line("#define COMBINATION ", reduction_for(combine));
  const bool is_atomic = combine == "add" && is_integer(dtype) && itemsize(dtype) >= 4;
  const int64_t blocks = is_atomic ? histogram_blocks(planner.gpu, x.type, lines.size()) : 0;
  if (is_atomic) source.line("#define ATOMIC");
  if (blocks > 0) source.line("#define HISTOGRAM");
  if (combine == "set" || is_atomic) {
    source.include("gather_scatter");
  } else {
    arguments[1] = planner.workspace(indices.type.nbytes());
    arguments.push_back(planner.workspace(index_lines.size() * sizeof(int64_t)));
    const int bits = std::bit_width(static_cast<uint64_t>(extent));
    add_sorting(planner, index_lines, {indices.type.dtype, false, bits}, lines.length, arguments[1],
                arguments[3], indices.start);
    const bool sums_floats = combine == "add" && is_float(dtype);
    add_totals(planner, lines, sums_floats ? DType::Float64 : compute_type(dtype), source,
               arguments);
  }
  const Grid grid =
      blocks > 0 ? Grid::of_blocks(blocks, kHistogramThreads) : Grid::covering(lines.size());
  planner.add_kernel(source, blocks > 0 ? "histogram" : "scatter", grid, std::move(arguments));
}

}  // namespace mg::cuda
