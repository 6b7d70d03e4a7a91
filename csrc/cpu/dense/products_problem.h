// What the methods of a matrix product know of its operands.
#pragma once

#include "cpu/dense/dense_kernel.h"

namespace mg::cpu {

inline bool matmul_reads(const Shape& shape, const Ints& strides) {
  const size_t last = shape.size() - 1;
  // Along one axis the elements are neighbours, and along the other the lines do not overlap.
  const auto is_stored_along = [&](size_t inner, size_t outer) {
    return (shape[inner] == 1 || strides[inner] == 1) &&
           (shape[outer] == 1 || strides[outer] >= shape[inner]);
  };
  return is_stored_along(last, last - 1) || is_stored_along(last - 1, last);
}

// The shapes and strides of a matmul node.
struct Problem {
  explicit Problem(const KernelRequest& request) {
    batch = request.node.outputs[0].shape;
    depth = request.input_type(0).shape.back();
    a_strides = broadcast_strides(request.input_type(0).shape, request.inputs[0].strides);
    b_strides = broadcast_strides(request.input_type(1).shape, request.inputs[1].strides);
    columns = batch.back();
    rows = batch[batch.size() - 2];
    batch.resize(batch.size() - 2);
    a = split_matrix(a_strides, depth);
    b = split_matrix(b_strides, columns);
    merge_batch_into_rows();
  }

  int64_t batches() const { return element_count(batch); }
  int64_t work() const { return rows * columns * depth; }
  bool shares_b() const {
    return std::all_of(b_strides.begin(), b_strides.end(), [](int64_t s) { return s == 0; });
  }

  int64_t offset(const Ints& strides, int64_t index) const {
    int64_t offset = 0;
    for (size_t axis = batch.size(); axis-- > 1; index /= batch[axis]) {
      offset += index % batch[axis] * strides[axis];
    }
    return batch.empty() ? 0 : offset + index * strides[0];
  }

  // The operands and the result of a piece.
  template <class T>
  Matrix<T> left(const T* data, const Partition::Piece& piece) const {
    return Matrix<T>{data + offset(a_strides, piece.batch), a.row, a.column}.from(piece.rows.begin,
                                                                                  0);
  }
  template <class T>
  Matrix<T> right(const T* data, const Partition::Piece& piece) const {
    return Matrix<T>{data + offset(b_strides, piece.batch), b.row, b.column}.from(
        0, piece.columns.begin);
  }
  int64_t result_offset(const Partition::Piece& piece) const {
    return (piece.batch * rows + piece.rows.begin) * columns + piece.columns.begin;
  }
  template <class T>
  Block<T> result(T* data, const Partition::Piece& piece) const {
    return {data + result_offset(piece), piece.rows.size, piece.columns.size, columns};
  }

  struct Strides {
    int64_t row, column;
  };
  int64_t rows, columns, depth;
  Shape batch;
  Ints a_strides, b_strides;  // along the batch axes
  Strides a, b;

 private:
  static Strides split_matrix(Ints& strides, int64_t columns) {
    const Strides matrix{strides[strides.size() - 2], columns == 1 ? 1 : strides.back()};
    strides.resize(strides.size() - 2);
    return matrix;
  }

  // Evenly spaced matrices that meet the same right operand are one tall matrix.
  void merge_batch_into_rows() {
    while (!batch.empty() && b_strides.back() == 0) {
      if (batch.back() > 1) {
        const int64_t row_stride = rows == 1 ? a_strides.back() : a.row;
        if (a_strides.back() != rows * row_stride ||
            !matmul_reads({rows * batch.back(), depth}, {row_stride, a.column})) {
          return;
        }
        rows *= batch.back();
        a.row = row_stride;
      }
      batch.pop_back();
      a_strides.pop_back();
      b_strides.pop_back();
    }
  }
};

}  // namespace mg::cpu
