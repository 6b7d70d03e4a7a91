// Matrix inverses by Gauss-Jordan elimination with partial pivoting, in double precision.
#include <cmath>
#include <utility>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/linalg_inverse.h"

namespace mg::cpu {
namespace {

// Columns are eliminated this many at a time, and the rest of the matrix is updated once for them.
constexpr int64_t kPanel = 16;

class Inversion {
 public:
  static size_t scratch_bytes(int64_t n) { return 8 * n * (n + 1 + 2 * kPanel); }

  Inversion(int64_t n, std::byte* scratch)
      : n_(n),
        matrix_(as<double>(scratch)),
        panel_(matrix_ + n * n),
        pivot_rows_(panel_ + n * kPanel),
        exchanged_(reinterpret_cast<int64_t*>(pivot_rows_ + n * kPanel)) {}

  void run(const float* from, float* to) {
    std::copy_n(from, n_ * n_, matrix_);
    for (int64_t first = 0; first < n_; first += kPanel) {
      const int64_t width = std::min(kPanel, n_ - first);
      for (int64_t i = 0; i < n_; ++i) std::copy_n(row(i) + first, width, panel_ + i * width);
      for (int64_t k = 0; k < width; ++k) eliminate(first + k, k, width);
      update(first, width);
    }
    // Working in place leaves the columns to be exchanged as the rows were, in reverse.
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t k = n_; k-- > 0;) std::swap(row(i)[k], row(i)[exchanged_[k]]);
    }
    std::copy_n(matrix_, n_ * n_, to);
  }

 private:
  double* row(int64_t i) const { return matrix_ + i * n_; }

  // One step, on column k of the panel alone.
  void eliminate(int64_t step, int64_t k, int64_t width) {
    int64_t best = step;
    for (int64_t i = step + 1; i < n_; ++i) {
      if (std::abs(panel_[i * width + k]) > std::abs(panel_[best * width + k])) best = i;
    }
    exchanged_[step] = best;
    double* pivot = panel_ + step * width;
    if (best != step) {
      std::swap_ranges(pivot, pivot + width, panel_ + best * width);
      std::swap_ranges(row(step), row(step + 1), row(best));
    }
    const double divisor = std::exchange(pivot[k], 1.0);
    for (int64_t j = 0; j < width; ++j) pivot[j] /= divisor;
    for (double* other = panel_; other < panel_ + n_ * width; other += width) {
      if (other == pivot) continue;
      const double factor = -other[k];
      add_rows_(other, &factor, pivot, 1, width);
      other[k] = factor * pivot[k];
    }
  }

  // The panel now says how much of each pivot row every row gets.
  void update(int64_t first, int64_t width) {
    std::copy_n(row(first), width * n_, pivot_rows_);
    std::fill_n(row(first), width * n_, 0.0);
    parallel_ranges(n_, n_ * width / 2, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        if (width < n_) add_rows_(row(i), panel_ + i * width, pivot_rows_, width, n_);
        std::copy_n(panel_ + i * width, width, row(i) + first);
      }
    });
  }

  const int64_t n_;
  double *const matrix_, *const panel_, *const pivot_rows_;
  int64_t* const exchanged_;
  decltype(&baseline::add_rows) const add_rows_ = MG_FOR_ACTIVE_ISA(add_rows);
};

}  // namespace

bool supports_inverse(const Node&, const std::vector<TensorType>& inputs) {
  return inputs[0].dtype == DType::Float32;
}

std::unique_ptr<Kernel> prepare_inverse(const KernelRequest& request) {
  const int64_t n = request.input_type(0).shape.back();
  const LineShares shares(request.input_type(0).size() / (n * n), n * n * (n + 16),
                          Inversion::scratch_bytes(n));
  return make_kernel(
      [=](Inputs in, Outputs out, std::byte* scratch) {
        shares.run(scratch, [&](int64_t i, std::byte* own) {
          Inversion(n, own).run(as<float>(in[0]) + i * n * n, as<float>(out[0]) + i * n * n);
        });
      },
      shares.scratch_bytes());
}

}  // namespace mg::cpu
