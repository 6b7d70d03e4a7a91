// The gradient of attention. A block of queries makes its weights anew, for all of its keys.
#include "cpu/dense/attention_blocks.h"

namespace mg::cpu {
namespace {

// Past so many keys or queries the sums here would drift, and matrix products do the work.
constexpr int64_t kLongestSum = 1 << 16;
// Few units are cut into parts until there are so many tasks. That does not depend on the number
// of threads, and so nor do results.
constexpr int64_t kLeastTasks = 8, kLeastBlocksInPart = 4;

template <class T>
class Differentiator {
 public:
  Differentiator(const AttentionLayout<T>& layout, Inputs inputs, Carver& carver)
      : l_(layout),
        routines_(layout.routines),
        block_(layout, inputs, carver, true),
        queries_(carver.take<T>(l_.columns * l_.padded_depth)),
        query_columns_(carver.take<T>(l_.columns * l_.padded_depth)),
        grads_(carver.take<T>(l_.columns * l_.padded_width)),
        grad_columns_(carver.take<T>(l_.columns * l_.padded_width)),
        of_queries_(carver.take<T>(l_.columns * l_.padded_depth)),
        weights_(carver.take<T>(l_.columns * l_.keys)),
        of_weights_(carver.take<T>(l_.columns * l_.keys)),
        of_keys_(carver.take<T>(l_.keys * l_.padded_depth)),
        of_values_(carver.take<T>(l_.keys * l_.padded_width)),
        sums_{carver.take<T>(l_.columns), carver.take<T>(l_.columns), carver.take<T>(l_.columns),
              carver.take<T>(l_.columns)} {}

  // Takes every so many blocks of a unit. `of_keys` and `of_values` are for that unit alone.
  void differentiate(int64_t unit, int64_t first_block, int64_t step, T* of_queries,
                     const Block<T>& of_keys, const Block<T>& of_values) {
    const auto is_compact = [&](const Block<T>& x) {
      return x.stride == x.columns && x.stride % routines_.lanes == 0;
    };
    T* key_sums = is_compact(of_keys) ? of_keys.data : of_keys_;
    T* value_sums = is_compact(of_values) ? of_values.data : of_values_;
    std::fill_n(key_sums, l_.keys * l_.padded_depth, T{0});
    std::fill_n(value_sums, l_.keys * l_.padded_width, T{0});
    for (int64_t block = first_block; block < l_.blocks; block += step) {
      block_.select(unit, block);
      read(AttentionForm::kQuery, l_.depth, l_.scale, queries_, query_columns_);
      read(l_.form.gradient_input(), l_.width, 1, grads_, grad_columns_);
      weigh();
      add_gradients(key_sums, value_sums);
      T* rows[kMostQueriesInBlock];
      for (int64_t i = 0; i < block_.rows; ++i)
        rows[i] = of_queries + block_.result_rows[i] * l_.depth;
      std::fill_n(sums_.totals, block_.columns, l_.scale);
      routines_.write_columns({of_queries_, l_.padded_depth, block_.columns, l_.columns},
                              sums_.totals, rows, block_.rows, l_.depth);
    }
    if (key_sums != of_keys.data) unpad(key_sums, of_keys);
    if (value_sums != of_values.data) unpad(value_sums, of_values);
  }

 private:
  void read(size_t input, int64_t length, T factor, T* rows, T* columns) {
    const int64_t padded = round_up(length, routines_.lanes);
    block_.read_rows(input, length, factor, rows, block_.columns);
    routines_.transpose(rows, padded, {columns, padded, block_.columns, l_.columns});
  }

  void unpad(const T* from, const Block<T>& to) const {
    matrix_routines<T>().copy({from, round_up(to.columns, routines_.lanes), 1}, to.columns, to);
  }

  Block<T> part(T* all, Range piece) const {
    return {all + piece.begin * l_.columns, piece.size, block_.columns, l_.columns};
  }

  void weigh() {
    std::fill_n(sums_.peaks, block_.columns, T(-INFINITY));
    for (T* sums : {sums_.totals, sums_.shifts, sums_.means})
      std::fill_n(sums, block_.columns, T{0});
    for (const Range& piece : block_.pieces()) {
      const Block<T> scores = part(weights_, piece), grads = part(of_weights_, piece);
      routines_.multiply({block_.rows_at(AttentionForm::kKey, piece), query_columns_, l_.columns,
                          l_.depth, scores});
      routines_.mask_columns(scores, block_.masking, piece.begin);
      routines_.multiply({block_.rows_at(AttentionForm::kValue, piece), grad_columns_, l_.columns,
                          l_.width, grads});
      routines_.find_peaks(scores, grads.data, sums_);
    }
    for (const Range& piece : block_.pieces()) {
      routines_.sum_weights(part(weights_, piece), part(of_weights_, piece).data, sums_);
    }
  }

