#include "cpu/dense/products_vector.h"

#include <algorithm>

namespace mg::cpu {
namespace {

// Few sums of columns leave only the depth to share out.
constexpr int64_t kMostTasks = 32, kLeastTaskWork = 1 << 15;

template <class T>
class MatVec : public ProductKernel {
 public:
  MatVec(const KernelRequest& request, const MatrixTimesVector& product)
      : ProductKernel(request), p_(product), blocks_(divide_up(p_.rows, kMostSums)) {
    describe(request, "matmul", "by a vector");
    if (p_.has_contiguous_rows()) return;
    const int64_t most = std::min(kMostTasks, p_.rows * p_.depth / kLeastTaskWork) / blocks_;
    pieces_ = std::clamp<int64_t>(most, 1, p_.depth);
    partial_sums_ = reserve(p_.rows, pieces_ - 1);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const Matrix<T> matrix{buffers.input(p_.matrix_input), p_.row_stride, p_.column_stride};
    const T* vector = buffers.input(1 - p_.matrix_input);
    if (p_.has_contiguous_rows()) {
      parallel_ranges(p_.rows, p_.depth, [&](int64_t begin, int64_t end, int) {
        matrix_routines<T>().dot_rows(matrix.from(begin, 0), end - begin, p_.depth, vector,
                                      buffers.result + begin);
      });
    } else {
      sum_columns(buffers, matrix, vector);
    }
    const bool is_row = p_.matrix_input == 1;
    const int64_t columns = is_row ? p_.rows : 1;
    matrix_routines<T>().finish({buffers.result, p_.rows / columns, columns, columns},
                                finish(buffers));
  }

 private:
  void sum_columns(const Buffers<T>& buffers, const Matrix<T>& matrix, const T* vector) const {
    const auto sums_of = [&](int64_t piece) {
      return piece == 0 ? buffers.result : partial_sums_.in(buffers, piece - 1);
    };
    const int64_t tasks = pieces_ * blocks_;
    parallel_ranges(tasks, p_.rows * p_.depth / tasks, [&](int64_t task, int64_t end, int) {
      for (; task < end; ++task) {
        const Range rows = part_of(p_.rows, task % blocks_, blocks_, kCacheLine);
        const Range depth = part_of(p_.depth, task / blocks_, pieces_);
        matrix_routines<T>().sum_columns(matrix.from(rows.begin, depth.begin), rows.size,
                                         depth.size, vector + depth.begin * p_.stride, p_.stride,
                                         sums_of(task / blocks_) + rows.begin);
      }
    });
    add_up<T>(pieces_, p_.rows, sums_of);
  }

  MatrixTimesVector p_;
  int64_t blocks_, pieces_ = 1;
  ScratchPart partial_sums_;
};

// Each band of rows comes from memory for the first product, and from the cache for the second.
template <class T>
class ProductPair : public DenseKernel {
 public:
  explicit ProductPair(const KernelRequest& request)
      : DenseKernel(request),
        rows_(request.input_type(0).shape[0]),
        columns_(request.input_type(0).shape[1]),
        band_(round_up(divide_up(kBandBytes / int64_t{sizeof(T)}, columns_), 8)),
        pieces_(std::max(std::min(kFewestPieces, divide_up(rows_, 4 * band_)),
                         divide_up(rows_, kMostBands * band_))),
        is_chained_(request.inputs.size() == 2),
        piece_sums_(reserve(columns_, pieces_ - 1)),
        band_sums_(reserve(kMostSums, thread_count())) {
    label = text("matmul ", request.input_type(0).shape, ": by a vector on each side");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const auto sums_of = [&](int64_t piece) {
      return piece == 0 ? as<T>(outputs[1]) : piece_sums_.in(buffers, piece - 1);
    };
    parallel_for(pieces_, [&](int64_t piece, int worker) {
      const auto [begin, size] = part_of(rows_, piece, pieces_, 8);
      std::fill_n(sums_of(piece), columns_, T{0});
      for (int64_t done = 0; done < size; done += band_) {
        add_band(buffers, {begin + done, std::min(band_, size - done)}, sums_of(piece), worker);
      }
    });
    add_up<T>(pieces_, columns_, sums_of);
  }

 private:
  static constexpr int64_t kBandBytes = 128 << 10, kFewestPieces = 16;
  static constexpr int64_t kMostBands = 64;  // which a piece adds one after another

  void add_band(const Buffers<T>& buffers, Range rows, T* totals, int worker) const {
    const MatrixRoutines<T>& routines = matrix_routines<T>();
    const T* band = buffers.input(0) + rows.begin * columns_;
    T *const dots = buffers.result + rows.begin, *const sums = band_sums_.in(buffers, worker);
    routines.dot_rows({band, columns_, 1}, rows.size, columns_, buffers.input(1), dots);
    const T* factors = is_chained_ ? dots : buffers.input(2) + rows.begin;
    for (int64_t first = 0; first < columns_; first += kMostSums) {
      const int64_t count = std::min(kMostSums, columns_ - first);
      routines.sum_columns({band + first, 1, columns_}, count, rows.size, factors, 1, sums);
      add_up<T>(2, count, [&](int64_t i) { return i == 0 ? totals + first : sums; });
    }
  }

  int64_t rows_, columns_, band_, pieces_;
  bool is_chained_;
  ScratchPart piece_sums_, band_sums_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_product_pair(const KernelRequest& request) {
  return make_dense<ProductPair>(request);
}

std::unique_ptr<Kernel> prepare_matrix_times_vector(const KernelRequest& request,
                                                    const MatrixTimesVector& product) {
  return make_dense<MatVec>(request, product);
}

}  // namespace mg::cpu
