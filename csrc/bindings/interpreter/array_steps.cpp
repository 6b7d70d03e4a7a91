#include "bindings/interpreter/array_steps.h"

#include <algorithm>
#include <cstdlib>

#include "bindings/interpreter/numbers.h"

namespace mg::interpreter {
namespace {

using cpu::StridedOp;

// Above these, BLAS is quicker than one dot product for each element of the result.
constexpr int64_t kMostDots = 64, kMostProducts = 4096;

cpu::StridedRoutines routines[kTypes];

const cpu::StridedRoutines& routines_of(Type type) { return routines[static_cast<int>(type)]; }

bool is_none(const Value& value) { return value.type == Type::Object && value.object == Py_None; }

// Adds to a view the axis that three parts of a key select.
bool add_slice(const Value* parts, intptr_t extent, intptr_t stride, Array& view) {
  const bool has_step = !is_none(parts[2]);
  const int64_t step = has_step ? parts[2].integer : 1;
  if (has_step && (!is_integer(parts[2].type) || step == 0 || !fits(Type::Int16, step))) {
    return false;
  }
  const int64_t lowest = step < 0 ? -1 : 0, highest = extent + lowest;
  int64_t ends[2] = {step < 0 ? highest : lowest, step < 0 ? lowest : highest};
  for (int i = 0; i < 2; ++i) {
    if (is_integer(parts[i].type)) {
      const int64_t end = parts[i].integer;
      ends[i] = end < 0 ? std::max(end + extent, lowest) : std::min(end, highest);
    } else if (!is_none(parts[i])) {
      return false;
    }
  }
  const int64_t span = std::max<int64_t>(step < 0 ? ends[0] - ends[1] : ends[1] - ends[0], 0);
  const int64_t count = step == 1 ? span : (span + std::abs(step) - 1) / std::abs(step);
  view.offset += count ? ends[0] * stride : 0;
  view.shape[view.rank] = count, view.strides[view.rank++] = count ? step * stride : stride;
  return true;
}

// Whether the axes lie in memory in their own order, and no two elements in one place. NumPy lays
// out the result of such operands in C order.
bool is_ordered(const View& view) {
  intptr_t span = itemsize(view.type);
  for (int axis = view.rank; axis--;) {
    if (view.shape[axis] <= 1) continue;
    if (std::abs(view.strides[axis]) < span) return false;
    span += (view.shape[axis] - 1) * std::abs(view.strides[axis]);
  }
  return true;
}

bool is_same(const View& a, const View& b) {
  bool same = a.data == b.data && a.rank == b.rank;
  for (int axis = 0; same && axis < a.rank; ++axis) {
    same = a.shape[axis] == b.shape[axis] && a.strides[axis] == b.strides[axis];
  }
  return same;
}

bool may_overlap(const View& a, const View& b) {
  const auto bounds = [](const View& view) {
    intptr_t first = reinterpret_cast<intptr_t>(view.data), last = first + itemsize(view.type);
    for (int axis = 0; axis < view.rank; ++axis) {
      (view.strides[axis] < 0 ? first : last) += (view.shape[axis] - 1) * view.strides[axis];
    }
    return std::pair(first, last);
  };
  const auto x = bounds(a), y = bounds(b);
  return x.first < y.second && y.first < x.second;
}

// An array, or a number as an array with no axes.
struct Operand : View {
  alignas(16) std::byte number[16];

