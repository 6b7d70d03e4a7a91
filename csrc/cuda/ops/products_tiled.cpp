#include "cuda/ops/products_tiled.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "cuda/ops/epilogue.h"
#include "cuda/ops/products_tiling.h"
#include "cuda/ops/tensor_map.h"

namespace mg::cuda {
namespace {

constexpr int64_t kAlignedPitch = kVectorBytes / 2;
constexpr int64_t kMostPrefetched = 8 << 20;

// As in device/products_tiled.cu.
struct Problem {
  TensorMap left, right;
  uint32_t rows, columns, groups;
  uint32_t group_columns, group_tiles;
  uint32_t steps, steps_per_tap;
  uint32_t left_rank, has_constant_weights;
  uint32_t prefetched;
  struct Axis {
    uint32_t outputs = 1, taps = 1, stride = 1, dilation = 1, before = 0;
  } h, w;
};
static_assert(sizeof(Problem) <= kMostRecordBytes);

// The copy engine reads lines that start on whole vectors. A constant is laid out so just once.
Lined aligned_lines(const Job& job, const Operand& operand, Lined lines, int64_t count,
                    int64_t length) {
  if (lines.start.alignment() == kVectorBytes && lines.pitch % kAlignedPitch == 0) return lines;
  Planner& planner = job.planner;
  const int64_t pitch = round_up(length, kAlignedPitch);
  if (operand.constant && lines.pitch == length &&
      count * length == operand.constant->type().size()) {
    const auto copy = [&] {
      std::vector<std::byte> padded(2 * count * pitch);
      const Bytes bytes = operand.constant->bytes();
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&padded[2 * i * pitch], bytes.get() + 2 * i * length, 2 * length);
      }
      auto allocation = std::make_shared<Allocation>(planner.gpu, padded.size());
      copy_to_device(planner.gpu, allocation->address(), padded.data(), padded.size());
      return allocation;
    };
    const std::string form = text("cuda:", planner.gpu.index, " in lines of ", length);
    return {planner.keep(operand.constant->derived<Allocation>(form, copy)), pitch};
  }
  const Ref copy = planner.workspace(2 * count * pitch);
  add_strided_copy(planner, {operand.type.dtype, {count, length}}, {copy, {pitch, 1}},
                   {lines.start, {lines.pitch, 1}});
  return {copy, pitch};
}

// The one instruction has an operand for each of a thread's sums.
void define_multiply_tiles(Source& source, DType dtype, int64_t columns, bool is_right_by_rows) {
  const int64_t count = columns / 2;
  std::string names, operands;
  for (int64_t i = 0; i < count; ++i) {
    names += text(i ? ", %" : "%", i);
    operands += text(i ? ", " : "", "\"+f\"(sums[", i, "])");
  }
  source.line("inline void multiply_tiles(float (&sums)[", count, "], u64 a, u64 b) {");
  source.line("asm volatile(\"wgmma.mma_async.sync.aligned.m64n", columns, "k16.f32.",
              device_type(dtype), ".", device_type(dtype), " {", names, "}, %", count, ", %",
              count + 1, ", 1, 1, 1, 0, ", int{is_right_by_rows}, ";\" : ", operands,
              " : \"l\"(a), \"l\"(b));");
  source.line("}");
}

Problem problem_of(const Job& job, const TiledProduct& product, const Tiling& tiling) {
  Problem problem{};
  problem.rows = product.rows;
  problem.columns = product.columns;
  problem.groups = product.groups;
  problem.steps_per_tap = divide_up(product.channels, tiling.depth);
  problem.steps = problem.steps_per_tap * product.taps();
  problem.group_columns = product.columns / product.groups;
  problem.group_tiles = divide_up(problem.group_columns, tiling.columns);
  problem.has_constant_weights =
      product.right.start.is_constant() && finish_of(job).bias.value_or(Ref{}).is_constant();
  const int64_t weights = product.columns * product.taps() * product.channels;
  if (problem.steps > tiling.stages && weights <= kMostPrefetched) problem.prefetched = weights;
  problem.left_rank = !product.window ? 3 : product.groups > 1 && product.window->batch > 1 ? 5 : 4;
  for (size_t d = 0; product.window && d < 2; ++d) {
    Problem::Axis& axis = d == 0 ? problem.h : problem.w;
    axis.outputs = product.window->outputs[d];
    axis.taps = product.window->taps[d];
    axis.stride = product.window->stride[d];
    axis.dilation = product.window->dilation[d];
    axis.before = product.window->before[d];
  }
  return problem;
}

}  // namespace

