// Attention, a block of queries at a time, so that the scores never leave the cache.
#include <algorithm>

#include "cpu/dense/dense_kernel.h"
#include "ops/attention.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockQueries = 48;

template <class T>
class Attention : public DenseKernel {
 public:
  explicit Attention(const KernelRequest& request)
      : DenseKernel(request),
        heads_(request.node.outputs[0].shape[1]),
        queries_(request.node.outputs[0].shape[2]),
        keys_(request.input_type(kKeys).shape[2]),
        key_width_(request.input_type(kKeys).shape[3]),
        value_width_(request.node.outputs[0].shape[3]),
        score_stride_(round_up(keys_, kCacheLine)),
        scale_(static_cast<T>(request.node.attrs.real("scale"))),
        is_causal_(request.node.attrs.flag("causal")),
        partition_(request.node.outputs[0].shape[0] * heads_, queries_, 1,
                   keys_ * (key_width_ + value_width_), queries_, 1,
                   matrix_routines<T>().panel_width) {
    for (size_t i = 0; i < request.inputs.size(); ++i) {
      Shape shape = request.input_type(i).shape;
      Ints strides = broadcast_strides(shape, request.inputs[i].strides);
      strides.insert(strides.begin(), 4 - strides.size(), 0);
      strides_.push_back(std::move(strides));
    }
    const int64_t workers = partition_.workers();
    key_panels_ = reserve(packed_size<T>(key_width_, keys_), workers);
    value_panels_ = reserve(packed_size<T>(keys_, value_width_), workers);
    scores_ = reserve(std::min(kBlockQueries, queries_) * score_stride_, workers);
    totals_ = reserve(totals_size<T>(keys_, kBlockQueries * value_width_), workers);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    partition_.run([&](const Partition::Piece& piece, int worker) {
      const Matrix<T> keys = head(buffers, kKeys, piece.batch);
      pack({keys.data, keys.column_stride, keys.row_stride}, key_width_, keys_,
           key_panels_.in(buffers, worker));
      pack(head(buffers, kValues, piece.batch), keys_, value_width_,
           value_panels_.in(buffers, worker));
      const int64_t blocks = divide_up(piece.rows.size, kBlockQueries);
      for (int64_t block = 0; block < blocks; ++block) {
        const Range rows = part_of(piece.rows.size, block, blocks);
        attend(buffers, piece.batch, {piece.rows.begin + rows.begin, rows.size}, worker);
      }
    });
  }

 private:
  enum Input { kQueries, kKeys, kValues, kMask };

  // `index` counts heads across the batch.
  Matrix<T> head(const Buffers<T>& buffers, Input input, int64_t index) const {
    const Ints& strides = strides_[input];
    return {buffers.input(input) + index / heads_ * strides[0] + index % heads_ * strides[1],
            strides[2], strides[3]};
  }

  int64_t visible_keys(int64_t query) const {
    return is_causal_ ? std::min(keys_, query + 1) : keys_;
  }

  void attend(const Buffers<T>& buffers, int64_t index, Range queries, int worker) const {
    const auto [first, count] = queries;
    const int64_t keys = visible_keys(first + count - 1);
    T* scores = scores_.in(buffers, worker);
    multiply(head(buffers, kQueries, index).from(first, 0), key_width_,
             key_panels_.in(buffers, worker), key_width_, {scores, count, keys, score_stride_});
    const Matrix<T> mask = strides_.size() > kMask ? head(buffers, kMask, index) : Matrix<T>{};
    for (int64_t i = 0; i < count; ++i) {
      T* row = scores + i * score_stride_;
      const int64_t visible = visible_keys(first + i);
      matrix_routines<T>().softmax(row, visible, scale_, mask.from(first + i, 0).data);
      std::fill(row + visible, row + keys, T{0});
    }
    const Block<T> result{buffers.result + (index * queries_ + first) * value_width_, count,
                          value_width_, value_width_};
    sum_stretches(keys, result, totals_.in(buffers, worker), [&](Range stretch) {
      const T* values =
          value_panels_.in(buffers, worker) + stretch.begin * matrix_routines<T>().panel_width;
      multiply({scores + stretch.begin, score_stride_, 1}, stretch.size, values, keys_, result);
    });
  }

  int64_t heads_, queries_, keys_, key_width_, value_width_, score_stride_;
  T scale_;
  bool is_causal_;
  Partition partition_;
  std::vector<Ints> strides_;  // by input
  ScratchPart key_panels_, value_panels_, scores_, totals_;
};

}  // namespace

bool attention_reads_strided(const Graph& graph, const Node& node, size_t input,
                             const Access& access) {
  const bool is_packed = input == 1 || input == 2;
  return is_packed || graph.type(node.inputs[input]).shape.back() == 1 ||
         access.strides.back() == 1;
}

bool supports_attention(const Node& node, const std::vector<TensorType>& inputs) {
  if (!has_four_float_axes(node, inputs) || !AttentionForm(node, inputs).is_plain()) return false;
  if (inputs.size() < 4) return true;
  const TensorType& mask = inputs[3];
  return mask.rank() > 0 && mask.shape.back() == inputs[1].shape[2];
}

std::unique_ptr<Kernel> prepare_attention(const KernelRequest& request) {
  return make_dense<Attention>(request);
}

}  // namespace mg::cpu
