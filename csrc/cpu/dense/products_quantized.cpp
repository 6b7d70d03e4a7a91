// Products with a quantised matrix, which is never unpacked whole.
#include "cpu/dense/products_quantized.h"

#include <algorithm>
#include <numeric>

#include "cpu/dense/dense_kernel.h"
#include "graph/constant.h"

namespace mg::cpu {
namespace {

// For more rows, it pays to store the unpacked weights and use the tiles.
constexpr int64_t kMostDirectRows = 8;
// So many weights are unpacked at a time. They stay in the second-level cache.
constexpr int64_t kUnpackedDepth = 512, kUnpackedColumns = 128;
// Blocks are added up one by one, which would drift in deeper products.
constexpr int64_t kDeepest = 1 << 18;
// So are the runs of a row of digits. Short runs, or few columns, do not repay writing them.
constexpr int64_t kMostDigitRuns = 1024, kShortestDigitRun = 32, kFewestDigitColumns = 128;

class QuantizedMatmul : public DenseKernel {
 public:
  explicit QuantizedMatmul(const KernelRequest& request)
      : DenseKernel(request),
        routines_(MG_FOR_ACTIVE_ISA(quantized_table)(request.node.attrs.integer("bits"))),
        rows_(request.input_type(0).shape[0]),
        depth_(request.input_type(0).shape[1]),
        columns_(request.node.outputs[0].shape[1]),
        group_size_(request.node.attrs.integer("group_size")),
        has_zero_points_(request.inputs.size() > 3),
        is_signed_(is_signed(request.input_type(1).dtype)),
        is_direct_(rows_ <= kMostDirectRows),
        partition_(1, rows_, columns_, depth_, rows_, kUnpackedColumns,
                   is_direct_ ? kQuantizedPanel : matrix_routines<float>().panel_width) {
    if (!is_direct_) {
      panels_ = reserve(std::min(depth_, kUnpackedDepth) * partition_.most_columns(),
                        partition_.workers());
    }
    if (rows_ == 1 && columns_ >= kFewestDigitColumns) plan_digits(request);
    // Weights that were laid out by folding need not be kept in their first order too.
    for (size_t input : {1, 2}) {
      if (const ConstantPtr constant = constant_of(request.graph, request.inputs[input].value)) {
        constant->rely_on([bytes = constant->bytes()] { return bytes; });
      }
    }
    describe(request, "quantized_matmul",
             digit_routines_ ? "digits"
             : is_direct_    ? "direct"
                             : "unpacked in blocks");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<float> buffers(inputs, outputs, scratch);
    const QuantizedMatrix matrix{as<uint32_t>(inputs[1]),
                                 buffers.input(2),
                                 has_zero_points_ ? as<uint32_t>(inputs[3]) : nullptr,
                                 depth_ / group_size_,
                                 group_size_,
                                 is_signed_};
    if (digit_routines_ && multiply_by_digits(buffers, matrix)) return;
    partition_.run([&](const Partition::Piece& piece, int worker) {
      const float* x = buffers.input(0) + piece.rows.begin * depth_;
      const Block<float> result{buffers.result + piece.rows.begin * columns_ + piece.columns.begin,
                                piece.rows.size, piece.columns.size, columns_};
      if (is_direct_) return routines_.multiply(x, matrix, piece.columns.begin, result);
      multiply_in_blocks(x, matrix, piece.columns.begin, result, panels_.in(buffers, worker));
    });
  }

 private:
  void plan_digits(const KernelRequest& request) {
    run_length_ =
        group_size_ <= kLongestDigitRun ? group_size_ : std::gcd(group_size_, kLongestDigitRun);
    if (run_length_ < kShortestDigitRun || depth_ / run_length_ > kMostDigitRuns) return;
    digit_routines_ = MG_FOR_ACTIVE_ISA(digit_table)(request.node.attrs.integer("bits"));
    digits_ = reserve(depth_);
    runs_ = reserve(depth_ / run_length_ * sizeof(DigitRun) / sizeof(float));
  }

  bool multiply_by_digits(const Buffers<float>& buffers, const QuantizedMatrix& matrix) const {
    const float* x = buffers.input(0);
    const DigitRow row{reinterpret_cast<uint32_t*>(digits_.in(buffers)),
                       reinterpret_cast<DigitRun*>(runs_.in(buffers)), depth_ / run_length_,
                       run_length_};
    if (!digit_routines_->write(x, row)) return false;
    partition_.run([&](const Partition::Piece& piece, int) {
      const int64_t end = piece.columns.begin + piece.columns.size;
      for (int64_t column = piece.columns.begin; column < end; column += kQuantizedPanel) {
        const int64_t count = std::min<int64_t>(kQuantizedPanel, end - column);
        float* result = buffers.result + column;
        if (digit_routines_->multiply_panel(row, matrix, column, result, count)) continue;
        routines_.multiply(x, matrix, column, {result, 1, count, count});
      }
    });
    return true;
  }

  void multiply_in_blocks(const float* x, const QuantizedMatrix& matrix, int64_t column,
                          const Block<float>& result, float* panels) const {
    const int64_t width = matrix_routines<float>().panel_width;
    const int64_t blocks = divide_up(result.rows, kBlockRows);
    for (int64_t start = 0; start < depth_; start += kUnpackedDepth) {
      const Run run{start, std::min(kUnpackedDepth, depth_ - start)};
      for (int64_t done = 0; done < result.columns; done += width) {
        routines_.unpack(matrix, start, column + done,
                         {panels + done * run.length, run.length,
                          std::min(width, result.columns - done), width});
      }
      for (int64_t block = 0; block < blocks; ++block) {
        const auto [first, count] = part_of(result.rows, block, blocks);
        const float* rows[kBlockRows];
        for (int64_t i = 0; i < count; ++i) rows[i] = x + (first + i) * depth_;
        const Block<float> part{result.data + first * columns_, count, result.columns, columns_};
        multiply<float>({rows, {&run, 1}, panels, run.length, part, {}, start > 0});
      }
    }
  }

  const QuantizedRoutines& routines_;
  int64_t rows_, depth_, columns_, group_size_;
  bool has_zero_points_, is_signed_, is_direct_;
  Partition partition_;
  const DigitRoutines* digit_routines_ = nullptr;
  int64_t run_length_ = 0;
  ScratchPart panels_, digits_, runs_;
};

}  // namespace

bool supports_quantized_matmul(const Node&, const std::vector<TensorType>& inputs) {
  return inputs[0].dtype == DType::Float32 && inputs[0].shape[1] <= kDeepest;
}

std::unique_ptr<Kernel> prepare_quantized_matmul(const KernelRequest& request) {
  return std::make_unique<QuantizedMatmul>(request);
}

}  // namespace mg::cpu
