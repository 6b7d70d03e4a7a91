// Batches of matrices, and the kernels that copy them to and from the libraries' column order.
#pragma once

#include <algorithm>

#include "cuda/ops/linalg_libraries.h"
#include "cuda/ops/ops.h"

namespace mg::cuda::linalg {

// Matrices that follow each other without gaps. A vector is a matrix of one column.
struct Stack {
  static Stack of_matrices(const Operand& operand);
  static Stack of_vectors(const Operand& operand);
  // In the task's workspace, and in column order.
  static Stack make(Planner& planner, DType dtype, int64_t count, int64_t rows,
                    int64_t columns = 1);

  int64_t size() const { return count * rows * columns; }
  int64_t matrix_bytes() const { return rows * columns * itemsize(dtype); }
  // About how many products it takes to factorise one.
  double work() const { return static_cast<double>(rows) * columns * std::min(rows, columns); }
  operator Batched() const { return {start, matrix_bytes()}; }

  Ref start;
  DType dtype;
  int64_t count, rows, columns;
  bool is_in_column_order = false;
};

// Whether a routine for batches, which gives each matrix one block of threads, beats a call for
// each.
bool suits_batches(const Stack& a);

// It starts with device/linalg.cu, for numbers of that kind.
Source source_for(DType dtype);
// The address of each matrix, as routines for batches take them.
Batched addresses_of(Planner& planner, const Stack& stack);

// `value` names a member of Element in device/linalg_convert.cu, which may read `notes`.
void convert(Planner& planner, const Stack& to, const Stack& from, std::string_view value = "copy",
             Ref notes = {});
// A copy in the workspace.
Stack in_column_order(Planner& planner, const Stack& from, std::string_view value = "copy");

// Unlike LAPACK, cuSOLVER lets the squares of large and small elements overflow and vanish. So it
// gets matrices scaled by powers of two, which is exact.
struct Scaling {
  // Like convert, but it brings each group's largest element near 1.
  void normalise(Planner& planner, const Stack& to, const Stack& from, std::string_view value);
  // Like convert, for values that read the exponents.
  void restore(Planner& planner, const Stack& to, const Stack& from,
               std::string_view value = "rescaled") const;

  bool by_column = false;  // else each matrix is a group
  // Zeros stand in for elements that are not finite, on which an iteration might never end.
  bool drops_infinite = true;
  int slack = 0;  // a group whose exponent is within this is left as it is
  Ref exponents = {};
};

}  // namespace mg::cuda::linalg
