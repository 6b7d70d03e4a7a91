// Variances and layer norms of float32. Other types, short lines, and several axes that a plan may
// reorder are left to loops, which take more passes.
#include "cpu/kernels/normalization.h"

#include <cmath>

#include "cpu/kernels/kernels.h"

namespace mg::cpu {
namespace {

constexpr int64_t kShortestLine = 16, kNarrowestBlock = 8, kTallestBlock = 1024;

AroundAxis reduced_lines(const Node& node, const TensorType& input) {
  const Ints& axes = node.attrs.ints("axes");
  return axes.size() == 1 ? AroundAxis(input.shape, axes[0]) : AroundAxis({input.size()}, 0);
}

// Lines are cut into pieces that do not depend on the number of threads, and so nor do results.
class Variance final : public Kernel {
 public:
  explicit Variance(const KernelRequest& request)
      : shape_(reduced_lines(request.node, request.input_type(0))),
        piece_(std::min(shape_.length, shape_.inner == 1 ? kLongestLine : kTallestBlock)),
        pieces_(divide_up(shape_.length, piece_)),
        lines_(shape_.outer * shape_.inner),
        share_(1 / std::max(double(shape_.length) - request.node.attrs.real("ddof"), 0.0)),
        takes_root_(request.node.is("std")) {
    scratch_bytes = pieces_ * lines_ * sizeof(Moments);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    Moments* moments = as<Moments>(scratch);  // by piece, and then by line
    if (shape_.inner == 1) {
      measure_rows(as<float>(inputs[0]), moments);
    } else {
      measure_columns(as<float>(inputs[0]), moments);
    }
    parallel_ranges(lines_, 8 * pieces_, [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) {
        const double variance = joined(moments + line).sum_of_squares * share_;
        as<float>(outputs[0])[line] = float(takes_root_ ? std::sqrt(variance) : variance);
      }
    });
  }

 private:
  int64_t length_of(int64_t piece) const {
    return std::min(piece_, shape_.length - piece * piece_);
  }

  void measure_rows(const float* x, Moments* moments) const {
    const auto measure = MG_FOR_ACTIVE_ISA(row_moments);
    parallel_ranges(pieces_ * lines_, piece_, [&](int64_t begin, int64_t end, int) {
      while (begin < end) {
        const int64_t piece = begin / lines_, row = begin % lines_;
        const int64_t count = std::min(end - begin, lines_ - row);
        measure(x + row * shape_.length + piece * piece_, count, length_of(piece), shape_.length,
                moments + begin);
        begin += count;
      }
    });
  }

  void measure_columns(const float* x, Moments* moments) const {
    const auto measure = MG_FOR_ACTIVE_ISA(column_moments);
    const int64_t inner = shape_.inner, across = divide_up(inner, kWidestBlock);
    const int64_t blocks = pieces_ * shape_.outer * across;
    parallel_ranges(blocks, piece_ * inner / across, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t column = block % across * kWidestBlock, band = block / across;
        const int64_t piece = band / shape_.outer, matrix = band % shape_.outer;
        measure(x + (matrix * shape_.length + piece * piece_) * inner + column,
                std::min(kWidestBlock, inner - column), length_of(piece), inner,
                moments + band * inner + column);
      }
    });
  }

  // By Chan's formula.
  Moments joined(const Moments* line) const {
    Moments all = line[0];
    for (int64_t piece = 1; piece < pieces_; ++piece) {
      const Moments& next = line[piece * lines_];
      const double before = double(piece * piece_), count = double(length_of(piece));
      const double gap = next.mean - all.mean, step = gap * count / (before + count);
      all = {all.mean + step, all.sum_of_squares + next.sum_of_squares + gap * step * before};
    }
    return all;
  }

  AroundAxis shape_;
  int64_t piece_, pieces_, lines_;
  double share_;
  bool takes_root_;
};

}  // namespace

bool supports_variance(const Node& node, const std::vector<TensorType>& inputs) {
  const size_t axes = node.attrs.ints("axes").size();
  if (inputs[0].dtype != DType::Float32 || (axes != 1 && axes != inputs[0].rank())) return false;
  const AroundAxis shape = reduced_lines(node, inputs[0]);
  return shape.length >= kShortestLine && (shape.inner == 1 || shape.inner >= kNarrowestBlock);
}

std::unique_ptr<Kernel> prepare_variance(const KernelRequest& request) {
  return std::make_unique<Variance>(request);
}

bool supports_layer_norm(const Node& node, const std::vector<TensorType>& inputs) {
  const int64_t length = inputs[0].shape.back();
  return inputs[0].dtype == DType::Float32 && node.attrs.integer("rank") == 1 &&
         length >= kShortestLine && length <= kLongestLine;
}

std::unique_ptr<Kernel> prepare_layer_norm(const KernelRequest& request) {
  const TensorType& type = request.input_type(0);
  const int64_t length = type.shape.back(), rows = type.size() / length;
  const double eps = request.node.attrs.real("eps");
  const auto apply = MG_FOR_ACTIVE_ISA(layer_norm_rows);
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    parallel_ranges(rows, 3 * length, [&](int64_t begin, int64_t end, int) {
      apply(as<float>(in[0]) + begin * length, as<float>(in[1]), as<float>(in[2]),
            as<float>(out[0]) + begin * length, end - begin, length, eps);
    });
  });
}

}  // namespace mg::cpu
