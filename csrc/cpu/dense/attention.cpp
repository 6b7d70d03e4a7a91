// Attention, a block of queries by a piece of keys at a time, with a softmax that runs along.
#include <utility>

#include "cpu/dense/attention_blocks.h"

namespace mg::cpu {
namespace {

// Sums of more pieces than this would drift, so they are moved to wider totals.
constexpr size_t kPiecesInSpan = 32;

template <class T>
class Attender {
 public:
  Attender(const AttentionLayout<T>& layout, Inputs inputs, Carver& carver)
      : l_(layout),
        routines_(layout.routines),
        is_by_rows_(l_.unit_rows <= std::max<int64_t>(4, routines_.lanes / 2)),
        block_(layout, inputs, carver, l_.blocks > 1),
        queries_(carver.take<T>(l_.columns * l_.padded_depth)),
        query_columns_(carver.take<T>(l_.columns * l_.padded_depth)),
        scores_(carver.take<T>(l_.columns * kKeysInPiece)),
        sums_(carver.take<T>(l_.columns * l_.padded_width)),
        sum_columns_(carver.take<T>(l_.columns * l_.padded_width)),
        softmax_{carver.take<T>(l_.columns), carver.take<T>(l_.columns),
                 carver.take<T>(l_.columns)},
        earlier_peaks_(carver.take<T>(l_.columns)),
        earlier_(carver.take<Total<T>>(l_.columns * (l_.width + 1))) {}

  // How many keys the last block of the first unit needs.
  int64_t typical_keys() {
    block_.select(0, l_.blocks - 1);
    int64_t keys = 0;
    for (const Range& piece : block_.pieces()) keys += piece.size;
    return keys;
  }

  void attend(int64_t unit, int64_t block, std::byte* result) {
    block_.select(unit, block);
    if (is_by_rows_) {
      block_.read_rows(AttentionForm::kQuery, l_.depth, l_.scale, queries_, block_.rows);
    } else {
      block_.read_columns(AttentionForm::kQuery, l_.depth, l_.scale, query_columns_, queries_);
    }
    // Huge values may overflow before they are divided by the total, unless the weights are small.
    if (!attend_with(1, result)) attend_with(sizeof(T) == 4 ? 0x1p-44 : 0x1p-128, result);
  }

 private:
  // Whether all results are finite.
  bool attend_with(T damping, std::byte* result) {
    std::span<const Range> pieces = block_.pieces();
    const bool is_long = pieces.size() > kPiecesInSpan;
    std::fill_n(softmax_.peaks, block_.columns, T(-INFINITY));
    if (is_long) {
      std::fill_n(earlier_peaks_, block_.rows, T(-INFINITY));
      std::fill_n(earlier_, block_.rows * (l_.width + 1), T{0});
    }
    do {
      const size_t count = std::min(pieces.size(), kPiecesInSpan);
      sum_span(pieces.first(count), damping);
      if (!is_by_rows_ && count > 0) {
        if (!is_long && damping == 1 && write_plainly(result)) return true;
        routines_.transpose(sum_columns_, l_.columns,
                            {sums_, block_.columns, l_.padded_width, l_.padded_width});
      }
      if (is_long) add_span_to_earlier();
      pieces = pieces.subspan(count);
    } while (!pieces.empty());

    bool is_finite = true;
    const T* unweighted = nullptr;
    for (int64_t i = 0; i < block_.rows; ++i) {
      T* sums = sums_ + i * l_.padded_width;
      T total = softmax_.totals[i] * damping;
      if (is_long) {
        const Total<T>* earlier = earlier_ + i * (l_.width + 1);
        const double whole = double(earlier[l_.width]) * damping;
        for (int64_t j = 0; j < l_.width; ++j) sums[j] = T(double(earlier[j]) / whole);
        total = whole > 0 ? 1 : 0;
      }
      const bool is_cleared = l_.form.is_guarded && !(total > 0);
      if (is_cleared && !unweighted) unweighted = zero_times_values();
      is_finite &= write(is_cleared ? unweighted : sums, is_cleared ? 1 : 1 / total, i, result);
    }
    return is_finite;
  }

