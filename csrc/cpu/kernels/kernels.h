// The kernels of the primitives that are neither loops nor dense products, and what they share.
#pragma once

#include <algorithm>

#include "cpu/kernel.h"
#include "cpu/kernels/combiner.h"
#include "cpu/pool.h"

namespace mg::cpu {

Prepare prepare_take, prepare_take_along_axis, prepare_scatter;
Supports supports_scatter;
ReadsStrided scatter_reads_strided;

Prepare prepare_scan, prepare_sort, prepare_fft, prepare_rfft;

Prepare prepare_partition, prepare_order_statistics;
Prepare prepare_searchsorted, prepare_isin, prepare_interp, prepare_nonzero;
Supports supports_keys, supports_nonzero;

Prepare prepare_softmax, prepare_log_softmax, prepare_logsumexp;
Supports supports_softmax, supports_logsumexp;

Prepare prepare_variance, prepare_row_norm, prepare_row_norm_grad;
Supports supports_variance, supports_row_norm;

Prepare prepare_quantize_to_fit;
Supports supports_quantize_to_fit;

Prepare prepare_channel_moments;
Supports supports_channel_moments;
ReadsStrided channel_moments_read_strided;

Prepare prepare_solve, prepare_triangular_solve, prepare_determinant, prepare_cholesky;
Prepare prepare_householder_qr, prepare_householder_product, prepare_lstsq;
Prepare prepare_svd, prepare_eigh, prepare_eig;

// A shape as (outer, length, inner) around one axis.
struct AroundAxis {
  AroundAxis(const Shape& shape, size_t axis) : length(shape[axis]) {
    for (size_t i = 0; i < axis; ++i) outer *= shape[i];
    for (size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
  }

  int64_t outer = 1, length, inner = 1;
};

// A kernel that calls body(inputs, outputs, scratch).
template <class Body>
std::unique_ptr<Kernel> make_kernel(Body body, size_t scratch_bytes = 0) {
  struct Wrapper final : Kernel {
    explicit Wrapper(Body body) : body(std::move(body)) {}
    void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
      body(inputs, outputs, scratch);
    }
    Body body;
  };
  auto* kernel = new Wrapper(std::move(body));
  kernel->scratch_bytes = scratch_bytes;
  return std::unique_ptr<Kernel>(kernel);
}

// Shares out independent lines that each need scratch memory while they are worked on.
class LineShares {
 public:
  LineShares(int64_t lines, int64_t cost, size_t line_bytes)
      : lines_(lines), tasks_(task_count(lines, cost)), line_bytes_(round_up(line_bytes, 64)) {}

  size_t scratch_bytes() const { return line_bytes_ * std::min<int64_t>(tasks_, thread_count()); }

  // Calls body(line, its scratch).
  template <class Body>
  void run(std::byte* scratch, Body body) const {
    parallel_for(tasks_, [&](int64_t task, int worker) {
      std::byte* own = scratch + line_bytes_ * (tasks_ < thread_count() ? task : worker);
      const int64_t end = lines_ * (task + 1) / tasks_;
      for (int64_t line = lines_ * task / tasks_; line < end; ++line) body(line, own);
    });
  }

 private:
  int64_t lines_, tasks_;
  size_t line_bytes_;
};

// Returns visit.operator()<T, kCombiner>() for the combiner of that name, on a plain number.
template <class Visit>
auto with_combiner(DType dtype, std::string_view name, Visit visit) {
  if (name == "add") {
    return with_arithmetic(
        dtype, [&]<class T>(T) { return visit.template operator()<T, Combiner::Add>(); });
  }
  if (name == "multiply") {
    return with_arithmetic(
        dtype, [&]<class T>(T) { return visit.template operator()<T, Combiner::Multiply>(); });
  }
  if (name == "minimum") {
    return with_number(
        dtype, [&]<class T>(T) { return visit.template operator()<T, Combiner::Minimum>(); });
  }
  return with_number(dtype,
                     [&]<class T>(T) { return visit.template operator()<T, Combiner::Maximum>(); });
}

}  // namespace mg::cpu
