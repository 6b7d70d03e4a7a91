#include "bindings/interpreter/value.h"

#include <bit>
#include <cmath>
#include <new>

namespace mg::interpreter {
namespace {

// Entries of NumPy's table of C functions, whose places are part of its stable ABI.
struct NumpyApi {
  PyObject* (*descr_from_type)(int number);
  PyObject* (*scalar)(void* data, PyObject* descr, PyObject* base);
  PyObject* (*new_from_descr)(PyTypeObject*, PyObject* descr, int rank, const intptr_t* shape,
                              const intptr_t* strides, void* data, int flags, PyObject*);
  int (*set_base_object)(PyObject* array, PyObject* base);
  PyObject* descrs[kTypes];
} numpy;

// Blocks of each power of two in bytes, linked through `root`. The last to be freed is still in the
// processor's cache, and is the first to be used again.
Array* spare_arrays[32];
constexpr std::align_val_t kAlignment{64};

Value with_room_for(size_t bytes, Type type) {
  const int size_class = std::bit_width(kHeaderBytes + bytes - 1);
  Array* array = spare_arrays[size_class];
  if (array) {
    spare_arrays[size_class] = array->root;
  } else {
    array = static_cast<Array*>(operator new(size_t{1} << size_class, kAlignment));
  }
  array->references = 1, array->size_class = size_class, array->type = type;
  array->object = array->owner = nullptr, array->root = nullptr, array->offset = 0;
  Value value;
  value.type = Type::Array, value.array = array;
  return value;
}

nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

PyObject* object_of(Array& a) {
  if (a.object) return a.object;
  PyObject* const base = a.root ? object_of(*a.root) : a.owner;
  PyObject* const descr = Py_NewRef(numpy.descrs[static_cast<int>(a.type)]);
  nb::object made = checked(
      numpy.new_from_descr(array_types.ndarray, descr, a.rank, a.shape, base ? a.strides : nullptr,
                           base ? header_of(base).data + a.offset : nullptr,
                           base && a.is_writable ? NumpyArray::kWritable : 0, nullptr));
  if (!base) {
    std::memcpy(header_of(made.ptr()).data, elements_of(&a), a.shape[0] * a.strides[0]);
  } else if (numpy.set_base_object(made.ptr(), Py_NewRef(base)) < 0) {
    throw nb::python_error();
  }
  return a.object = made.release().ptr();
}

template <class T>
bool write_as(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
  return true;
}

// Nothing unless it is a number of one of our types.
MG_HOT Value number_of(PyObject* given) {
  PyTypeObject* const type = Py_TYPE(given);
  if (type == &PyBool_Type) return Value::of_integer(Type::PyBool, given == Py_True);
  if (type == &PyLong_Type) {
    int overflows = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(given, &overflows);
    if (!overflows) return Value::of_integer(Type::PyInt, integer);
  } else if (type == &PyFloat_Type) {
    return Value::of_float(Type::PyFloat, PyFloat_AS_DOUBLE(given));
  } else if (type == &PyComplex_Type) {
    return Value::of_float(Type::PyComplex, PyComplex_RealAsDouble(given),
                           PyComplex_ImagAsDouble(given));
  } else if (type != array_types.ndarray) {
    for (int t = static_cast<int>(Type::Complex128); t >= static_cast<int>(Type::Bool); --t) {
      if (type != reinterpret_cast<NumpyDescr*>(numpy.descrs[t])->scalar_type) continue;
      return load(static_cast<Type>(t), reinterpret_cast<std::byte*>(given + 1));
    }
  }
  return {};
}

}  // namespace

void import_numpy() {
  if (numpy.scalar) return;
  const nb::object capsule =
      nb::module_::import_("numpy._core._multiarray_umath").attr("_ARRAY_API");
  void** const table = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!table) throw nb::python_error();
  const auto take = [&]<class F>(F& entry, int place) {
    entry = reinterpret_cast<F>(table[place]);
  };
  take(numpy.descr_from_type, 45);
  take(numpy.scalar, 60);
  take(numpy.new_from_descr, 94);
  take(numpy.set_base_object, 282);
  for (int number = 0; const Type type : kElementTypes) {
    numpy.descrs[static_cast<int>(type)] = numpy.descr_from_type(number++);
  }
}

