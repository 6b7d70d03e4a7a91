// Layer norms and RMS norms of float32, and their gradient. Other types, and rows that are very
// short or very long, are left to loops, which take more passes.
#include "cpu/dense/gemm.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/normalization.h"

namespace mg::cpu {
namespace {

constexpr int64_t kShortestRow = 16;
// The gradients of the weight and the bias are summed over so many rows, and then pairwise.
constexpr int64_t kRowsInSum = 32;

class Rows {
 public:
  explicit Rows(const KernelRequest& request)
      : length(request.input_type(0).shape.back()),
        count(request.input_type(0).size() / length),
        is_centred(request.node.is("layer_norm") || request.node.attrs.flag("centred")),
        eps_(request.node.attrs.real("eps")) {}

  NormRows between(Inputs inputs, int64_t begin, int64_t end) const {
    return {as<float>(inputs[0]) + begin * length,
            as<float>(inputs[1]),
            end - begin,
            length,
            eps_,
            is_centred};
  }

  int64_t length, count;
  bool is_centred;

 private:
  double eps_;
};

class RowNormGrad final : public Kernel {
 public:
  explicit RowNormGrad(const KernelRequest& request)
      : rows_(request), parts_(divide_up(rows_.count, kRowsInSum)) {
    scratch_bytes = parts_ * 2 * rows_.length * sizeof(float);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const int64_t length = rows_.length;
    const auto sums_of = [&](int64_t part) { return as<float>(scratch) + part * 2 * length; };
    parallel_ranges(parts_, 5 * kRowsInSum * length, [&](int64_t begin, int64_t end, int) {
      for (int64_t part = begin; part < end; ++part) {
        const auto [first, count] = part_of(rows_.count, part, parts_);
        MG_FOR_ACTIVE_ISA(differentiate_rows)(
            rows_.between(inputs, first, first + count), as<float>(inputs[2]) + first * length,
            as<float>(outputs[0]) + first * length, sums_of(part), sums_of(part) + length);
      }
    });
    add_up<float>(parts_, 2 * length, sums_of);
    for (int i : {0, 1}) std::copy_n(sums_of(0) + i * length, length, as<float>(outputs[1 + i]));
  }

 private:
  Rows rows_;
  int64_t parts_;
};

}  // namespace

bool supports_row_norm(const Node& node, const std::vector<TensorType>& inputs) {
  const int64_t length = inputs[0].shape.back();
  return inputs[0].dtype == DType::Float32 && node.attrs.integer("rank") == 1 &&
         length >= kShortestRow && length <= kLongestLine;
}

std::unique_ptr<Kernel> prepare_row_norm(const KernelRequest& request) {
  const auto normalise = MG_FOR_ACTIVE_ISA(normalise_rows);
  return make_kernel([=, rows = Rows(request)](Inputs in, Outputs out, std::byte*) {
    parallel_ranges(rows.count, 3 * rows.length, [&](int64_t begin, int64_t end, int) {
      normalise(rows.between(in, begin, end), rows.is_centred ? as<float>(in[2]) : nullptr,
                as<float>(out[0]) + begin * rows.length);
    });
  });
}

std::unique_ptr<Kernel> prepare_row_norm_grad(const KernelRequest& request) {
  return std::make_unique<RowNormGrad>(request);
}

}  // namespace mg::cpu
