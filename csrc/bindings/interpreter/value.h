// What the interpreter computes with: numbers and small arrays that have no Python object until
// Python needs one, and any other object as it is. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "bindings/arrays.h"

#define MG_HOT inline __attribute__((always_inline))

namespace mg::interpreter {

namespace nb = nanobind;

// Those from Bool to Complex128 are NumPy's scalars, and the elements of arrays.
enum class Type : uint8_t {
  Nothing,  // an unbound variable, or the answer of a step that Python must take instead
  PyBool,
  PyInt,
  PyFloat,
  PyComplex,
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  Float32,
  Float64,
  Complex128,
  Object,
  Array,
};
constexpr int kTypes = static_cast<int>(Type::Array) + 1;

constexpr bool is_number(Type t) { return t > Type::Nothing && t < Type::Object; }
constexpr bool is_pythons(Type t) { return t > Type::Nothing && t < Type::Bool; }
constexpr bool is_bool(Type t) { return t == Type::PyBool || t == Type::Bool; }
constexpr bool is_integer(Type t) {
  return t == Type::PyInt || (t >= Type::Int8 && t <= Type::UInt32);
}
constexpr bool is_float(Type t) {
  return t == Type::Float64 || t == Type::PyFloat || t == Type::Float32;
}
constexpr bool is_complex(Type t) { return t == Type::PyComplex || t == Type::Complex128; }
constexpr int itemsize(Type t) {
  constexpr uint8_t kSizes[kTypes] = {0, 1, 8, 8, 16, 1, 1, 2, 4, 8, 1, 2, 4, 4, 8, 16};
  return kSizes[static_cast<int>(t)];
}

constexpr int kMostAxes = 6;
// NumPy makes larger results, since a call's cost is then small beside the work.
constexpr int64_t kMostElements = 1 << 16;

// An ndarray that Python has not seen yet. Once it has, `object` stands for it.
struct Array {
  int references, size_class, rank;
  Type type;
  bool is_writable;
  PyObject* object;
  // A view is `offset` bytes into the memory of `root` or of the ndarray `owner`. Any other array
  // has its elements after this header, until they move into `object`.
  Array* root;
  PyObject* owner;
  intptr_t offset, shape[kMostAxes], strides[kMostAxes];
};
void release(Array* array);

class Value {
 public:
  Value() {}
  MG_HOT Value(const Value& other) : integer(other.integer), type(other.type), imag(other.imag) {
    if (type == Type::Object) Py_INCREF(object);
    if (type == Type::Array) ++array->references;
  }
  MG_HOT Value(Value&& other) noexcept
      : integer(other.integer), type(other.type), imag(other.imag) {
    other.type = Type::Nothing;
  }
  MG_HOT Value& operator=(Value&& other) noexcept {
    const Value old(std::move(*this));
    integer = other.integer, type = other.type, imag = other.imag;
    other.type = Type::Nothing;
    return *this;
  }
  MG_HOT ~Value() {
    if (type < Type::Object) return;
    if (type == Type::Object) {
      Py_DECREF(object);
    } else if (--array->references == 0) {
      release(array);
    }
  }
  explicit operator bool() const { return type != Type::Nothing; }

  MG_HOT static Value of_integer(Type type, int64_t integer) {
    Value value;
    value.type = type, value.integer = integer;
    return value;
  }
  MG_HOT static Value of_float(Type type, double real, double imag = 0) {
    Value value;
    value.type = type, value.imag = imag;
    value.real = type == Type::Float32 ? static_cast<float>(real) : real;
    return value;
  }

  union {
    int64_t integer = 0;  // of a bool too
    double real;
    PyObject* object;
    Array* array;
  };
  Type type = Type::Nothing;
  double imag = 0;
};

// Up to kMost values, of which only those in use cost anything.
class Values {
 public:
  static constexpr size_t kMost = 24;

  Values() {}
  Values(const Values&) = delete;
  MG_HOT ~Values() {
    for (size_t i = 0; i < count_; ++i) items_[i].~Value();
  }
  template <class Make>
  MG_HOT void add(Make make) {
    new (items_ + count_) Value(make());
    ++count_;
  }
  std::span<Value> all() { return {items_, count_}; }
  Value& operator[](size_t i) { return items_[i]; }

 private:
  size_t count_ = 0;
  union {
    Value items_[kMost];
  };
};

void import_numpy();
Value unbox(nb::object object);
// An array gives the same object each time.
nb::object box(const Value& value);

MG_HOT bool is_nan(const Value& value) {
  return __builtin_isunordered(value.real, value.imag) &&
         (is_float(value.type) || is_complex(value.type));
}
void turn_into_object(Value& value);
// The number, even if it is a NaN's object. Nothing for any other value.
Value as_number(const Value& value);
// A container finds a NaN only by its identity, so one that can be read twice is an object.
MG_HOT void set_variable(Value& variable, Value&& value) {
  variable = std::move(value);
  if (is_nan(variable)) [[unlikely]]
    turn_into_object(variable);
}

// An array as it is at this moment. Any Python that runs may change that.
struct View {
  Type type;
  bool is_writable;
  int rank;
  std::byte* data;
  const intptr_t *shape, *strides;

