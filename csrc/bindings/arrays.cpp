#include "bindings/arrays.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/gil.h"
#include "runtime/host.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mg {

ArrayTypes array_types;

namespace {

// NumPy swallows an error of the buffer protocol and tries __array__, which then raises this.
PyObject* swallowed_interrupt = nullptr;

std::optional<DType> dtype_of(nb::handle descr) {
  PyObject** const known = array_types.descrs;
  const auto found = std::find(known, known + kDTypeCount, descr.ptr());
  if (found != known + kDTypeCount) return static_cast<DType>(found - known);
  if (!nb::cast<bool>(descr.attr("isnative"))) return {};
  const nb::object name = descr.attr("name");
  for (const DTypeInfo& info : kDTypes) {
    if (info.name != nb::cast<std::string_view>(name)) continue;
    Py_XSETREF(known[static_cast<int>(info.dtype)], descr.inc_ref().ptr());
    return info.dtype;
  }
  return {};
}

// The array of ours that a NumPy array is a view of, if any.
const Array* exporter_of(const NumpyArray& view) {
  PyObject* base = view.base;
  while (base && PyObject_TypeCheck(base, array_types.ndarray)) {
    base = reinterpret_cast<NumpyArray*>(base)->base;
  }
  if (base && PyMemoryView_Check(base)) base = PyMemoryView_GET_BASE(base);
  return base && nb::isinstance<Array>(base) ? nb::inst_ptr<Array>(base) : nullptr;
}

std::optional<Array> from_numpy(nb::handle object) {
  const auto& source = *reinterpret_cast<NumpyArray*>(object.ptr());
  const std::optional<DType> dtype = dtype_of(source.descr);
  if (!dtype) return {};
  Array array{.buffer = {},
              .type = {*dtype, Shape(source.shape, source.shape + source.rank)},
              .readonly = !(source.flags & NumpyArray::kWritable)};
  if (!(source.flags & NumpyArray::kContiguous)) {
    array.strides.assign(source.strides, source.strides + source.rank);
  }
  const Reach reach = reach_of(array.type, array.strides);
  std::byte* const first = source.data - reach.before;
  if (const Array* ours = exporter_of(source); ours && ours->host()) {
    std::byte* const start = ours->buffer->memory()->host;
    if (first >= start && first + reach.nbytes <= start + ours->buffer->nbytes) {
      array.buffer = ours->buffer;
      array.offset = source.data - start;
      return array;
    }
  }
  array.buffer = Buffer::borrow(first, reach.nbytes, keep_alive(object));
  array.offset = reach.before;
  return array;
}

void wait_until_readable(const Array& array, bool for_readers_too, double timeout) {
  if (is_surely_readable(array)) return;
  const WithoutGil released;
  wait_for_array(array, for_readers_too, timeout);
}

const char* buffer_format(DType dtype) {
  static_assert(sizeof(long) == 8);
  constexpr const char* formats[] = {"?", "b", "h",     "i", "l",  "B", "H", "I",
                                     "L", "e", nullptr, "f", "Zf", "d", "Zd"};
  static_assert(std::size(formats) == kDTypeCount);
  return formats[static_cast<int>(dtype)];
}

const char* why_no_buffer(const Array& array, int flags) {
  const Shape& shape = array.type.shape;
  if (array.packing) return "packed data has no buffer format; use np.asarray, or .buffer";
  if (!buffer_format(array.type.dtype)) return "bfloat16 has no buffer format; use np.asarray";
  if (!array.host() && array.buffer->memory()) {
    return "the host cannot address this device's memory; np.asarray makes a copy";
  }
  if ((flags & PyBUF_WRITABLE) && array.readonly) return "this data is read-only";
  const auto is_long = [](int64_t extent) { return extent > 1; };
  const bool wants_fortran = (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS;
  if (wants_fortran && array.type.size() > 0 &&
      std::count_if(shape.begin(), shape.end(), is_long) > 1) {
    return "this data is in C order";
  }
  return array.strides.empty() ? nullptr : "this view is strided";
}

bool wait_for_export(nb::handle self) {
  try {
    self.attr("_wait")();
    return true;
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) swallowed_interrupt = error.value().inc_ref().ptr();
    error.restore();
    return false;
  }
}

// Null if there is no memory. They lie outside the view, which a consumer may move.
Py_ssize_t* make_strides(Py_buffer& view) {
  auto* strides = static_cast<Py_ssize_t*>(PyMem_Malloc(view.ndim * sizeof(Py_ssize_t)));
  view.internal = strides;
  Py_ssize_t stride = view.itemsize;
  for (int axis = view.ndim; strides && axis-- > 0; stride *= view.shape[axis]) {
    strides[axis] = stride;
  }
  return strides;
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  alignas(8) static std::byte no_bytes[8];
  *view = {};
  Py_CLEAR(swallowed_interrupt);
  Array& array = *nb::inst_ptr<Array>(self);
  const char* refusal = nb::inst_ready(self) ? why_no_buffer(array, flags) : "it is uninitialised";
  if (refusal) {
    PyErr_SetString(PyExc_BufferError, refusal);
    return -1;
  }
  if (!is_surely_readable(array) && !wait_for_export(self)) return -1;
  std::byte* const host = array.host();
  view->buf = host ? host : no_bytes;
  view->len = array.type.nbytes();
  view->itemsize = itemsize(array.type.dtype);
  view->readonly = array.readonly;
  view->ndim = 1;
  if (flags & PyBUF_FORMAT) view->format = const_cast<char*>(buffer_format(array.type.dtype));
  if (flags & PyBUF_ND) {
    view->ndim = array.type.rank();
    view->shape = view->ndim ? reinterpret_cast<Py_ssize_t*>(array.type.shape.data()) : nullptr;
  }
  if ((flags & PyBUF_STRIDES) == PyBUF_STRIDES && view->ndim > 0) {
    view->strides = make_strides(*view);
    if (!view->strides) return PyErr_NoMemory(), -1;
  }
  view->obj = Py_NewRef(self);
  return 0;
}

void release_buffer(PyObject*, Py_buffer* view) { PyMem_Free(view->internal); }

TensorType checked_type(std::string_view dtype, Shape shape) {
  TensorType type{dtype_named(dtype), std::move(shape)};
  if (!type.is_concrete()) fail(ErrorKind::Value, "data cannot have the shape ", type.shape);
  check_limits("TensorData", type);
  return type;
}

Array bytes_of(BufferPtr buffer, size_t offset, size_t nbytes, bool readonly) {
  return {std::move(buffer), offset, {DType::UInt8, {static_cast<int64_t>(nbytes)}}, {}, readonly};
}

Array view_of(const Array& array, std::string_view dtype, Shape shape, size_t offset) {
  TensorType type = checked_type(dtype, std::move(shape));
  const size_t nbytes = array.type.nbytes();
  if (!array.strides.empty() || offset > nbytes || type.nbytes() > nbytes - offset) {
    fail(ErrorKind::Value, type, " needs ", type.nbytes(), " contiguous bytes at offset ", offset,
         ", but there are ", nbytes, " in all");
  }
  return {array.buffer, array.offset + offset, std::move(type), {}, array.readonly};
}

void bind_makers(nb::module_& module) {
  module.def("register_array_types", [](nb::type_object ndarray, nb::type_object tensor_data) {
    array_types.ndarray = reinterpret_cast<PyTypeObject*>(ndarray.release().ptr());
    array_types.tensor_data = reinterpret_cast<PyTypeObject*>(tensor_data.release().ptr());
  });
  module.def("as_array", &require_array);
  module.def("allocate", [](Context& context, std::string_view dtype, Shape shape) {
    const WithoutGil released;
    return Array::allocate(context, checked_type(dtype, std::move(shape)));
  });
  module.def("allocate_bytes", [](Context& context, size_t nbytes) {
    const WithoutGil released;
    return bytes_of(Buffer::allocate(context, nbytes), 0, nbytes, false);
  });
  module.def(
      "wrap_handle",
      [](Context& context, uintptr_t handle, size_t nbytes, nb::handle owner) {
        context.check_usable();
        auto memory = context.device.wrap_handle(reinterpret_cast<void*>(handle), nbytes);
        return bytes_of(Buffer::adopt(context, memory, keep_alive(owner)), 0, nbytes, false);
      },
      "context"_a, "handle"_a, "nbytes"_a, "owner"_a.none());
  module.def(
      "copy_array",
      [](nb::handle to, nb::handle from, double timeout) {
        const Array target = require_array(to), source = require_array(from);
        const WithoutGil released;
        copy_array(target, source, timeout);
      },
      "to"_a, "source"_a, "timeout"_a);
  module.def("raise_swallowed_interrupt", [] {
    if (!swallowed_interrupt) return;
    const nb::object interrupt = nb::steal(std::exchange(swallowed_interrupt, nullptr));
    PyErr_SetObject(interrupt.type().ptr(), interrupt.ptr());
    nb::raise_python_error();
  });
  module.def("is_idle", &is_runtime_idle);
}

}  // namespace

