#include "cpu/dense/products_symmetric.h"

#include <algorithm>

#include "cpu/dense/blas.h"

namespace mg::cpu {
namespace {

// Smaller blocks cost more in packing than they save.
constexpr int64_t kLeastSide = 96, kLeastSymmetricDepth = 128, kFewestSides = 3, kMostSides = 16;

template <class T>
class SymmetricMatmul : public ProductKernel {
 public:
  explicit SymmetricMatmul(const KernelRequest& request)
      : ProductKernel(request),
        order_(request.input_type(0).shape[0]),
        depth_(request.input_type(0).shape[1]),
        strides_(request.inputs[0].strides),
        sides_(std::min(order_ / kLeastSide, kMostSides)),
        blas_(side(0).size, side(0).size, depth_) {
    const int64_t longest = divide_up(order_, sides_) + 2 * kCacheLine;
    spare_ = reserve(blas_.spare_blocks() * longest * longest, thread_count());
    describe(request, "matmul", "BLAS, for one triangle");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    parallel_for(sides_ * (sides_ + 1) / 2, [&](int64_t column, int worker) {
      int64_t row = 0;
      while (column > row) column -= ++row;
      compute_block(buffers, side(row), side(column), worker);
    });
  }

 private:
  Range side(int64_t index) const { return part_of(order_, index, sides_, kCacheLine); }

  void compute_block(const Buffers<T>& buffers, Range rows, Range columns, int worker) const {
    const auto block_at = [&](Range i, Range j) {
      return Block<T>{buffers.result + i.begin * order_ + j.begin, i.size, j.size, order_};
    };
    const auto finish_at = [&](Range i, Range j) {
      matrix_routines<T>().finish(block_at(i, j),
                                  finish(buffers).from(j.begin, i.begin * order_ + j.begin));
    };
    const Matrix<T> left{buffers.input(0), strides_[0], strides_[1]};
    const Matrix<T> right{buffers.input(0), strides_[1], strides_[0]};
    const Block<T> block = block_at(rows, columns);
    blas_.multiply(left.from(rows.begin, 0), right.from(0, columns.begin), depth_, block,
                   spare_.in(buffers, worker));
    if (rows.begin != columns.begin) {
      matrix_routines<T>().copy({block.data, 1, order_}, rows.size, block_at(columns, rows));
      finish_at(columns, rows);
    }
    finish_at(rows, columns);
  }

  int64_t order_, depth_;
  Ints strides_;
  int64_t sides_;  // blocks along each axis
  Blas<T> blas_;
  ScratchPart spare_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_symmetric_product(const KernelRequest& request) {
  const Access &a = request.inputs[0], &b = request.inputs[1];
  const Shape& shape = request.input_type(0).shape;
  if (kBlasIsAccelerate || shape.size() != 2 || a.value != b.value || a.offset != b.offset ||
      request.input_type(1).shape != Shape{shape[1], shape[0]} ||
      b.strides != Ints{a.strides[1], a.strides[0]} || shape[0] < kFewestSides * kLeastSide ||
      shape[1] < kLeastSymmetricDepth) {
    return nullptr;
  }
  return make_dense<SymmetricMatmul>(request);
}

}  // namespace mg::cpu
