// Steps on ndarrays, where they lie. Each gives Nothing or false, having changed nothing, if NumPy
// must take it instead, as it must any that raises.
#pragma once

#include <string_view>

#include "bindings/interpreter/value.h"
#include "cpu/strided.h"

namespace mg::interpreter {

// What stands between the brackets. `form` has an "i" for each expression and an "s" for each
// slice, which has three of the parts.
struct Key {
  std::string_view form;
  std::span<const Value> parts;
};

void choose_routines();

// Null unless the key is an integer within its bounds for each axis.
MG_HOT std::byte* element_at(const View& view, Key key) {
  if (key.parts.size() != size_t(view.rank) || key.form.size() != key.parts.size()) return nullptr;
  std::byte* place = view.data;
  for (int axis = 0; axis < view.rank; ++axis) {
    const Value& part = key.parts[axis];
    if (!is_integer(part.type)) return nullptr;
    const int64_t index = part.integer + (part.integer < 0 ? view.shape[axis] : 0);
    if (uint64_t(index) >= uint64_t(view.shape[axis])) return nullptr;
    place += index * view.strides[axis];
  }
  return place;
}

// The view that integers, slices and None select.
Value sliced(const Value& array, const View& view, Key key);
// `view[indices]`, each with one axis.
Value gathered(const View& view, const Value& indices);
Value transposed(const Value& array);
Value flipped(const Value& array);

// An operand that nothing else refers to may become the result.
Value elementwise(cpu::StridedOp op, const Value& a, const Value& b);
// `target = op(target, operand)`, or for Copy, `target[...] = operand`.
bool update(cpu::StridedOp op, const Value& target, const Value& operand);
// `a @ b`, of vectors and small matrices.
Value product(const Value& a, const Value& b);
Value total(const Value& vector);

}  // namespace mg::interpreter
