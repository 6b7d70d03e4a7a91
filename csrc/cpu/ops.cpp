#include "cpu/ops.h"

#include <unordered_map>

#include "cpu/dense/dense_kernel.h"
#include "cpu/dense/products_vector.h"
#include "cpu/kernels/kernels.h"
#include "graph/op.h"
#include "passes/vector_products.h"

namespace mg::cpu {
namespace {

using L = LaneOp;
using Types = const std::vector<TensorType>&;

// These go by the type of the first operand.
bool any_type(const Node&, Types) { return true; }
bool floats(const Node&, Types inputs) { return is_float(inputs[0].dtype); }
bool integers(const Node&, Types inputs) { return is_integer(inputs[0].dtype); }
bool numbers(const Node& node, Types inputs) {
  return floats(node, inputs) || integers(node, inputs);
}
bool bits(const Node&, Types inputs) { return !is_inexact(inputs[0].dtype); }
bool complexes(const Node&, Types inputs) { return is_complex(inputs[0].dtype); }
bool ordered(const Node& node, Types inputs) { return !complexes(node, inputs); }
bool plain_numbers(const Node&, Types inputs) { return is_plain_number(inputs[0].dtype); }
bool between_reals(const Node& node, Types inputs) {
  return ordered(node, inputs) && !is_complex(node.outputs[0].dtype);
}

constexpr CpuOp access(std::string_view name) { return {name, any_type}; }
constexpr CpuOp function(std::string_view name, LaneOp op) {
  return {name, floats, {Form::Direct, op}};
}
constexpr CpuOp reduction(std::string_view name, Supports* supports, ReduceOp op) {
  return {name, supports, {.form = Form::Reduction, .reduction = op}};
}
constexpr CpuOp kernel(std::string_view name, Supports* supports, Prepare* prepare,
                       ReadsStrided* reads_strided = nullptr) {
  return {name, supports, {}, prepare, reads_strided};
}

constexpr CpuOp kOps[] = {
    access("iota"),
    access("reshape"),
    access("broadcast_to"),
    access("transpose"),
    access("slice"),
    access("slice_update"),
    access("concatenate"),

    function("square", L::Square),
    function("sqrt", L::Sqrt),
    function("floor", L::Floor),
    function("ceil", L::Ceil),
    function("trunc", L::Trunc),
    function("rint", L::Rint),
    function("exp", L::Exp),
    function("exp2", L::Exp2),
    function("expm1", L::Expm1),
    function("log", L::Log),
    function("log2", L::Log2),
    function("log10", L::Log10),
    function("log1p", L::Log1p),
    function("sin", L::Sin),
    function("cos", L::Cos),
    function("tan", L::Tan),
    function("arcsin", L::Arcsin),
    function("arccos", L::Arccos),
    function("arctan", L::Arctan),
    function("sinh", L::Sinh),
    function("cosh", L::Cosh),
    function("arcsinh", L::Arcsinh),
    function("arccosh", L::Arccosh),
    function("arctanh", L::Arctanh),
    function("erf", L::Erf),
    function("erfc", L::Erfc),
    function("divide", L::Divide),
    function("arctan2", L::Arctan2),
    function("sigmoid_derivative", L::SigmoidDerivative),
    function("relu", L::Relu),
    function("sigmoid", L::Sigmoid),
    function("tanh", L::Tanh),
    function("gelu", L::Gelu),
    function("gelu_derivative", L::GeluDerivative),
    function("gelu_tanh", L::GeluTanh),
    {"power", floats, {Form::Power, L::Power}},
    {"reciprocal", floats, {Form::Reciprocal}},
    {"rsqrt", floats, {Form::Rsqrt}},
    {"isnan", floats, {Form::IsNan}},

    {"add", numbers, {Form::Wrapping, L::Add, L::IntAdd}},
    {"subtract", numbers, {Form::Wrapping, L::Subtract, L::IntSubtract}},
    {"multiply", numbers, {Form::Wrapping, L::Multiply, L::IntMultiply}},
    {"fmod", numbers, {Form::Direct, L::Fmod, L::IntFmod, L::UIntRemainder}},
    {"floor_divide", integers, {Form::Direct, L::End, L::IntFloorDivide, L::UIntDivide}},
    {"remainder", integers, {Form::Direct, L::End, L::IntRemainder, L::UIntRemainder}},
    {"negative", numbers, {Form::Negative}},
    {"abs", numbers, {Form::Abs}},
    {"sign", numbers, {Form::Sign}},
    {"maximum", ordered, {Form::Extreme, L::Maximum, L::IntMaximum}},
    {"minimum", ordered, {Form::Extreme, L::Minimum, L::IntMinimum}},

    {"left_shift", integers, {Form::Wrapping, L::End, L::ShiftLeft}},
    {"right_shift", integers, {Form::Direct, L::End, L::IntShiftRight, L::ShiftRight}},
    {"bitwise_and", bits, {Form::Bitwise, L::End, L::And}},
    {"bitwise_or", bits, {Form::Bitwise, L::End, L::Or}},
    {"bitwise_xor", bits, {Form::Bitwise, L::End, L::Xor}},
    {"invert", bits, {Form::Invert}},
    {"equal", ordered, {Form::Equal}},
    {"not_equal", ordered, {Form::NotEqual}},
    {"less", ordered, {Form::Less}},
    {"less_equal", ordered, {Form::LessEqual}},
    {"where", any_type, {Form::Where}},

    {"cast", between_reals, {Form::Cast}},
    {"bitcast", between_reals, {Form::Bitcast}},
    {"real", complexes, {Form::Real}},
    {"imag", complexes, {Form::Imag}},
    {"complex", any_type, {Form::Complex}},

    reduction("sum", numbers, ReduceOp::Sum),
    reduction("prod", numbers, ReduceOp::Product),
    reduction("max", ordered, ReduceOp::Maximum),
    reduction("min", ordered, ReduceOp::Minimum),
    reduction("argmax", ordered, ReduceOp::ArgMaximum),
    reduction("argmin", ordered, ReduceOp::ArgMinimum),

    kernel("take", any_type, prepare_take),
    kernel("take_along_axis", any_type, prepare_take_along_axis),
    kernel("scatter_along_axis", supports_scatter, prepare_scatter, scatter_reads_strided),
    kernel("scan", plain_numbers, prepare_scan),
    kernel("sort", numbers, prepare_sort),
    kernel("partition", supports_keys, prepare_partition),
    kernel("order_statistics", supports_keys, prepare_order_statistics),
    kernel("searchsorted", supports_keys, prepare_searchsorted),
    kernel("isin", supports_keys, prepare_isin),
    kernel("interp", supports_keys, prepare_interp),
    kernel("nonzero", supports_nonzero, prepare_nonzero),
    kernel("fft", any_type, prepare_fft),
    kernel("rfft", plain_numbers, prepare_rfft),
    kernel("quantize_to_fit", supports_quantize_to_fit, prepare_quantize_to_fit),
    kernel("softmax", supports_softmax, prepare_softmax),
    kernel("log_softmax", supports_softmax, prepare_log_softmax),
    kernel("logsumexp", supports_logsumexp, prepare_logsumexp),
    kernel("var", supports_variance, prepare_variance),
    kernel("std", supports_variance, prepare_variance),
    kernel("channel_moments", supports_channel_moments, prepare_channel_moments,
           channel_moments_read_strided),
    kernel("layer_norm", supports_row_norm, prepare_row_norm),
    kernel("rms_norm", supports_row_norm, prepare_row_norm),
    kernel("row_norm_grad", supports_row_norm, prepare_row_norm_grad),

    kernel("matmul", supports_matmul, prepare_matmul, matmul_reads_strided),
    kernel("quantized_matmul", supports_quantized_matmul, prepare_quantized_matmul),
    kernel("byte_matmul", any_type, prepare_byte_matmul),
    kernel("conv", supports_conv, prepare_conv),
    kernel("conv_input_grad", supports_input_grad, prepare_input_grad),
    kernel("conv_weight_grad", supports_conv, prepare_weight_grad),
    kernel("max_pool", has_four_float_axes, prepare_max_pool),
    kernel("max_pool_grad", has_four_float_axes, prepare_max_pool_grad),
    kernel("avg_pool", has_four_float_axes, prepare_avg_pool),
    kernel("group_norm", supports_group_norm, prepare_group_norm),
    kernel("interpolate", supports_interpolate, prepare_interpolate),
    kernel("attention", supports_attention, prepare_attention, attention_reads_strided),
    kernel("attention_grad", supports_attention_grad, prepare_attention_grad,
           attention_reads_strided),

    kernel("solve", any_type, prepare_solve),
    kernel("inverse", any_type, prepare_solve),
    kernel("triangular_solve", any_type, prepare_triangular_solve),
    kernel("det", any_type, prepare_determinant),
    kernel("slogdet", any_type, prepare_determinant),
    kernel("cholesky", any_type, prepare_cholesky),
    kernel("householder_qr", any_type, prepare_householder_qr),
    kernel("householder_product", any_type, prepare_householder_product),
    kernel("lstsq", any_type, prepare_lstsq),
    kernel("svd", any_type, prepare_svd),
    kernel("eigh", any_type, prepare_eigh),
    kernel("eig", any_type, prepare_eig),
};

using OpIndex = std::unordered_map<std::string_view, const CpuOp*>;

OpIndex checked_index() {
  OpIndex index;
  for (const CpuOp& op : kOps) {
    if (!index.emplace(op_named(op.name).name, &op).second) {
      fail(ErrorKind::Runtime, "the CPU lists op '", op.name, "' twice");
    }
  }
  static constexpr CpuOp kPair = kernel("product_pair", any_type, prepare_product_pair);
  index.emplace(kProductPair.name, &kPair);
  return index;
}

}  // namespace

const CpuOp* find_cpu_op(std::string_view name) {
  // Never destroyed: worker threads may outlive static destructors.
  static const OpIndex* index = new OpIndex(checked_index());
  constexpr std::string_view kChannelsLast = "_nhwc";
  if (name.ends_with(kChannelsLast)) name.remove_suffix(kChannelsLast.size());
  const auto found = index->find(name);
  return found == index->end() ? nullptr : found->second;
}

}  // namespace mg::cpu