  void add_gradients(T* of_keys, T* of_values) {
    const int64_t depth = l_.padded_depth, width = l_.padded_width;
    std::fill_n(of_queries_, l_.columns * depth, T{0});
    for (const Range& piece : block_.pieces()) {
      const Block<T> weights = part(weights_, piece), grads = part(of_weights_, piece);
      routines_.differentiate(weights, grads.data, sums_, l_.form.is_guarded);
      if (l_.form.has_floor && l_.form.has_mask) {
        routines_.clear_replaced(grads, block_.masking, piece.begin);
      }
      routines_.multiply({{weights.data, l_.columns, 1},
                          grads_,
                          width,
                          block_.rows,
                          {of_values + piece.begin * width, piece.size, width, width},
                          true});
      routines_.multiply({{grads.data, l_.columns, 1},
                          queries_,
                          depth,
                          block_.rows,
                          {of_keys + piece.begin * depth, piece.size, depth, depth},
                          true});
      const Matrix<T> keys = block_.rows_at(AttentionForm::kKey, piece);
      routines_.multiply({{keys.data, 1, keys.row_stride},
                          grads.data,
                          l_.columns,
                          piece.size,
                          {of_queries_, l_.depth, block_.columns, l_.columns},
                          true});
    }
  }

  const AttentionLayout<T>& l_;
  const AttentionRoutines<T>& routines_;
  QueryBlock<T> block_;
  T *queries_, *query_columns_, *grads_, *grad_columns_;
  T *of_queries_, *weights_, *of_weights_;  // with a column for each query
  T *of_keys_, *of_values_;
  SoftmaxSums<T> sums_;
};

template <class T>
class AttentionGrad final : public Kernel {
 public:
  explicit AttentionGrad(const KernelRequest& request)
      : l_(request),
        parts_(
            std::max<int64_t>(std::min(kLeastTasks / l_.units, l_.blocks / kLeastBlocksInPart), 1)),
        sizes_{l_.units * l_.keys * l_.depth, l_.units * l_.keys * l_.width},
        cost_(l_.unit_rows / parts_ * l_.keys * (l_.depth + l_.width) / 4),
        has_heads_inside_{has_heads_inside(request.node, 1), has_heads_inside(request.node, 2)} {
    Carver counter;
    const Differentiator<T> measured(l_, nullptr, counter);
    worker_bytes_ = counter.size();
    parts_offset_ = worker_bytes_ * (task_count(l_.units * parts_, cost_) > 1 ? thread_count() : 1);
    scratch_bytes = parts_offset_ + (parts_ - 1) * (sizes_[0] + sizes_[1]) * sizeof(T);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    // A part's share of the gradient of the keys (0) or of the values (1).
    const auto share = [&](int which, int64_t part) {
      if (part == 0) return as<T>(outputs[1 + which]);
      return as<T>(scratch + parts_offset_) + (part - 1) * (sizes_[0] + sizes_[1]) +
             which * sizes_[0];
    };
    parallel_ranges(l_.units * parts_, cost_, [&](int64_t begin, int64_t end, int worker) {
      Carver carver(scratch + worker * worker_bytes_);
      Differentiator<T> differentiator(l_, inputs, carver);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t unit = task / parts_, part = task % parts_;
        differentiator.differentiate(unit, part, parts_, as<T>(outputs[0]),
                                     rows_of(unit, 0, share(0, part)),
                                     rows_of(unit, 1, share(1, part)));
      }
    });
    for (int which : {0, 1}) {
      add_up<T>(parts_, sizes_[which], [&](int64_t part) { return share(which, part); });
    }
  }

 private:
  // A unit's part of the gradient of the keys (0) or of the values (1).
  Block<T> rows_of(int64_t unit, int which, T* all) const {
    const int64_t length = which == 0 ? l_.depth : l_.width, group = unit % l_.groups;
    if (!has_heads_inside_[which]) return {all + unit * l_.keys * length, l_.keys, length, length};
    return {all + ((unit - group) * l_.keys + group) * length, l_.keys, length, l_.groups * length};
  }

  AttentionLayout<T> l_;
  int64_t parts_, sizes_[2], cost_;
  bool has_heads_inside_[2];
  size_t worker_bytes_, parts_offset_;
};

}  // namespace

bool supports_attention_grad(const Node& node, const std::vector<TensorType>& inputs) {
  const Shape &query = inputs[AttentionForm::kQuery].shape,
              &key = inputs[AttentionForm::kKey].shape;
  return is_plain_float(inputs[0].dtype) && supports_attention(node, inputs) &&
         !node.attrs.flag("mask_grad") &&
         std::max(key[2], query[1] / key[1] * query[2]) <= kLongestSum;
}

std::unique_ptr<Kernel> prepare_attention_grad(const KernelRequest& request) {
  return make_dense<AttentionGrad>(request);
}

}  // namespace mg::cpu
