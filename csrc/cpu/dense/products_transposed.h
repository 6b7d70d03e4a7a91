// Products whose operands both have the summed axis outermost, like x.T @ g and every gradient of
// weights. They are sums of outer products, so neither operand needs transposing.
#pragma once

#include "cpu/dense/dense_kernel.h"
#include "cpu/dense/gradient_routines.h"

namespace mg::cpu {

template <class T>
const GradientRoutines<T>& gradient_routines() {
  return MG_FOR_ACTIVE_ISA(gradient_table<T>)();
}

// Small results give threads too little to share, so parts of the depth are summed apart.
class DepthParts {
 public:
  // For a result of `size` elements, and parts no shallower than `least_depth`.
  DepthParts(DenseKernel& owner, int64_t size, int64_t depth, int64_t least_depth);

  int64_t count() const { return count_; }
  int64_t most_depth() const { return divide_up(depth_, count_); }
  Range range(int64_t part) const { return part_of(depth_, part, count_); }

  template <class T>
  T* sums(const Buffers<T>& buffers, int64_t part) const {
    return part == 0 ? buffers.result : others_.in(buffers) + (part - 1) * size_;
  }
  // Leaves the total in the result.
  template <class T>
  void join(const Buffers<T>& buffers) const {
    parallel_ranges(count_ > 1 ? size_ : 0, count_, [&](int64_t begin, int64_t end, int) {
      add_up<T>(count_, end - begin, [&](int64_t part) { return sums(buffers, part) + begin; });
    });
  }

 private:
  int64_t size_, depth_, count_;
  ScratchPart others_;
};

// At each step of the depth, the left operand's elements are `runs` from some address, and the
// right operand's are `columns` neighbours.
struct OuterShape {
  int64_t batches, depth, columns;
  std::vector<Run> runs;
  int64_t left_stride, right_stride;  // along the depth; the first is only what is usual
  bool is_flipped;                    // each result is stored transposed
};

template <class T>
class OuterSums {
 public:
  struct Operands {
    // Gives the addresses for those steps.
    std::function<void(int64_t batch, Range steps, const T** lefts)> find_lefts;
    std::function<const T*(int64_t batch)> right;
  };

  OuterSums(DenseKernel& owner, OuterShape shape);
  void run(const Buffers<T>& buffers, const Operands& operands) const;

 private:
  // Calls body(run, its first row less rows.begin) for the part of each run that is in `rows`.
  template <class Body>
  void for_runs(Range rows, Body body) const;
  void gather(const T** lefts, int64_t depth, Range rows, T* matrix) const;
  void add_chunk(const T** lefts, const T* right, int64_t depth, Range rows, const Block<T>& sums,
                 bool accumulates, T* gathered, T* panel) const;

  OuterShape shape_;
  Ints first_rows_;  // of each run, and then the end of the last
  int64_t rows_;
  bool gathers_;
  DepthParts parts_;
  Partition partition_;
  int64_t gathered_stride_;
  ScratchPart gathered_, panel_, sums_, totals_;
};

}  // namespace mg::cpu
