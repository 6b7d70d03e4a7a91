#include "ops/attention.h"
#include "cuda/ops/ops.h"

namespace mg::cuda {
namespace {

constexpr int64_t kTile = 64, kThreads = 128;  // as in device/attention.cu
constexpr int64_t kWidest = 128;

// The operand with rows that start on whole vectors.
Operand in_vectors(Planner& planner, const Operand& operand) {
  bool is_aligned = operand.start.alignment() == kVectorBytes && operand.strides[3] == 1;
  for (size_t d = 0; d < 3; ++d)
    is_aligned &= operand.strides[d] >= 0 && operand.strides[d] % 8 == 0;
  return is_aligned ? operand : contiguous_copy(planner, operand);
}

}  // namespace

bool supports_attention(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs) {
  const auto fits = [](const TensorType& type) {
    return type.shape.back() % 16 == 0 && type.shape.back() <= kWidest;
  };
  return gpu.has_bfloat16_cores() && AttentionForm(node, inputs).is_plain() && fits(inputs[0]) &&
         fits(inputs[2]);
}

// All but the mask.
bool attention_reads(const Node&, size_t input, const TensorType&, const Ints&) {
  return input < 3;
}

void add_attention(const Job& job) {
  const Shape& shape = job.outputs[0].type.shape;
  const bool has_mask = job.inputs.size() > 3;
  Source source;
  source.type("T", job.outputs[0].type.dtype).number("kHeads", shape[1]);
  source.number("kQueries", shape[2]).number("kKeys", job.inputs[1].type.shape[2]);
  source.number("kDepth", job.inputs[0].type.shape[3]).number("kWidth", shape[3]);
  source.number("kScaleBits", element_bits(job.node.attrs.real("scale"), DType::Float32));
  source.number("kIsCausal", job.node.attrs.flag("causal")).number("kHasMask", has_mask);

  std::vector<Ref> arguments = {job.outputs[0].start};
  const auto add_operand = [&](std::string_view name, const Operand& operand) {
    const size_t missing = 4 - operand.type.rank();
    for (size_t d = 0; d < 4; ++d) {
      const bool repeats = d < missing || operand.type.shape[d - missing] == 1;
      source.number(text(name, d), repeats ? 0 : operand.strides[d - missing]);
    }
    arguments.push_back(operand.start);
  };
  add_operand("kQ", in_vectors(job.planner, job.inputs[0]));
  add_operand("kK", in_vectors(job.planner, job.inputs[1]));
  add_operand("kV", in_vectors(job.planner, job.inputs[2]));
  add_operand("kM", has_mask ? job.inputs[3] : Operand{});
  source.include_tensor_cores(job.outputs[0].type.dtype).include("attention");
  const int64_t blocks = shape[0] * shape[1] * divide_up(shape[2], kTile);
  job.planner.add_kernel(source, "attention", Grid::of_blocks(blocks, kThreads),
                         std::move(arguments));
}

}  // namespace mg::cuda