void release(Array* array) {
  PyObject *const object = array->object, *const owner = array->owner;
  Array* const root = std::exchange(array->root, spare_arrays[array->size_class]);
  spare_arrays[array->size_class] = array;
  Py_XDECREF(object);
  Py_XDECREF(owner);
  if (root && --root->references == 0) release(root);
}

void trim_arrays() {
  for (Array*& first : spare_arrays) {
    while (first) operator delete(std::exchange(first, first->root), kAlignment);
  }
}

Value new_array(Type type, int rank, const intptr_t* shape) {
  intptr_t bytes = itemsize(type);
  for (int axis = 0; axis < rank; ++axis) bytes *= shape[axis];
  Value value = with_room_for(bytes, type);
  Array& array = *value.array;
  array.rank = rank, array.is_writable = true;
  for (intptr_t axis = rank, step = bytes ? itemsize(type) : 0; axis--; step *= shape[axis]) {
    array.shape[axis] = shape[axis], array.strides[axis] = step;
  }
  return value;
}

Value new_view(const Value& whole, const View& view) {
  Value value = with_room_for(0, view.type);
  Array& array = *value.array;
  array.rank = 0, array.is_writable = view.is_writable;
  if (whole.type == Type::Object) {
    array.owner = Py_NewRef(whole.object);
  } else if (Array& of = *whole.array; of.object || of.owner) {
    array.owner = Py_NewRef(of.object ? of.object : of.owner);
    array.offset = of.object ? 0 : of.offset;
  } else {
    array.root = of.root ? of.root : &of, array.offset = of.offset;
    ++array.root->references;
  }
  return value;
}

Value unbox(nb::object object) {
  Value value = number_of(object.ptr());
  if (!value || is_nan(value)) value.type = Type::Object, value.object = object.release().ptr();
  return value;
}

Value as_number(const Value& value) {
  if (value.type == Type::Object) return number_of(value.object);
  return is_number(value.type) ? value : Value();
}

void turn_into_object(Value& value) { value = unbox(box(value)); }

nb::object box(const Value& value) {
  switch (value.type) {
    case Type::Object: return nb::borrow(value.object);
    case Type::Array: return nb::borrow(object_of(*value.array));
    case Type::PyBool: return nb::bool_(value.integer);
    case Type::PyInt: return checked(PyLong_FromLongLong(value.integer));
    case Type::PyFloat: return checked(PyFloat_FromDouble(value.real));
    case Type::PyComplex: return checked(PyComplex_FromDoubles(value.real, value.imag));
    default:
      alignas(16) std::byte bytes[16];
      store(value.type, value, bytes);
      return checked(numpy.scalar(bytes, numpy.descrs[static_cast<int>(value.type)], nullptr));
  }
}

bool store(Type type, const Value& value, std::byte* to) {
  if (!is_number(value.type)) return false;
  if (type >= Type::Float32) {
    double real;
    if (!as_double(value, real)) return false;
    if (type == Type::Complex128) return write_as(to, real) && write_as(to + 8, value.imag);
    if (is_complex(value.type)) return false;
    return type == Type::Float64 ? write_as(to, real) : write_as(to, static_cast<float>(real));
  }
  if (!is_bool(value.type) &&
      (type == Type::Bool || !is_integer(value.type) || !fits(type, value.integer))) {
    return false;
  }
  switch (itemsize(type)) {
    case 1: return write_as(to, static_cast<uint8_t>(value.integer));
    case 2: return write_as(to, static_cast<uint16_t>(value.integer));
    case 4: return write_as(to, static_cast<uint32_t>(value.integer));
    default: return write_as(to, value.integer);
  }
}

}  // namespace mg::interpreter
