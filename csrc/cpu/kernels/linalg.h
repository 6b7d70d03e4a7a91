// What the kernels that factorise batches of matrices share.
#pragma once

#include <cmath>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/linalg_lapack.h"

namespace mg::cpu {

template <class T>
using RealOf = decltype(std::real(T{}));

// Returns visit(T{}) for the element type of the first input.
template <class Visit>
std::unique_ptr<Kernel> with_matrix_type(const KernelRequest& request, Visit visit) {
  const DType dtype = request.input_type(0).dtype;
  if (!is_complex(dtype)) return is_double(dtype) ? visit(double{}) : visit(float{});
  return is_double(dtype) ? visit(Complex{}) : visit(std::complex<float>{});
}

// The extents of a batch of matrices, which fit LAPACK's integers as all tensors' sizes do.
struct MatrixBatch {
  explicit MatrixBatch(const TensorType& type)
      : rows(type.shape[type.rank() - 2]),
        columns(type.shape.back()),
        shorter(std::min(rows, columns)),
        size(int64_t{rows} * columns),
        count(type.size() / size) {}

  int rows, columns, shorter;
  int64_t size, count;
};

// The operands of one matrix of a batch, and the scratch memory for it.
struct MatrixOperands {
  Inputs inputs;
  Outputs outputs;
  int64_t index;
  std::byte* scratch;

  // `size` is the number of elements that the operand has for each matrix.
  template <class T>
  const T* input(size_t i, int64_t size) const {
    return as<T>(inputs[i]) + index * size;
  }
  template <class T>
  T* output(size_t i, int64_t size = 1) const {
    return as<T>(outputs[i]) + index * size;
  }
};

// An array in a matrix's scratch memory.
template <class T>
struct WorkArray {
  size_t offset;
  int size;

  T* operator()(const MatrixOperands& matrix) const { return as<T>(matrix.scratch + offset); }
};

// Lays out scratch memory, and makes the kernel that uses it.
class MatrixKernelBuilder {
 public:
  explicit MatrixKernelBuilder(const KernelRequest& request) : request_(request) {}

  template <class T>
  WorkArray<T> array(double size) {
    if (size > INT32_MAX) refuse_size();
    const WorkArray<T> added = {bytes_, std::max(static_cast<int>(size), 1)};
    bytes_ += (added.size * sizeof(T) + 63) / 64 * 64;
    return added;
  }

  // Calls query(work, -1), which makes LAPACK write the size that it wants in work[0].
  template <class W, class Query>
  WorkArray<W> workspace(Query query) {
    W size = 0;
    query(&size, -1);
    return array<W>(std::real(size));
  }

  // LAPACK counts some workspaces, of up to 5 times the square of the order, in 32 bits.
  void check_order(int order) const {
    if (order > 20'000) refuse_size();
  }

  // Calls body(MatrixOperands) for each matrix, which takes about `work` multiplications. Threads
  // take whole matrices, unless those are few and large.
  template <class Body>
  std::unique_ptr<Kernel> finish(double work, Body body) const {
    constexpr double kLeastSharedWork = 1 << 22, kCallCost = 32;
    const int64_t count = MatrixBatch(request_.input_type(0)).count;
    const bool shares_work = work >= kLeastSharedWork && 2 * count <= thread_count();
    const LineShares shares(count, shares_work ? 0 : std::min(work + kCallCost, 1e9), bytes_);
    return make_kernel(
        [=](Inputs inputs, Outputs outputs, std::byte* scratch) {
          const LapackSession session(shares_work);
          shares.run(scratch, [&](int64_t index, std::byte* own) {
            body(MatrixOperands{inputs, outputs, index, own});
          });
        },
        shares.scratch_bytes());
  }

 private:
  [[noreturn]] void refuse_size() const {
    fail(ErrorKind::Value, request_.node.name(), ": ", request_.input_type(0),
         " needs a larger workspace than LAPACK can count");
  }

  const KernelRequest& request_;
  size_t bytes_ = 0;
};

// to[j][i] = from[i][j], where `from` has these extents. It turns rows into columns, and back.
template <class From, class To>
void copy_transposed(const From* from, auto rows, auto columns, To* to, auto from_stride,
                     auto to_stride) {
  const auto copy_rows = [&](int64_t first, auto end) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = first; i < end; ++i) to[j * to_stride + i] = To(from[i * from_stride + j]);
    }
  };
  constexpr int64_t kBand = 16;  // rows, which stay in the cache while they are read across
  if (rows <= kBand) return copy_rows(0, rows);
  for (int64_t first = 0; first < rows; first += kBand) {
    copy_rows(first, std::min<int64_t>(first + kBand, rows));
  }
}

template <class From, class To>
void copy_transposed(const From* from, auto rows, auto columns, To* to) {
  copy_transposed(from, rows, columns, to, columns, rows);
}

template <class From, class To>
void copy_converted(const From* from, int64_t size, To* to) {
  for (int64_t i = 0; i < size; ++i) to[i] = To(from[i]);
}

// LAPACK's iterations may print, or never end, on anything else.
template <class W>
bool is_all_finite(const W* values, int64_t size) {
  return std::all_of(values, values + size, [](W value) {
    return std::isfinite(std::real(value)) && std::isfinite(std::imag(value));
  });
}

// Writes NaN to the matrix's part of each output that holds floats, and 1 to the others.
class Failure {
 public:
  explicit Failure(const KernelRequest& request)
      : types_(request.node.outputs), count_(MatrixBatch(request.input_type(0)).count) {}

  void report(const MatrixOperands& matrix) const {
    for (size_t i = 0; i < types_.size(); ++i) {
      const DType part = real_type(types_[i].dtype);
      const int64_t size = types_[i].nbytes() / itemsize(part) / count_;
      if (part == DType::Int32) *matrix.output<int32_t>(i) = 1;
      if (part == DType::Float32) std::fill_n(matrix.output<float>(i, size), size, NAN);
      if (part == DType::Float64) std::fill_n(matrix.output<double>(i, size), size, NAN);
    }
  }

 private:
  std::vector<TensorType> types_;
  int64_t count_;
};

}  // namespace mg::cpu
