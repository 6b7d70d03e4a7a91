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

}  // namespace

std::unique_ptr<Kernel> prepare_matrix_times_vector(const KernelRequest& request,
                                                    const MatrixTimesVector& product) {
  return make_dense<MatVec>(request, product);
}

}  // namespace mg::cpu