  int64_t size() const {
    int64_t size = 1;
    for (int axis = 0; axis < rank; ++axis) size *= shape[axis];
    return size;
  }
};

// The start of NumPy's PyArray_Descr, which is part of its stable ABI.
struct NumpyDescr {
  PyObject head;
  PyTypeObject* scalar_type;
  char kind, letter, byte_order, unused;
  int number;
};
// By NumPy's numbers for them.
constexpr Type kElementTypes[] = {Type::Bool,    Type::Int8,    Type::UInt8,   Type::Int16,
                                  Type::UInt16,  Type::Int32,   Type::UInt32,  Type::Int64,
                                  Type::Nothing, Type::Nothing, Type::Nothing, Type::Float32,
                                  Type::Float64, Type::Nothing, Type::Nothing, Type::Complex128};
constexpr size_t kHeaderBytes = (sizeof(Array) + 63) / 64 * 64;

inline const NumpyArray& header_of(PyObject* ndarray) {
  return *reinterpret_cast<const NumpyArray*>(ndarray);
}
inline std::byte* elements_of(Array* root) {
  return root->object ? header_of(root->object).data
                      : reinterpret_cast<std::byte*>(root) + kHeaderBytes;
}

// False unless it is a plain, aligned array of one of our types, with at least one axis.
MG_HOT bool look_at(const Value& value, View& view) {
  PyObject* object = value.object;
  if (value.type == Type::Array) {
    Array& a = *value.array;
    if (!(object = a.object)) {
      std::byte* start = a.owner ? header_of(a.owner).data : elements_of(a.root ? a.root : &a);
      view = {a.type, a.is_writable, a.rank, start + a.offset, a.shape, a.strides};
      return true;
    }
  } else if (value.type != Type::Object || Py_TYPE(object) != array_types.ndarray) {
    return false;
  }
  const NumpyArray& a = header_of(object);
  const auto& descr = *reinterpret_cast<const NumpyDescr*>(a.descr);
  const bool warns_on_write = a.flags < 0;
  if (unsigned(descr.number) >= std::size(kElementTypes) || descr.byte_order == '>' ||
      !(a.flags & NumpyArray::kAligned) || warns_on_write || unsigned(a.rank - 1) >= kMostAxes) {
    return false;
  }
  const bool is_writable = a.flags & NumpyArray::kWritable;
  view = {kElementTypes[descr.number], is_writable, a.rank, a.data, a.shape, a.strides};
  return view.type != Type::Nothing;
}

// In C order, with undefined elements, of which there are at most kMostElements.
Value new_array(Type type, int rank, const intptr_t* shape);
// A view that starts where `whole` does. The caller gives it axes.
Value new_view(const Value& whole, const View& view);
// Frees the memory that is kept for new arrays.
void trim_arrays();

template <class T>
MG_HOT T read_as(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

MG_HOT Value load(Type type, const std::byte* from) {
  if (type == Type::Float64) return Value::of_float(Type::Float64, read_as<double>(from));
  switch (type) {
    case Type::Bool: return Value::of_integer(type, read_as<uint8_t>(from) != 0);
    case Type::Int8: return Value::of_integer(type, read_as<int8_t>(from));
    case Type::Int16: return Value::of_integer(type, read_as<int16_t>(from));
    case Type::Int32: return Value::of_integer(type, read_as<int32_t>(from));
    case Type::Int64: return Value::of_integer(type, read_as<int64_t>(from));
    case Type::UInt8: return Value::of_integer(type, read_as<uint8_t>(from));
    case Type::UInt16: return Value::of_integer(type, read_as<uint16_t>(from));
    case Type::UInt32: return Value::of_integer(type, read_as<uint32_t>(from));
    case Type::Float32: return Value::of_float(type, read_as<float>(from));
    default: return Value::of_float(type, read_as<double>(from), read_as<double>(from + 8));
  }
}

// Stores a number as an element of that type. False if it is no number, or if that would do more
// than round it.
bool store(Type type, const Value& value, std::byte* to);

MG_HOT bool fits(Type type, int64_t n) {
  switch (type) {
    case Type::Int8: return n == static_cast<int8_t>(n);
    case Type::Int16: return n == static_cast<int16_t>(n);
    case Type::Int32: return n == static_cast<int32_t>(n);
    case Type::UInt8: return n == static_cast<uint8_t>(n);
    case Type::UInt16: return n == static_cast<uint16_t>(n);
    case Type::UInt32: return n == static_cast<uint32_t>(n);
    default: return true;
  }
}

// A number's real part. False for an integer that a double may not hold.
MG_HOT bool as_double(const Value& number, double& real) {
  constexpr int64_t kExact = int64_t{1} << 53;
  if (is_float(number.type) || is_complex(number.type)) return real = number.real, true;
  real = static_cast<double>(number.integer);
  return number.integer <= kExact && number.integer >= -kExact;
}

}  // namespace mg::interpreter
