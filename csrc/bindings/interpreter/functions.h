// The functions of Python and NumPy that the interpreter computes itself.
#pragma once

#include "bindings/interpreter/value.h"

namespace mg::interpreter {

// Gives Nothing if Python must make the call. An argument that nothing else refers to may become
// the result.
using Function = Value (*)(std::span<const Value> arguments);

void import_functions();
// Each is null if we have none. A method is an ndarray's, and takes that first.
Function function_for(PyObject* callable);
Function method_named(nb::handle name);
Function attribute_named(nb::handle name);

}  // namespace mg::interpreter
