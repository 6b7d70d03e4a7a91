// Sorts of values alone, whole or only as far as some places need.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/sorting.h"

namespace mg::cpu {

inline bool has_keys(DType dtype) { return is_plain_number(dtype) && itemsize(dtype) >= 4; }

inline KeyKind key_kind(DType dtype) {
  return is_float(dtype) ? KeyKind::Float : is_signed(dtype) ? KeyKind::Signed : KeyKind::Unsigned;
}

template <class Visit>
auto with_key(DType dtype, Visit visit) {
  return itemsize(dtype) == 4 ? visit(int32_t{}) : visit(int64_t{});
}

// Sorts one line of numbers, with all threads if that pays.
template <class Key>
void sort_numbers(const Key* from, Key* to, int64_t length, KeyKind kind);

// For a `sort` whose indices nothing reads.
Prepare prepare_sort_of_values;

}  // namespace mg::cpu
