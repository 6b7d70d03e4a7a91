#include <unordered_map>

#include "cuda/compile.h"
#include "cuda/ops/ops.h"
#include "graph/rule.h"

namespace mg::cuda {
namespace {

// By op, the types that its first operand may have.
using Table = std::unordered_map<std::string_view, unsigned>;

Table make_table() {
  Table table;
  const auto add = [&](unsigned dtypes, std::initializer_list<std::string_view> names) {
    for (std::string_view name : names) table[name] = dtypes;
  };
  add(kAnyDType, {"where", "iota", "reshape", "broadcast_to", "transpose", "slice", "slice_update",
                  "concatenate", "take", "take_along_axis", "scatter_along_axis"});
  add(kOrdered,
      {"equal", "not_equal", "less", "less_equal", "cast", "max", "min", "argmax", "argmin"});
  add(kReals, {"add", "subtract", "multiply", "negative", "abs", "sign", "fmod", "maximum",
               "minimum", "bitcast", "relu", "square", "sum", "prod", "scan", "sort", "top_k"});
  add(kIntegers, {"floor_divide", "remainder", "left_shift", "right_shift"});
  add(kBool | kIntegers, {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"});
  add(kFloats, {"divide",  "arctan2", "power",  "floor",     "ceil",  "trunc",      "rint",
                "sqrt",    "exp",     "exp2",   "expm1",     "log",   "log2",       "log10",
                "log1p",   "sin",     "cos",    "tan",       "sinh",  "cosh",       "tanh",
                "arcsin",  "arccos",  "arctan", "erf",       "erfc",  "arcsinh",    "arccosh",
                "arctanh", "sigmoid", "gelu",   "gelu_tanh", "rsqrt", "reciprocal", "isnan"});
  add(kSingle, {"complex", "rfft", "inverse"});
  add(kFloats, {"matmul", "conv", "conv_input_grad", "conv_weight_grad", "max_pool", "avg_pool",
                "max_pool_grad"});
  add(kComplex, {"real", "imag", "fft", "irfft"});
  return table;
}

}  // namespace

bool supports_op(const Gpu& gpu, const Node& node, const std::vector<TensorType>& inputs) {
  static const Table* table = new Table(make_table());
  if (node.is("attention")) return supports_attention(gpu, inputs);
  const auto found = table->find(node.name());
  if (found == table->end()) return false;
  const DType result = node.outputs[0].dtype, dtype = inputs.empty() ? result : inputs[0].dtype;
  if (!(found->second & set_of(dtype))) return false;
  if (node.is("cast")) return !is_complex(result);
  if (node.is("top_k")) return node.attrs.integer("k") > 1;  // argmax can be fused
  if (node.is("rfft")) return has_small_factors(inputs[0].shape.back());
  if (node.is("irfft")) return has_small_factors(node.outputs[0].shape.back());
  if (node.is("scatter_along_axis")) {
    return (set_of(dtype) & kReals) || node.attrs.text("combine") == "set";
  }
  if (node.name().starts_with("conv")) return inputs[0].rank() == 4 || inputs[0].rank() == 5;
  if (node.is("max_pool_grad")) {
    constexpr int64_t kMostTaps = 9;  // its kernel searches a window once for each of its inputs
    return inputs[0].rank() <= 5 && element_count(node.attrs.ints("kernel")) <= kMostTaps;
  }
  return !node.name().ends_with("_pool") || inputs[0].rank() <= 5;
}

}  // namespace mg::cuda