  void sum_span(std::span<const Range> pieces, T damping) {
    std::fill_n(softmax_.totals, block_.columns, T{0});
    if (pieces.empty()) return void(std::fill_n(sums_, block_.rows * l_.padded_width, T{0}));
    for (const Range& piece : pieces) {
      const bool is_first = &piece == pieces.data();
      is_by_rows_ ? add_by_rows(piece, is_first, damping)
                  : add_by_columns(piece, is_first, damping);
    }
  }

  // The usual case, straight from the columns. False if the results need more care.
  bool write_plainly(std::byte* result) const {
    if (is_half(l_.dtype)) return false;
    T* rows[kMostQueriesInBlock];
    for (int64_t i = 0; i < block_.rows; ++i)
      rows[i] = as<T>(result) + block_.result_rows[i] * l_.width;
    for (int64_t i = 0; i < block_.columns; ++i) softmax_.factors[i] = 1 / softmax_.totals[i];
    return routines_.write_columns({sum_columns_, l_.padded_width, block_.columns, l_.columns},
                                   softmax_.factors, rows, block_.rows, l_.width);
  }

  void add_by_rows(Range piece, bool is_first, T damping) {
    const Block<T> scores{scores_, block_.rows, piece.size, kKeysInPiece};
    routines_.score_rows({queries_, l_.padded_depth, 1}, block_.rows_at(AttentionForm::kKey, piece),
                         l_.padded_depth, scores);
    routines_.weigh_rows(scores, block_.masking, piece.begin, softmax_);
    damp(scores, damping);
    for (int64_t i = 0; i < block_.rows && !is_first; ++i) {
      T* sums = sums_ + i * l_.padded_width;
      if (softmax_.factors[i] != 1)
        routines_.scale(sums, l_.width, softmax_.factors[i], sums, true);
    }
    const Matrix<T> values = block_.rows_at(AttentionForm::kValue, piece);
    routines_.multiply({{scores_, kKeysInPiece, 1},
                        values.data,
                        values.row_stride,
                        piece.size,
                        {sums_, block_.rows, l_.padded_width, l_.padded_width},
                        !is_first});
  }

  void add_by_columns(Range piece, bool is_first, T damping) {
    const Block<T> scores{scores_, piece.size, block_.columns, l_.columns};
    routines_.multiply(
        {block_.rows_at(AttentionForm::kKey, piece), query_columns_, l_.columns, l_.depth, scores});
    routines_.mask_columns(scores, block_.masking, piece.begin);
    routines_.weigh_columns(scores, softmax_);
    damp(scores, damping);
    const Matrix<T> values = block_.rows_at(AttentionForm::kValue, piece);
    routines_.multiply({{values.data, 1, values.row_stride},
                        scores_,
                        l_.columns,
                        piece.size,
                        {sum_columns_, l_.padded_width, block_.columns, l_.columns},
                        !is_first,
                        softmax_.factors});
  }

  void damp(const Block<T>& weights, T damping) const {
    for (int64_t i = 0; i < weights.rows && damping != 1; ++i) {
      T* row = weights.data + i * weights.stride;
      routines_.scale(row, weights.columns, damping, row, false);
    }
  }

  void add_span_to_earlier() {
    for (int64_t i = 0; i < block_.rows; ++i) {
      Total<T>* earlier = earlier_ + i * (l_.width + 1);
      const T peak = softmax_.peaks[i], before = std::exchange(earlier_peaks_[i], peak);
      const double factor = std::exp(double(before) - peak);
      for (int64_t j = 0; j <= l_.width; ++j) {
        if (before != peak) earlier[j] = double(earlier[j]) * factor;
        earlier[j] += j < l_.width ? sums_[i * l_.padded_width + j] : softmax_.totals[i];
      }
    }
  }