std::optional<Array> as_array(nb::handle object) {
  if (Py_TYPE(object.ptr()) == array_types.ndarray) return from_numpy(object);
  if (nb::isinstance<Array>(object) && nb::inst_ready(object)) return *nb::inst_ptr<Array>(object);
  return {};
}

Array require_array(nb::handle object) {
  if (std::optional<Array> array = as_array(object)) return std::move(*array);
  fail(ErrorKind::Type, "expected a NumPy array of a supported type, or TensorData");
}

nb::object make_tensor_data(Array array) {
  nb::object made = nb::inst_alloc(reinterpret_cast<PyObject*>(array_types.tensor_data));
  new (nb::inst_ptr<Array>(made)) Array(std::move(array));
  nb::inst_mark_ready(made);
  return made;
}

void bind_arrays(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
                                {0, nullptr}};
  nb::class_<Array>(module, "Array", nb::type_slots(slots))
      .def(nb::init<const Array&>())
      .def_prop_ro(
          "nbytes", [](const Array& a) { return a.type.nbytes(); }, "Its size in bytes.")
      .def_ro("readonly", &Array::readonly, "Whether writing to it is refused.")
      .def_ro("_offset", &Array::offset)
      .def_prop_ro("_dtype", [](const Array& a) { return name_of(a.type.dtype); })
      .def_prop_ro("_shape", [](const Array& a) { return a.value_type().shape; })
      .def_prop_ro("_is_packed", [](const Array& a) { return a.packing != nullptr; })
      .def_prop_ro("_context", &Array::context, nb::rv_policy::reference)
      .def_prop_ro("_is_sole_user", [](const Array& a) { return a.buffer.use_count() == 1; })
      .def_prop_ro("_is_on_host",
                   [](const Array& a) { return !a.packing && (a.host() || !a.buffer->memory()); })
      .def_prop_ro("_handle",
                   [](const Array& a) {
                     const Memory* memory = a.buffer->memory();
                     return reinterpret_cast<uintptr_t>(memory ? memory->handle : nullptr);
                   })
      .def("_view", &view_of, "dtype"_a, "shape"_a, "offset"_a = 0)
      .def("_bytes",
           [](const Array& a) { return bytes_of(a.buffer, a.offset, a.type.nbytes(), a.readonly); })
      .def("_shared_with", [](const Array& a, Context& context) { return share_with(context, a); })
      .def("_wait", &wait_until_readable, "for_readers_too"_a = false, "timeout"_a = kForever);
  bind_makers(module);
}

}  // namespace mg
