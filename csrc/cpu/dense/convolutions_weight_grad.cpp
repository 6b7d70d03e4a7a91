// The gradient of a convolution's weights: the sum over pixels of each one's gradient times its
// window.
#include <algorithm>

#include "cpu/dense/windows.h"

namespace mg::cpu {
namespace {

constexpr int64_t kChunkPixels = 128;
constexpr int64_t kBlockColumns = 192;
// Small weights give threads too little to share, so parts of the pixels are summed apart. That
// also shortens the chains of additions.
constexpr int64_t kMostPartElements = 1 << 18;
constexpr int64_t kLeastPartPixels = 1024;

template <class T>
class WeightGrad : public DenseKernel {
 public:
  explicit WeightGrad(const KernelRequest& request)
      : DenseKernel(request),
        windows_(request, {request.node.outputs[0].shape[1], request.node.outputs[0].shape[2]},
                 request.input_type(1).shape),
        image_(windows_, *this),
        runs_(image_.runs(windows_.channels)),
        columns_(windows_.taps() * windows_.channels),
        size_(windows_.filters * columns_),
        parts_(std::max<int64_t>(
            std::min(kMostPartElements / size_, windows_.count() / kLeastPartPixels), 1)),
        partition_(parts_, windows_.filters, columns_, windows_.count() / parts_, kBlockRows,
                   kBlockColumns, matrix_routines<T>().panel_width) {
    other_parts_ = reserve((parts_ - 1) * size_);
    gradients_ = reserve(partition_.most_rows() * kChunkPixels, partition_.workers());
    gathered_ = reserve(kChunkPixels * partition_.most_columns(), partition_.workers());
    panels_ = reserve(kChunkPixels * partition_.most_columns(), partition_.workers());
    totals_ = reserve(totals_size<T>(divide_up(windows_.count(), parts_),
                                     partition_.most_rows() * partition_.most_columns()),
                      partition_.workers());
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const T* image = image_.prepare(buffers);
    partition_.run([&](const Partition::Piece& piece, int worker) {
      const Range part = part_of(windows_.count(), piece.batch, parts_);
      const Block<T> sums{
          sums_of(buffers, piece.batch) + piece.rows.begin * columns_ + piece.columns.begin,
          piece.rows.size, piece.columns.size, columns_};
      sum_stretches(part.size, sums, totals_.in(buffers, worker), [&](Range stretch) {
        for (int64_t done = 0; done < stretch.size; done += kChunkPixels) {
          const Range pixels{part.begin + stretch.begin + done,
                             std::min(kChunkPixels, stretch.size - done)};
          gather(image, pixels, piece.columns, gathered_.in(buffers, worker));
          add_chunk(buffers, piece.rows, pixels, sums, done > 0, worker);
        }
      });
    });
    add_up<T>(parts_, size_, [&](int64_t part) { return sums_of(buffers, part); });
  }

 private:
  T* sums_of(const Buffers<T>& buffers, int64_t part) const {
    return part == 0 ? buffers.result : other_parts_.in(buffers) + (part - 1) * size_;
  }

  // Lays those columns of the pixels' windows out as a matrix.
  void gather(const T* image, Range pixels, Range columns, T* matrix) const {
    const T* starts[kChunkPixels];
    image_.find_windows(image, pixels, starts);
    int64_t column = -columns.begin;  // where the run begins in the matrix
    for (const Run& run : runs_) {
      const int64_t begin = std::max<int64_t>(column, 0);
      const int64_t end = std::min(column + run.length, columns.size);
      for (int64_t i = 0; begin < end && i < pixels.size; ++i) {
        std::copy_n(starts[i] + run.offset + (begin - column), end - begin,
                    matrix + i * columns.size + begin);
      }
      column += run.length;
    }
  }

  void add_chunk(const Buffers<T>& buffers, Range filters, Range pixels, const Block<T>& sums,
                 bool accumulates, int worker) const {
    T* panels = panels_.in(buffers, worker);
    pack({gathered_.in(buffers, worker), sums.columns, 1}, pixels.size, sums.columns, panels);
    T* gradients = gradients_.in(buffers, worker);
    const Matrix<T> by_filter{buffers.input(1), 1, windows_.filters};
    matrix_routines<T>().copy(by_filter.from(filters.begin, pixels.begin), pixels.size,
                              {gradients, filters.size, pixels.size, kChunkPixels});
    const T* rows[kBlockRows];
    for (int64_t i = 0; i < filters.size; ++i) rows[i] = gradients + i * kChunkPixels;
    const Run whole{0, pixels.size};
    multiply<T>({rows, {&whole, 1}, panels, pixels.size, sums, {}, accumulates});
  }

  Windows windows_;
  PaddedImage image_;
  std::vector<Run> runs_;
  int64_t columns_, size_, parts_;
  Partition partition_;
  ScratchPart other_parts_, gradients_, gathered_, panels_, totals_;
};

}  // namespace

bool supports_weight_grad(const Node& node, const std::vector<TensorType>& inputs) {
  return node.attrs.integer("groups") == 1 && supports_conv(node, inputs);
}

std::unique_ptr<Kernel> prepare_weight_grad(const KernelRequest& request) {
  return make_dense<WeightGrad>(request);
}

}  // namespace mg::cpu