bool suits_tiles(const Job& job, const TiledProduct& product) {
  return job.planner.gpu.architecture == 90 && is_half(job.outputs[0].type.dtype) &&
         (product.groups == 1 || (product.channels % kAlignedPitch == 0 &&
                                  product.columns / product.groups % kAlignedPitch == 0)) &&
         (!product.window || can_map_windows(*product.window, product.groups)) &&
         choose_tiling(job.planner.gpu, product, job.follower).has_value();
}

void add_tiled_product(const Job& job, TiledProduct product) {
  const Tiling tiling = *choose_tiling(job.planner.gpu, product, job.follower);
  const int64_t all_channels = product.channels * product.groups, taps = product.taps();
  const std::optional<Window>& window = product.window;
  const int64_t pixels = window ? window->batch * element_count(window->inputs) : product.rows;
  const bool by_rows = product.is_right_by_rows;
  product.left = aligned_lines(job, job.inputs[0], product.left, pixels, all_channels);
  product.right = aligned_lines(job, job.inputs[1], product.right,
                                by_rows ? product.channels : product.columns * taps,
                                by_rows ? product.columns : product.channels);

  const int64_t pitch = product.right.pitch,
                panel = by_rows ? std::gcd<int64_t>(tiling.columns, 64) : 0;
  const MakeMap map_left =
      window ? map_of_windows(*window, product.groups, product.channels, product.left.pitch,
                              tiling.depth, tiling.rows)
             : map_of_tiles(
                   {pixels, product.groups, product.channels},
                   {product.left.pitch, product.groups > 1 ? product.channels : product.left.pitch},
                   tiling.rows, tiling.depth);
  const MakeMap map_right = by_rows
                                ? map_of_tiles({product.channels, 1, product.columns},
                                               {pitch, pitch}, tiling.depth, panel)
                                : map_of_tiles({product.columns, taps, product.channels},
                                               {taps * pitch, pitch}, tiling.columns, tiling.depth);

  const int64_t width = epilogue_width(job), workers = 2 * tiling.rows;
  const int64_t passes = divide_up(tiling.rows / tiling.splits * tiling.columns / width, workers);
  std::vector<Ref> arguments = {product.left.start, product.right.start};
  Source source =
      begin_with_epilogue(job, {divide_up(passes, divide_up(passes, 4)), width}, arguments);
  source.number("kRows", tiling.rows).number("kColumns", tiling.columns);
  source.number("kDepth", tiling.depth).number("kStages", tiling.stages);
  source.number("kSplits", tiling.splits).number("kPanel", panel);
  source.number("kBarriersAt", tiling.buffer_bytes())
      .number("kBlocksTogether", tiling.blocks_together());
  source.line("#define CLUSTER ", tiling.splits > 1 ? "__cluster_dims__(kSplits, 1, 1)" : "");
  define_multiply_tiles(source, job.outputs[0].type.dtype, tiling.columns, by_rows);
  source.include("copy_engine").include("products_tiled");

  const Problem problem = problem_of(job, product, tiling);
  const int64_t blocks = tiling.blocks(product);
  job.planner.add_kernel(source, "tiled_product",
                         Grid::of_blocks(blocks, workers + 32, tiling.shared_bytes()).early(),
                         std::move(arguments), [=](void* record, const Address* at) {
                           Problem* placed = new (record) Problem(problem);
                           map_left(placed->left, at[0]);
                           map_right(placed->right, at[1]);
                         });
}

}  // namespace mg::cuda
