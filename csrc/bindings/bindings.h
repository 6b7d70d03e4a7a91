// The parts of the `_core` module.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

namespace mg {

namespace nb = nanobind;

class Error;
class Payload;

// A Payload as Python holds it. Graphs keep the payload, never the Python object.
struct PayloadHandle {
  std::shared_ptr<const Payload> payload;
};

// The Python exception class of an error's kind. Needs the GIL.
nb::handle exception_type(const Error& error);
// What the CPU body of a kernel raised to cause this error, or null. Needs the GIL.
nb::handle exception_of_kernel(const Error& error);

void bind_errors(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_packing(nb::module_& module);
void bind_staging(nb::module_& module);
void bind_shortcuts(nb::module_& module);
void bind_export(nb::module_& module);
void bind_interpreter(nb::module_& module);
// Also registers the backends.
void bind_runtime(nb::module_& module);

}  // namespace mg
