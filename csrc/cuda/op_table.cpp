#include "cuda/op_table.h"

#include <unordered_map>

namespace mg::cuda {
namespace {

using Types = std::vector<TensorType>;

constexpr unsigned kFactorised = kSingle | kDouble | kComplex;

bool gives_real(const Gpu&, const Node& node, const Types&) {
  return !is_complex(node.outputs[0].dtype);
}

bool sets_or_is_real(const Gpu&, const Node& node, const Types& inputs) {
  return (set_of(inputs[0].dtype) & kReals) || node.attrs.text("combine") == "set";
}

// The largest alone is an argmax, which can be fused.
bool keeps_several(const Gpu&, const Node& node, const Types&) {
  return node.attrs.integer("k") > 1;
}

bool input_has_small_factors(const Gpu&, const Node&, const Types& inputs) {
  return has_small_factors(inputs[0].shape.back());
}

bool result_has_small_factors(const Gpu&, const Node& node, const Types&) {
  return has_small_factors(node.outputs[0].shape.back());
}

bool has_two_or_three_spatial_axes(const Gpu&, const Node&, const Types& inputs) {
  return inputs[0].rank() == 4 || inputs[0].rank() == 5;
}

bool has_up_to_three_spatial_axes(const Gpu&, const Node&, const Types& inputs) {
  return inputs[0].rank() <= 5;
}

bool has_small_window(const Gpu& gpu, const Node& node, const Types& inputs) {
  constexpr int64_t kMostTaps = 256;  // the kernel numbers them in a byte
  return has_up_to_three_spatial_axes(gpu, node, inputs) &&
         element_count(node.attrs.ints("kernel")) <= kMostTaps;
}

bool has_byte_cores(const Gpu& gpu, const Node&, const Types&) { return gpu.has_bfloat16_cores(); }

bool reads_any_strides(const Node&, size_t, const TensorType&, const Ints&) { return true; }

constexpr OpKernel reduction(std::string_view name, unsigned dtypes, std::string_view device_name) {
  return {.name = name, .dtypes = dtypes, .reduction = device_name};
}

constexpr OpKernel whole(std::string_view name, unsigned dtypes, decltype(OpKernel::add) add,
                         decltype(OpKernel::accepts) accepts = nullptr,
                         decltype(OpKernel::reads_strided) reads_strided = nullptr) {
  return {name, dtypes, {}, {}, add, accepts, reads_strided};
}

constexpr OpKernel with_epilogue(OpKernel kernel) {
  kernel.has_epilogue = true;
  return kernel;
}

constexpr OpKernel kKernels[] = {
    {"iota", kAnyDType},
    {"reshape", kAnyDType},
    {"broadcast_to", kAnyDType},
    {"transpose", kAnyDType},
    {"slice", kAnyDType},
    {"slice_update", kAnyDType},
    {"concatenate", kAnyDType},

    {"where", kAnyDType, "x ? y : z"},
    {.name = "cast", .dtypes = kOrdered, .formula = "to_convert(a)", .accepts = gives_real},
    {"bitcast", kReals, "bit_cast<Result>(x)"},
    {"complex", kSingle | kDouble, "Result{a, b}"},
    {"real", kComplex, "a.re"},
    {"imag", kComplex, "a.im"},

    {"equal", kOrdered, "a == b"},
    {"not_equal", kOrdered, "a != b"},
    {"less", kOrdered, "a < b"},
    {"less_equal", kOrdered, "a <= b"},
    {"isnan", kFloats, "a != a"},
    {"bitwise_and", kBool | kIntegers, "a & b"},
    {"bitwise_or", kBool | kIntegers, "a | b"},
    {"bitwise_xor", kBool | kIntegers, "a ^ b"},
    {"invert", kBool | kIntegers, "inverted(a)"},
    {"left_shift", kIntegers, "u64(b) < 8 * sizeof(T) ? T(wrapping(a) << b) : T(0)"},
    {"right_shift", kIntegers, "u64(b) < 8 * sizeof(T) ? T(a >> b) : a < 0 ? T(-1) : T(0)"},

    {"add", kReals, "plus(a, b)"},
    {"subtract", kReals, "wrapping(a) - wrapping(b)"},
    {"multiply", kReals, "times(a, b)"},
    {"square", kReals, "times(a, a)"},
    {"negative", kReals, "-wrapping(a)"},
    {"abs", kReals, "magnitude(a)"},
    {"sign", kReals, "a > 0 ? T(1) : a < 0 ? T(-1) : a == 0 ? T(0) : a"},
    {"maximum", kReals, "larger(a, b)"},
    {"minimum", kReals, "smaller(a, b)"},
    {"fmod", kReals, "truncated_remainder(a, b)"},
    {"remainder", kIntegers, "truncated_remainder(a, b) + (rounds_up(a, b) ? b : T(0))"},
    {"floor_divide", kIntegers, "floored_quotient(a, b)"},
    {"divide", kFloats, "a / b"},
    {"reciprocal", kFloats, "1 / a"},
    {"power", kFloats, "pow(a, b)"},
    {"arctan2", kFloats, "atan2(a, b)"},
    {"floor", kFloats, "floor(a)"},
    {"ceil", kFloats, "ceil(a)"},
    {"trunc", kFloats, "trunc(a)"},
    {"rint", kFloats, "rint(a)"},
    {"sqrt", kFloats, "sqrt(a)"},
    {"rsqrt", kFloats, "rsqrt(a)"},
    {"exp", kFloats, "exp(a)"},
    {"exp2", kFloats, "exp2(a)"},
    {"expm1", kFloats, "expm1(a)"},
    {"log", kFloats, "log(a)"},
    {"log2", kFloats, "log2(a)"},
    {"log10", kFloats, "log10(a)"},
    {"log1p", kFloats, "log1p(a)"},
    {"sin", kFloats, "sin(a)"},
    {"cos", kFloats, "cos(a)"},
    {"tan", kFloats, "tan(a)"},
    {"arcsin", kFloats, "asin(a)"},
    {"arccos", kFloats, "acos(a)"},
    {"arctan", kFloats, "atan(a)"},
    {"sinh", kFloats, "sinh(a)"},
    {"cosh", kFloats, "cosh(a)"},
    {"tanh", kFloats, "tanh(a)"},
    {"arcsinh", kFloats, "asinh(a)"},
    {"arccosh", kFloats, "acosh(a)"},
    {"arctanh", kFloats, "atanh(a)"},
    {"erf", kFloats, "erf(a)"},
    {"erfc", kFloats, "erfc(a)"},

    {"relu", kReals, "a < 0 ? T(0) : a"},
    {"sigmoid", kFloats, "over_one_plus_exp<Result>(T(1), -a)"},
    {"gelu", kFloats, "a * normal_share<Result>(a)"},
    {"gelu_derivative", kFloats, "slope_of_gelu(a)"},
    {"gelu_tanh", kFloats,
     "over_one_plus_exp<Result>(a, T(-1.5957691216057308) * (a + T(0.044715) * a * a * a))"},

    reduction("sum", kReals, "reduce_sum"),
    reduction("prod", kReals, "reduce_prod"),
    reduction("max", kOrdered, "reduce_max"),
    reduction("min", kOrdered, "reduce_min"),
    reduction("argmax", kOrdered, "reduce_argmax"),
    reduction("argmin", kOrdered, "reduce_argmin"),

    whole("take", kAnyDType, add_take),
    whole("take_along_axis", kAnyDType, add_take_along_axis),
    whole("scatter_along_axis", kAnyDType, add_scatter, sets_or_is_real, scatter_reads),
    whole("scan", kReals, add_scan),
    whole("sort", kReals, add_sort),
    whole("top_k", kReals, add_top_k, keeps_several),
    whole("fft", kComplex, add_fft),
    whole("rfft", kSingle | kDouble, add_rfft, input_has_small_factors),
    whole("irfft", kComplex, add_irfft, result_has_small_factors),
    with_epilogue(whole("matmul", kInexact, add_matmul, supports_matmul, matmul_reads)),
    with_epilogue(whole("quantized_matmul", kHalves | kSingle, add_quantized_matmul)),
    with_epilogue(whole("byte_matmul", kIntegers, add_byte_matmul, has_byte_cores)),
    whole("attention", kHalves | kSingle, add_attention, supports_attention, attention_reads),
    whole("attention_grad", kHalves, add_attention_gradient, supports_attention, attention_reads),
    whole("channel_moments", kHalves | kSingle, add_channel_moments, nullptr, reads_any_strides),
    with_epilogue(whole("conv", kFloats, add_conv, has_two_or_three_spatial_axes, conv_reads)),
    with_epilogue(
        whole("conv_input_grad", kFloats, add_conv_input_gradient, has_two_or_three_spatial_axes)),
    whole("conv_weight_grad", kFloats, add_conv_weight_gradient, has_two_or_three_spatial_axes),
    with_epilogue(whole("interpolate", kFloats, add_interpolate, supports_interpolate)),
    whole("max_pool", kFloats, add_max_pool, has_up_to_three_spatial_axes),
    whole("avg_pool", kFloats, add_avg_pool, has_up_to_three_spatial_axes),
    whole("max_pool_grad", kFloats, add_max_pool_gradient, has_small_window),

    whole("solve", kFactorised, add_solve),
    whole("triangular_solve", kFactorised, add_triangular_solve),
    whole("inverse", kFactorised, add_inverse),
    whole("det", kFactorised, add_det),
    whole("slogdet", kFactorised, add_slogdet),
    whole("cholesky", kFactorised, add_cholesky),
    whole("householder_qr", kFactorised, add_householder_qr),
    whole("householder_product", kFactorised, add_householder_product),
    whole("svd", kFactorised, add_svd, supports_svd),
    whole("eigh", kFactorised, add_eigh),
    whole("eig", kFactorised, add_eig, supports_eig),
};

const OpKernel* find_kernel(std::string_view name) {
  // Never destroyed: worker threads may outlive static destructors.
  static const auto* by_name = [] {
    auto* kernels = new std::unordered_map<std::string_view, const OpKernel*>;
    for (const OpKernel& kernel : kKernels) kernels->emplace(kernel.name, &kernel);
    return kernels;
  }();
  const auto found = by_name->find(name);
  return found == by_name->end() ? nullptr : found->second;
}

}  // namespace

void check_op_table() {
  for (const OpKernel& kernel : kKernels) op_named(kernel.name);
}

bool supports_op(const Gpu& gpu, const Node& node, const Types& inputs) {
  const OpKernel* kernel = find_kernel(node.name());
  const DType dtype = (inputs.empty() ? node.outputs : inputs)[0].dtype;
  return kernel && (kernel->dtypes & set_of(dtype)) &&
         (!kernel->accepts || kernel->accepts(gpu, node, inputs));
}

const OpKernel& kernel_of(const Op& op) {
  const OpKernel* kernel = find_kernel(op.name.substr(0, op.name.rfind("_nhwc")));
  if (!kernel) fail(ErrorKind::NotImplemented, "the cuda device has no kernel for ", op.name);
  return *kernel;
}

}  // namespace mg::cuda