  bool take(const Value& value) {
    if (!is_number(value.type)) return look_at(value, *this);
    type = value.type, rank = 0, data = number;
    return true;
  }
  bool convert(const Value& value, Type to) { return rank ? type == to : store(to, value, number); }
};

// The extent and stride that an operand has along an axis, counted from the last.
intptr_t extent_back(const View& v, int back) {
  return back <= v.rank ? v.shape[v.rank - back] : 1;
}
intptr_t stride_back(const View& v, int back) {
  return extent_back(v, back) == 1 ? 0 : v.strides[v.rank - back];
}

// The operands broadcast to the result.
void run(StridedOp op, const View& to, const View& a, const View& b) {
  const auto routine = routines_of(to.type).ops[static_cast<int>(op)];
  if (to.rank == 1) {
    const cpu::Strided arrays[] = {{to.data, 0, to.strides[0]},
                                   {a.data, 0, stride_back(a, 1)},
                                   {b.data, 0, stride_back(b, 1)}};
    return routine(arrays, 1, to.shape[0]);
  }
  // From the innermost axis outwards, joining those that follow each other in all three.
  const View* const views[] = {&to, &a, &b};
  intptr_t extents[kMostAxes] = {1, 1}, steps[kMostAxes][3] = {}, blocks = 1;
  int count = 0;
  for (int back = 1; back <= to.rank; ++back) {
    const intptr_t extent = extent_back(to, back);
    if (extent == 1) continue;
    bool joins = count > 0;
    for (int i = 0; joins && i < 3; ++i) {
      joins = stride_back(*views[i], back) == extents[count - 1] * steps[count - 1][i];
    }
    for (int i = 0; !joins && i < 3; ++i) steps[count][i] = stride_back(*views[i], back);
    joins ? extents[count - 1] *= extent : extents[count++] = extent;
  }
  for (int axis = 2; axis < count; ++axis) blocks *= extents[axis];
  for (intptr_t block = 0; block < blocks; ++block) {
    cpu::Strided arrays[3];
    for (int i = 0; i < 3; ++i) arrays[i] = {views[i]->data, steps[1][i], steps[0][i]};
    for (intptr_t axis = 2, rest = block; axis < count; rest /= extents[axis++]) {
      for (int i = 0; i < 3; ++i) arrays[i].data += rest % extents[axis] * steps[axis][i];
    }
    routine(arrays, extents[1], extents[0]);
  }
}

bool can_be_overwritten(const Value& value, int64_t size, int rank, const View& view) {
  if (value.type != Type::Array) return false;
  const Array& a = *value.array;
  return a.references == 1 && !a.object && !a.root && !a.owner && a.rank == rank &&
         view.size() == size && size > 0;
}

View view_of_new(Array* a) {
  return {a->type, true, a->rank, elements_of(a), a->shape, a->strides};
}

}  // namespace

void choose_routines() {
  using namespace cpu;
  routines[int(Type::Int32)] = MG_FOR_ACTIVE_ISA(strided_routines<int32_t>)();
  routines[int(Type::Int64)] = MG_FOR_ACTIVE_ISA(strided_routines<int64_t>)();
  routines[int(Type::Float32)] = MG_FOR_ACTIVE_ISA(strided_routines<float>)();
  routines[int(Type::Float64)] = MG_FOR_ACTIVE_ISA(strided_routines<double>)();
  routines[int(Type::Complex128)] = MG_FOR_ACTIVE_ISA(strided_routines<ComplexPair>)();
}

Value sliced(const Value& array, const View& view, Key key) {
  Value result = new_view(array, view);
  Array& made = *result.array;
  const Value* part = key.parts.data();
  int axis = 0;
  for (const char form : key.form) {
    if (made.rank == kMostAxes) return {};
    if (form == 'i' && is_none(*part)) {
      made.shape[made.rank] = 1, made.strides[made.rank++] = 0, ++part;
      continue;
    }
    if (axis == view.rank) return {};
    const intptr_t extent = view.shape[axis], stride = view.strides[axis++];
    if (form == 's') {
      if (!add_slice(part, extent, stride, made)) return {};
      part += 3;
    } else {
      if (!is_integer(part->type) || part->integer < -extent || part->integer >= extent) return {};
      made.offset += (part->integer + (part->integer < 0 ? extent : 0)) * stride, ++part;
    }
  }
  for (; axis < view.rank; ++axis) {
    if (made.rank == kMostAxes) return {};
    made.shape[made.rank] = view.shape[axis], made.strides[made.rank++] = view.strides[axis];
  }
  return made.rank ? std::move(result) : Value();
}

Value gathered(const View& view, const Value& indices) {
  View places;
  if (view.rank != 1 || !look_at(indices, places) || places.rank != 1 || !is_integer(places.type) ||
      places.shape[0] > kMostElements) {
    return {};
  }
  Value result = new_array(view.type, 1, places.shape);
  const int bytes = itemsize(view.type);
  for (intptr_t i = 0; i < places.shape[0]; ++i) {
    const Value index = load(places.type, places.data + i * places.strides[0]);
    const std::byte* from = element_at(view, {"i", {&index, 1}});
    if (!from) return {};
    std::byte* const to = elements_of(result.array) + i * bytes;
    bytes == 8 ? std::memcpy(to, from, 8) : std::memcpy(to, from, bytes);
  }
  return result;
}

Value transposed(const Value& array) {
  View view;
  if (!look_at(array, view)) return {};
  Value result = new_view(array, view);
  result.array->rank = view.rank;
  std::reverse_copy(view.shape, view.shape + view.rank, result.array->shape);
  std::reverse_copy(view.strides, view.strides + view.rank, result.array->strides);
  return result;
}

Value flipped(const Value& array) {
  View view;
  if (!look_at(array, view) || view.rank != 1) return {};
  const Value parts[] = {unbox(nb::none()), unbox(nb::none()), Value::of_integer(Type::PyInt, -1)};
  return sliced(array, view, {"s", parts});
}

Value elementwise(StridedOp op, const Value& a, const Value& b) {
  Operand x, y;
  if (!x.take(a) || !y.take(b)) return {};
  const Type type = promoted(x.type, y.type);
  const int rank = std::max(x.rank, y.rank);
  if (!rank || !routines_of(type).ops[static_cast<int>(op)] || !x.convert(a, type) ||
      !y.convert(b, type) ||
      (rank > 1 && op != StridedOp::Copy && !(is_ordered(x) && is_ordered(y)))) {
    return {};
  }
  intptr_t shape[kMostAxes], size = 1;
  for (int back = 1; back <= rank; ++back) {
    const intptr_t m = extent_back(x, back), n = extent_back(y, back);
    if ((m != n && m != 1 && n != 1) || std::max(m, n) > kMostElements) return {};
    if ((size *= shape[rank - back] = m == 1 ? n : m) > kMostElements) return {};
  }
  Value result = can_be_overwritten(a, size, rank, x)   ? Value(a)
                 : can_be_overwritten(b, size, rank, y) ? Value(b)
                                                        : new_array(type, rank, shape);
  if (size) run(op, view_of_new(result.array), x, y);
  return result;
}

bool update(StridedOp op, const Value& target, const Value& operand) {
  View to;
  Operand from;
  if (!look_at(target, to) || !to.is_writable || !from.take(operand)) return false;
  const bool is_copy = op == StridedOp::Copy;
  if ((!is_copy && promoted(to.type, from.type) != to.type) || !from.convert(operand, to.type)) {
    return false;
  }
  if (is_copy && is_same(to, from)) return true;  // as it is after `a[key] += b`
  const int64_t size = to.size();
  if (!routines_of(to.type).ops[static_cast<int>(op)] || size > kMostElements ||
      from.rank > to.rank || !is_ordered(to)) {
    return false;
  }
  for (int back = 1; back <= from.rank; ++back) {
    const intptr_t extent = extent_back(from, back);
    if (extent != 1 && extent != extent_back(to, back)) return false;
  }
  if (size == 0) return true;
  Value apart;
  if (from.rank && may_overlap(to, from) && !is_same(to, from)) {
    // NumPy assigns one vector to another without a copy, whatever their steps.
    if (is_copy && to.rank == 1 && to.strides[0] != from.strides[0]) return false;
    apart = new_array(to.type, from.rank, from.shape);
    run(StridedOp::Copy, view_of_new(apart.array), from, from);
    from.take(apart);
  }
  run(op, to, is_copy ? from : to, from);
  return true;
}

Value product(const Value& a, const Value& b) {
  View x, y;
  if (!look_at(a, x) || !look_at(b, y) || x.type != y.type || x.rank > 2 || y.rank > 2) return {};
  const auto dot = routines_of(x.type).dot;
  const intptr_t depth = y.shape[0], x_step = x.strides[x.rank - 1];
  if (!dot || x.shape[x.rank - 1] != depth || depth > kMostElements) return {};
  if (x.rank + y.rank == 2) {
    alignas(16) std::byte sum[16];
    dot(x.data, x_step, y.data, y.strides[0], depth, sum);
    return load(x.type, sum);
  }
  const intptr_t shape[] = {x.rank == 2 ? x.shape[0] : 1, y.rank == 2 ? y.shape[1] : 1};
  if (std::max(shape[0], shape[1]) > kMostDots || shape[0] * shape[1] > kMostDots ||
      shape[0] * shape[1] * depth > kMostProducts) {
    return {};
  }
  Value result = new_array(x.type, x.rank + y.rank - 2, shape + (x.rank == 1));
  std::byte* to = elements_of(result.array);
  for (intptr_t row = 0; row < shape[0]; ++row) {
    for (intptr_t column = 0; column < shape[1]; ++column, to += itemsize(x.type)) {
      dot(x.data + row * x.strides[0], x_step, y.data + column * y.strides[y.rank - 1],
          y.strides[0], depth, to);
    }
  }
  return result;
}

Value total(const Value& vector) {
  View view;
  if (!look_at(vector, view) || view.rank != 1 || !is_float(view.type) ||
      view.shape[0] > kMostProducts) {
    return {};
  }
  alignas(16) std::byte one[16], sum[16];
  store(view.type, Value::of_integer(Type::PyInt, 1), one);
  routines_of(view.type).dot(view.data, view.strides[0], one, 0, view.shape[0], sum);
  return load(view.type, sum);
}

}  // namespace mg::interpreter
