#include <algorithm>
#include <numeric>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/ops.h"
#include "ops/attention.h"
#include "passes/heads_inside.h"

namespace mg::cuda {
namespace {

using Form = AttentionForm;

// As in device/tiles.cu and device/attention_gradient.cu.
constexpr int64_t kTile = 64, kTeam = 128, kPanelBytes = 8192, kNotesBytes = 1024;
constexpr int64_t kWidest = 256, kWidestForGradient = 128;
constexpr int64_t kMostVectorQueries = 8;
constexpr int64_t kMostSplits = 32, kFewestSplitTiles = 8;
constexpr int64_t kCachedBytes = 16 << 20;

int64_t tile_bytes(const TensorType& type) { return divide_up(type.shape[3], kTile) * kPanelBytes; }

// The operand with rows that start on whole vectors.
Operand in_vectors(Planner& planner, const Operand& operand) {
  bool is_aligned = operand.start.alignment() == kVectorBytes && operand.strides[3] == 1;
  for (size_t d = 0; d < 3; ++d)
    is_aligned &= operand.strides[d] * itemsize(operand.type.dtype) % kVectorBytes == 0;
  return is_aligned ? operand : contiguous_copy(planner, operand);
}

// The operands, and the definitions that device/attention_scores.cu needs of them.
struct Attention {
  explicit Attention(const Job& given)
      : job(given),
        form(job.node, types()),
        q(in_vectors(job.planner, job.inputs[Form::kQuery])),
        k(in_vectors(job.planner, job.inputs[Form::kKey])),
        v(in_vectors(job.planner, job.inputs[Form::kValue])),
        mask(form.has_mask ? job.inputs[Form::kMask] : Operand{}),
        counts(form.has_counts ? job.inputs[form.counts_input()] : Operand{}) {
    const Attrs& attrs = job.node.attrs;
    common.type("T", q.type.dtype).number("kBatch", batch).number("kHeads", heads);
    common.number("kKeyHeads", key_heads).number("kQueries", queries).number("kKeys", keys);
    common.number("kDepth", q.type.shape[3]).number("kWidth", v.type.shape[3]);
    common.number("kScaleBits", element_bits(attrs.real("scale"), DType::Float32));
    common.number("kIsCausal", attrs.flag("causal")).number("kIsGuarded", form.is_guarded);
    common.number("kHasMask", form.has_mask).number("kHasCounts", form.has_counts);
    common.number("kHasFloor", form.has_mask && form.has_floor);
    common.number("kFloorBits",
                  form.has_floor ? element_bits(attrs.real("floor"), q.type.dtype) : 0);
    common.number("kMaskHasPairs", mask_has_pairs());
    const int64_t head_bytes = (k.type.nbytes() + v.type.nbytes()) / (batch * key_heads);
    common.number("kSection", std::max<int64_t>(1, kCachedBytes / head_bytes));
    common.include("attention_layout");
    describe("Q", q), describe("K", k), describe("V", v), describe("M", mask),
        describe("C", counts);
    common.include("attention_queries");
  }

  void describe(std::string_view name, const Operand& operand) {
    const auto stride = [&](size_t d) {
      return d < operand.type.rank() && operand.type.shape[d] > 1 ? operand.strides[d] : 0;
    };
    common.line("using ", name, " = Layout<", stride(0), ", ", stride(1), ", ", stride(2), ", ",
                stride(3), ">;");
  }

  Ref describe_output(std::string_view name, size_t index) {
    Operand output = job.outputs[index];
    if (has_heads_inside(job.node, index)) {
      output.type.shape = permuted(output.type.shape, kHeadsInside);
      output.strides = permuted(output.strides, kHeadsInside);
    }
    describe(name, output);
    return output.start;
  }

  // Two teams share the tiles that pass, if that leaves enough blocks and they have room.
  int64_t team_count(int64_t matrices, int64_t rows, int64_t own_bytes,
                     int64_t passing_bytes) const {
    const Gpu& gpu = job.planner.gpu;
    const bool has_room = 2 * (own_bytes + passing_bytes) <= gpu.shared_bytes;
    const bool is_busy = matrices * divide_up(rows, 2 * kTile) >= 2 * gpu.processor_count;
    return rows > kTile && has_room && is_busy ? 2 : 1;
  }