  // What weights of zero make of the values, which is NaN where one is not finite.
  const T* zero_times_values() {
    std::fill_n(scores_, kKeysInPiece, T{0});
    std::fill_n(sum_columns_, l_.padded_width, T{0});
    for (const Range& piece : block_.pieces()) {
      const Matrix<T> values = block_.rows_at(AttentionForm::kValue, piece);
      routines_.multiply({{scores_, 0, 1},
                          values.data,
                          values.row_stride,
                          piece.size,
                          {sum_columns_, 1, l_.padded_width, 0},
                          true});
    }
    return sum_columns_;
  }

  bool write(const T* sums, T factor, int64_t row, std::byte* result) {
    const int64_t start = block_.result_rows[row] * l_.width;
    if constexpr (std::is_same_v<T, float>) {
      if (is_half(l_.dtype)) {
        T* scaled = sums_ + row * l_.padded_width;
        const bool is_finite = routines_.scale(sums, l_.width, factor, scaled, true);
        MG_FOR_ACTIVE_ISA(narrow_row)(scaled, l_.width, l_.dtype == DType::BFloat16,
                                      as<uint16_t>(result) + start);
        return is_finite;
      }
    }
    return routines_.scale(sums, l_.width, factor, as<T>(result) + start, false);
  }

  const AttentionLayout<T>& l_;
  const AttentionRoutines<T>& routines_;
  const bool is_by_rows_;  // as suits queries that are too few to fill vectors
  QueryBlock<T> block_;
  T *queries_, *query_columns_, *scores_, *sums_, *sum_columns_;
  RunningSoftmax<T> softmax_;
  T* earlier_peaks_;
  Total<T>* earlier_;  // for each query, the sums of earlier spans and then their total weight
};

template <class T>
class Attention final : public Kernel {
 public:
  explicit Attention(const KernelRequest& request) : layout_(request) {
    Carver counter;
    const Attender<T> measured(layout_, nullptr, counter);
    worker_bytes_ = counter.size();
    const bool is_shared = task_count(layout_.units * layout_.blocks, cost(layout_.keys)) > 1;
    scratch_bytes = worker_bytes_ * (is_shared ? thread_count() : 1);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const auto attend = [&](Attender<T>& attender, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        attender.attend(i / layout_.blocks, i % layout_.blocks, outputs[0]);
      }
    };
    Carver carver(scratch);
    Attender<T> first(layout_, inputs, carver);
    const int64_t count = layout_.units * layout_.blocks;
    parallel_ranges(count, cost(first.typical_keys()), [&](int64_t begin, int64_t end, int worker) {
      if (worker == 0) return attend(first, begin, end);
      Carver own(scratch + worker * worker_bytes_);
      Attender<T> attender(layout_, inputs, own);
      attend(attender, begin, end);
    });
  }

 private:
  // Of a block: its keys are moved once, and eight products take about as long as a move.
  int64_t cost(int64_t keys) const {
    const int64_t rows = std::min(layout_.unit_rows, layout_.columns);
    return keys * (layout_.depth + layout_.width) * (8 + rows) / 8;
  }

  AttentionLayout<T> layout_;
  size_t worker_bytes_;
};

}  // namespace

bool attention_reads_strided(const Graph& graph, const Node& node, size_t input,
                             const Access& access) {
  const TensorType& type = graph.type(node.inputs[input]);
  const bool is_copied = (input == AttentionForm::kKey || input == AttentionForm::kValue);
  return (is_copied && !is_half(type.dtype)) || type.shape.back() == 1 ||
         access.strides.back() == 1;
}

bool supports_attention(const Node& node, const std::vector<TensorType>& inputs) {
  const AttentionForm form(node, inputs);
  const int64_t keys = inputs[AttentionForm::kKey].shape[2];
  return !form.has_statistics && keys <= INT32_MAX &&
         (!form.has_mask || inputs[AttentionForm::kMask].shape[3] == keys);
}

std::unique_ptr<Kernel> prepare_attention(const KernelRequest& request) {
  if (request.input_type(0).dtype == DType::Float64) {
    return std::make_unique<Attention<double>>(request);
  }
  return std::make_unique<Attention<float>>(request);
}

}  // namespace mg::cpu
