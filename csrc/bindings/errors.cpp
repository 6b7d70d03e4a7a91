// mg::Error as Python exceptions.
#include "bindings/bindings.h"
#include "graph/error.h"

namespace mg {
namespace {

// These live as long as the process.
PyObject* device_error = nullptr;
PyObject* axis_error = nullptr;
PyObject* linalg_error = nullptr;

}  // namespace

nb::handle exception_type(const Error& error) {
  switch (error.kind) {
    case ErrorKind::Type: return PyExc_TypeError;
    case ErrorKind::LinAlg: return linalg_error;
    case ErrorKind::Value: return PyExc_ValueError;
    case ErrorKind::Index: return PyExc_IndexError;
    case ErrorKind::Axis: return axis_error;
    case ErrorKind::Overflow: return PyExc_OverflowError;
    case ErrorKind::Memory: return PyExc_MemoryError;
    case ErrorKind::NotImplemented: return PyExc_NotImplementedError;
    case ErrorKind::Device: return device_error;
    case ErrorKind::Timeout: return PyExc_TimeoutError;
    case ErrorKind::FloatingPoint: return PyExc_FloatingPointError;
    case ErrorKind::Runtime: break;
  }
  return PyExc_RuntimeError;
}

void bind_errors(nb::module_& module) {
  device_error = PyErr_NewExceptionWithDoc(
      "mpsgraph._core.DeviceError", "A device is missing or failed.", PyExc_RuntimeError, nullptr);
  module.attr("DeviceError") = nb::handle(device_error);
  axis_error =
      nb::object(nb::module_::import_("numpy.exceptions").attr("AxisError")).release().ptr();
  linalg_error =
      nb::object(nb::module_::import_("numpy.linalg").attr("LinAlgError")).release().ptr();

  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      if (const nb::handle original = exception_of_kernel(error)) {
        return PyErr_SetObject(original.type().ptr(), original.ptr());
      }
      // A compiler's or driver's message need not be UTF-8.
      const std::string_view message = error.what();
      const nb::object decoded =
          nb::steal(PyUnicode_DecodeUTF8(message.data(), message.size(), "replace"));
      if (decoded) PyErr_SetObject(exception_type(error).ptr(), decoded.ptr());
    }
  });
}

}  // namespace mg
