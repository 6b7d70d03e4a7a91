// The inner loops of attention. Sizes and strides count elements, and T is float or double.
//
// Many queries lie side by side, as the columns of a block of scores that has a row for each key.
// Their softmax then needs no sums across a vector, and keys and values are read as they lie.
#pragma once

#include "cpu/dense/routines.h"

namespace mg::cpu {

// result = a b, or result * factors + a b. The columns of b and of the result are whole vectors.
template <class T>
struct VectorProduct {
  Matrix<T> a;
  const T* b;
  int64_t b_stride, depth;
  Block<T> result;
  bool accumulates = false;
  const T* factors = nullptr;  // one per column, or null for ones
};

// Which keys the queries of a block see.
template <class T>
struct Masking {
  const T* const* rows;   // of the mask, for each query; or null
  bool is_same_for_all;   // of the rows
  T floor;                // NaN if there is none
  const int64_t* counts;  // for each query
  int64_t least_count;
};

// A softmax that is under way, with an element for each query. Weights are not yet divided by
// their totals, and are far above 1, which keeps the least of them from being subnormal.
template <class T>
struct RunningSoftmax {
  T *peaks, *totals;
  T* factors;  // by which the earlier weights shrank in the last step
};

// What the gradient of a softmax needs of each query's whole row.
template <class T>
struct SoftmaxSums {
  T *peaks, *totals;
  T* shifts;  // the gradient of the weight at the peak, which is taken from all
  T* means;   // of the shifted gradients, times the total
};

template <class T>
struct AttentionRoutines {
  int64_t lanes, most_columns;
  void (*multiply)(const VectorProduct<T>& product);
  // Both sides of `to` are whole vectors.
  void (*transpose)(const T* from, int64_t stride, const Block<T>& to);
  // Makes a column of `to` of each of the rows, times `factor`. They have `length` elements, and
  // zeros follow. The columns of `to` and its rows are whole vectors.
  void (*read_columns)(const T* const* rows, int64_t length, T factor, const Block<T>& to);
  // The reverse for `count` rows, with a factor for each, and whether all of it is finite.
  bool (*write_columns)(const Block<T>& from, const T* factors, T* const* rows, int64_t count,
                        int64_t length);
  // to = from * factor, and whether all of that is finite. `pads` fills the last vector with zeros.
  bool (*scale)(const T* from, int64_t count, T factor, T* to, bool pads);
  // The first element from `begin` that is not at most `bound`, or `end`.
  int64_t (*first_above)(const T* mask, int64_t begin, int64_t end, T bound);

  // With a row for each query. Those of `queries` are padded with zeros to whole vectors.
  void (*score_rows)(const Matrix<T>& queries, const Matrix<T>& keys, int64_t depth,
                     const Block<T>& scores);
  void (*weigh_rows)(const Block<T>& scores, const Masking<T>& masking, int64_t first_key,
                     const RunningSoftmax<T>& softmax);

  // With a column for each query.
  void (*mask_columns)(const Block<T>& scores, const Masking<T>& masking, int64_t first_key);
  void (*weigh_columns)(const Block<T>& scores, const RunningSoftmax<T>& softmax);

  // The three passes of the gradient. `grads` are those of the weights, laid out like the scores.
  // The last pass leaves the weights, and the gradients of the scores.
  void (*find_peaks)(const Block<T>& scores, const T* grads, const SoftmaxSums<T>& sums);
  void (*sum_weights)(const Block<T>& scores, const T* grads, const SoftmaxSums<T>& sums);
  void (*differentiate)(const Block<T>& scores, T* grads, const SoftmaxSums<T>& sums,
                        bool is_guarded);
  // Writes zeros where the mask replaced the score.
  void (*clear_replaced)(const Block<T>& grads, const Masking<T>& masking, int64_t first_key);
};

MG_DECLARE_PER_ISA(template <class T> const AttentionRoutines<T>& attention_table())
// Between float and float16 or bfloat16.
MG_DECLARE_PER_ISA(void widen_row(const uint16_t* from, int64_t count, bool is_bfloat16, float* to))
MG_DECLARE_PER_ISA(void narrow_row(const float* from, int64_t count, bool is_bfloat16,
                                   uint16_t* to))

}  // namespace mg::cpu