  // `resident`: how many teams' registers a multiprocessor should have room for.
  Source source(int64_t teams, int64_t resident) const {
    Source all = common;
    all.number("kTeams", teams).number("kResident", std::max<int64_t>(1, resident / teams));
    return all.include_tensor_cores(q.type.dtype).include("tiles").include("attention_scores");
  }

  std::vector<TensorType> types() const {
    std::vector<TensorType> all;
    for (const Operand& input : job.inputs) all.push_back(input.type);
    return all;
  }

  bool mask_has_pairs() const {
    if (!form.has_mask || mask.type.shape[3] % 2 != 0 || mask.strides[3] != 1) return false;
    return std::gcd(std::gcd(mask.strides[0], mask.strides[1]),
                    std::gcd(mask.strides[2], mask.start.alignment() / 2)) %
               2 ==
           0;
  }

  const Job& job;
  const Form form;
  const Operand q, k, v, mask, counts;
  const int64_t batch = q.type.shape[0], heads = q.type.shape[1], queries = q.type.shape[2];
  const int64_t key_heads = k.type.shape[1], keys = k.type.shape[2];
  const int64_t pair_bytes = tile_bytes(k.type) + tile_bytes(v.type);
  const bool is_narrow = pair_bytes == 2 * kPanelBytes;
  Source common;
};

bool suits_vectors(const Node& node, const std::vector<TensorType>& inputs) {
  const auto fits = [](const TensorType& type) {
    return type.shape[3] * itemsize(type.dtype) % kVectorBytes == 0 && type.shape[3] <= kWidest;
  };
  return node.is("attention") && inputs[Form::kQuery].shape[2] <= kMostVectorQueries &&
         fits(inputs[Form::kKey]) && fits(inputs[Form::kValue]);
}

bool suits_tiles(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs) {
  const bool is_gradient = node.is("attention_grad");
  if (is_gradient && (!node.attrs.flag("statistics") || node.attrs.flag("mask_grad"))) return false;
  const auto fits = [&](const TensorType& type) {
    return type.shape[3] % 8 == 0 && type.shape[3] <= (is_gradient ? kWidestForGradient : kWidest);
  };
  const TensorType &k = inputs[Form::kKey], &v = inputs[Form::kValue];
  return gpu.has_bfloat16_cores() && is_half(k.dtype) && fits(k) && fits(v) &&
         3 * (tile_bytes(k) + tile_bytes(v)) + 2 * kNotesBytes <= gpu.shared_bytes;
}

struct Forward {
  Source source;
  Grid grid;
  int64_t splits;  // of each query's keys among blocks
};

Forward forward_by_tiles(const Attention& a) {
  const int64_t packed = a.queries < kTile ? a.heads / a.key_heads : 1;
  const int64_t matrices = a.batch * a.heads / packed, rows = packed * a.queries;
  const int64_t teams = a.team_count(matrices, rows, tile_bytes(a.q.type), a.pair_bytes);
  const int64_t blocks = matrices * divide_up(rows, teams * kTile),
                key_tiles = divide_up(a.keys, kTile);
  int64_t splits =
      std::min({kMostSplits, key_tiles, 2 * a.job.planner.gpu.processor_count / blocks});
  if (splits < 3 || key_tiles < kFewestSplitTiles) splits = 1;
  Source source = a.source(teams, a.is_narrow ? 4 : 2);
  source.number("kPacked", packed)
      .number("kSplits", splits)
      .include("attention_parts")
      .include("attention");
  const int64_t shared_bytes = teams * tile_bytes(a.q.type) + 2 * a.pair_bytes;
  return {source, Grid::of_blocks(blocks * splits, teams * kTeam, shared_bytes), splits};
}

Forward forward_by_vectors(const Attention& a) {
  constexpr int64_t kHeld = 4, kMostThreads = 512;
  constexpr int64_t kBytesAlone =
      512 << 10;  // that a block reads in the time of a second kernel or two
  const int64_t item = itemsize(a.q.type.dtype), rows = a.batch * a.heads * a.queries;
  const int64_t depth = a.k.type.shape[3], width = a.v.type.shape[3];
  const int64_t lanes =
      std::min<int64_t>(32, power_of_two(std::max(depth, width) * item / kVectorBytes));
  const int64_t threads =
      std::clamp<int64_t>(lanes * power_of_two(divide_up(a.keys, kHeld)), 32, kMostThreads);
  const int64_t wanted = divide_up(a.keys * (depth + width) * item, kBytesAlone);
  const int64_t splits = std::clamp<int64_t>(2 * a.job.planner.gpu.processor_count / rows, 1,
                                             std::min(wanted, kMostSplits));
  Source source = a.common;
  source.number("kThreads", threads)
      .number("kLanes", lanes)
      .number("kHeld", kHeld)
      .number("kSplits", splits);
  return {source.include("attention_parts").include("attention_vector"),
          Grid::of_blocks(rows * splits, threads), splits};
}

}  // namespace

bool supports_attention(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs) {
  return suits_vectors(node, inputs) || suits_tiles(gpu, node, inputs);
}

// All but the statistics, which a gradient takes last.
bool attention_reads(const Node& node, size_t input, const TensorType&, const Ints& strides) {
  return !(node.is("attention_grad") && input + 1 == node.inputs.size()) &&
         *std::min_element(strides.begin(), strides.end()) >= 0;
}

void add_attention(const Job& job) {
  Attention a(job);
  const Gpu& gpu = job.planner.gpu;
  const int64_t rows = a.batch * a.heads * a.queries, width = a.v.type.shape[3];
  // Tiles read the keys once for many queries, but take longer to start.
  const bool has_few = rows <= gpu.processor_count;
  const bool by_vectors =
      suits_vectors(job.node, a.types()) && (has_few || !suits_tiles(gpu, job.node, a.types()));
  const Ref y = a.describe_output("Y", 0),
            statistics = a.form.has_statistics ? job.outputs[1].start : Ref{};
  a.common.number("kHasStatistics", a.form.has_statistics);
  const Forward forward = by_vectors ? forward_by_vectors(a) : forward_by_tiles(a);
  const Ref parts = job.planner.workspace(
      forward.splits > 1 ? rows * forward.splits * (width + 2) * sizeof(float) : 0);
  job.planner.add_kernel(
      forward.source, by_vectors ? "vector_attention" : "attention", forward.grid.early(),
      {y, statistics, parts, a.q.start, a.k.start, a.v.start, a.mask.start, a.counts.start});
  if (forward.splits == 1) return;
  job.planner.add_kernel(forward.source, "join_keys", Grid::covering(rows * width).early(),
                         {y, statistics, parts});
}

void add_attention_gradient(const Job& job) {
  Attention a(job);
  Planner& planner = job.planner;
  const size_t first = a.form.gradient_input();
  const Operand dy = in_vectors(planner, job.inputs[first]),
                y = in_vectors(planner, job.inputs[first + 1]);
  a.describe("DY", dy), a.describe("Y", y);
  const Ref dq = a.describe_output("DQ", 0), dk = a.describe_output("DK", 1),
            dv = a.describe_output("DV", 2);
  const Ref notes =
      planner.workspace(a.batch * a.heads * divide_up(a.queries, kTile) * kNotesBytes);
  const auto add = [&](std::string entry, int64_t matrices, int64_t rows, int64_t resident,
                       std::vector<Ref> arguments) {
    const int64_t passing_bytes = a.pair_bytes + kNotesBytes;
    const int64_t teams =
        resident % 2 ? 1 : a.team_count(matrices, rows, a.pair_bytes, passing_bytes);
    const Grid grid = Grid::of_blocks(matrices * divide_up(rows, teams * kTile), teams * kTeam,
                                      teams * a.pair_bytes + 2 * passing_bytes);
    Source source = a.source(teams, resident);
    source.include("attention_gradient").include("attention_" + entry);
    planner.add_kernel(source, std::move(entry), grid.early(), std::move(arguments));
  };
  add("query_gradient", a.batch * a.heads, a.queries, a.is_narrow && !a.form.has_mask ? 4 : 2,
      {dq, notes, a.q.start, a.k.start, a.v.start, a.mask.start, a.counts.start, dy.start, y.start,
       job.inputs[first + 2].start});
  add("key_gradients", a.batch * a.key_heads, a.keys, a.is_narrow && !a.form.has_mask ? 3 : 2,
      {dk, dv, notes, a.q.start, a.k.start, a.v.start, a.mask.start, dy.start});
}

}  // namespace mg::cuda
