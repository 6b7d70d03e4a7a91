#include "cpu/dense/products_unpacked.h"

#include "cpu/dense/products_transposed.h"

namespace mg::cpu {
namespace {

// Smaller operands are packed in no time.
constexpr int64_t kLeastDepth = 64, kLeastWidth = 192, kLeastOuterSide = 3;
constexpr int64_t kMostFewRows = 64;  // as of a small batch

// A sum of outer products. The rows of the right operand are contiguous.
template <class T>
class OuterMatmul : public ProductKernel {
 public:
  OuterMatmul(const KernelRequest& request, const Problem& p)
      : ProductKernel(request),
        problem_(p),
        left_stride_(p.a.row == 1 ? p.a.column : p.rows),
        sums_(*this,
              {p.batches(), p.depth, p.columns, {{0, p.rows}}, left_stride_, p.b.row, false}) {
    describe(request, "matmul", "outer products");
    if (p.a.row != 1) turned_ = reserve(p.depth * p.rows);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const Problem& p = problem_;
    const T* left = buffers.input(0);
    if (p.a.row != 1) {
      matrix_routines<T>().copy({left, p.a.column, p.a.row}, p.rows,
                                {turned_.in(buffers), p.depth, p.rows, p.rows});
      left = turned_.in(buffers);
    }
    const auto find_lefts = [&](int64_t batch, Range steps, const T** lefts) {
      const T* first = left + p.offset(p.a_strides, batch);
      for (int64_t k = 0; k < steps.size; ++k) lefts[k] = first + (steps.begin + k) * left_stride_;
    };
    sums_.run(buffers, {find_lefts, [&](int64_t batch) {
                          return buffers.input(1) + p.offset(p.b_strides, batch);
                        }});
    const Finish<T> ending = finish(buffers);
    if (!ending.has_early_steps() && !ending.has_late_steps()) return;
    parallel_ranges(p.batches() * p.rows, p.columns, [&](int64_t begin, int64_t end, int) {
      const int64_t offset = begin * p.columns;
      matrix_routines<T>().finish({buffers.result + offset, end - begin, p.columns, p.columns},
                                  ending.from(0, offset));
    });
  }

 private:
  Problem problem_;
  int64_t left_stride_;  // along the depth
  OuterSums<T> sums_;
  ScratchPart turned_;  // the left operand, unless it is transposed already
};

// x @ w.T as (w @ x.T).T, which packs only the few rows of x.
template <class T>
class SwappedMatmul : public ProductKernel {
 public:
  SwappedMatmul(const KernelRequest& request, const Problem& p)
      : ProductKernel(request),
        problem_(p),
        width_(tight_width<T>(p.rows)),
        panels_(reserve(packed_size<T>(p.depth, p.rows, width_))),
        blocks_(reserve(kBlockColumns * p.rows, thread_count())) {
    describe(request, "matmul", "swapped");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const Problem& p = problem_;
    pack_in_parallel<T>({buffers.input(0), p.a.column, p.a.row}, p.depth, p.rows,
                        panels_.in(buffers), width_);
    const int64_t cost = kBlockColumns * p.depth * divide_up(p.rows, 8);
    parallel_ranges(divide_up(p.columns, kBlockColumns), cost,
                    [&](int64_t i, int64_t end, int worker) {
                      for (; i < end; ++i)
                        compute(buffers, i * kBlockColumns, blocks_.in(buffers, worker));
                    });
  }

 private:
  static constexpr int64_t kBlockColumns = 48;  // whole tiles and whole vectors

  void compute(const Buffers<T>& buffers, int64_t first, T* block) const {
    const Problem& p = problem_;
    const int64_t count = std::min(kBlockColumns, p.columns - first);
    const T* lines[kBlockColumns];
    for (int64_t i = 0; i < count; ++i) lines[i] = buffers.input(1) + (first + i) * p.b.column;
    const Run whole{0, p.depth};
    Product<T> product{
        lines, {&whole, 1}, panels_.in(buffers), p.depth, {block, count, p.rows, p.rows}};
    product.panel_width = width_;
    multiply(product);
    const Block<T> result{buffers.result + first, p.rows, count, p.columns};
    matrix_routines<T>().copy({block, 1, p.rows}, count, result);
    matrix_routines<T>().finish(result, finish(buffers).from(first, first));
  }

  Problem problem_;
  int64_t width_;
  ScratchPart panels_, blocks_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_unpacked_product(const KernelRequest& request, const Problem& p) {
  // With 16 registers, outer products are slower than the tiles wherever those are full.
  const GradientRoutines<float>& routines = gradient_routines<float>();
  const bool has_wide_tiles = routines.panel_width > 2 * routines.lanes;
  const int64_t side = std::min(p.rows, p.columns);
  const bool suits_outer = side >= kLeastWidth ? has_wide_tiles && p.depth > 1
                                               : side >= kLeastOuterSide && p.depth >= kLeastDepth;
  if (p.a.row == 1 && p.b.column == 1 && suits_outer) return make_dense<OuterMatmul>(request, p);
  if (p.batches() > 1 || p.rows == 1 || p.rows > kMostFewRows || p.columns < kLeastWidth ||
      p.depth < kLeastDepth) {
    return nullptr;
  }
  if (p.b.row == 1 && p.depth <= kDeepestStretch) return make_dense<SwappedMatmul>(request, p);
  return p.b.column == 1 && has_wide_tiles ? make_dense<OuterMatmul>(request, p) : nullptr;
}

}  // namespace mg::cpu
