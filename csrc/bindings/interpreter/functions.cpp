#include "bindings/interpreter/functions.h"

#include <nanobind/stl/string_view.h>

#include <vector>

#include "bindings/interpreter/array_steps.h"
#include "bindings/interpreter/numbers.h"

namespace mg::interpreter {
namespace {

using Arguments = std::span<const Value>;

template <Value (*kStep)(const Value&)>
Value of_one(Arguments x) {
  return x.size() == 1 ? kStep(x[0]) : Value();
}

Value negative(const Value& x) {
  if (is_float(x.type)) return Value::of_float(x.type, -x.real);
  if (is_complex(x.type)) return Value::of_float(x.type, -x.real, -x.imag);
  if (is_integer(x.type)) return of_numbers<Op::Subtract>(Value::of_integer(x.type, 0), x);
  return elementwise(cpu::StridedOp::Negative, x, x);
}

Value absolute(const Value& x) {
  if (is_float(x.type)) return Value::of_float(x.type, std::fabs(x.real));
  if (is_integer(x.type)) return x.integer < 0 ? negative(x) : Value(x);
  return elementwise(cpu::StridedOp::Abs, x, x);
}
Value numpy_absolute(const Value& x) { return is_pythons(x.type) ? Value() : absolute(x); }

Value copied(const Value& x) { return elementwise(cpu::StridedOp::Copy, x, x); }

Value as_int(const Value& x) {
  if (is_integer(x.type) || is_bool(x.type)) return Value::of_integer(Type::PyInt, x.integer);
  if (!is_float(x.type) || !(std::fabs(x.real) < 0x1p62)) return {};
  return Value::of_integer(Type::PyInt, static_cast<int64_t>(x.real));
}

Value as_float(const Value& x) {
  double real;
  const bool is_real = is_number(x.type) && !is_complex(x.type) && as_double(x, real);
  return is_real ? Value::of_float(Type::PyFloat, real) : Value();
}

Value length(const Value& x) {
  View view;
  return look_at(x, view) ? Value::of_integer(Type::PyInt, view.shape[0]) : Value();
}

Value size(const Value& x) {
  View view;
  return look_at(x, view) ? Value::of_integer(Type::PyInt, view.size()) : Value();
}

Value shape(const Value& x) {
  View view;
  if (!look_at(x, view)) return {};
  intptr_t extents[kMostAxes];  // making a tuple may collect garbage, and so run Python
  std::copy_n(view.shape, view.rank, extents);
  nb::object tuple = nb::steal(PyTuple_New(view.rank));
  if (!tuple) throw nb::python_error();
  for (int axis = 0; axis < view.rank; ++axis) {
    PyTuple_SET_ITEM(tuple.ptr(), axis, nb::int_(extents[axis]).release().ptr());
  }
  return unbox(std::move(tuple));
}

Value dot(Arguments x) { return x.size() == 2 ? product(x[0], x[1]) : Value(); }

// Python's `max` and `min`, which keep the first of equals, in its own type.
template <Op kBeats>
Value extreme(Arguments x) {
  if (x.size() < 2) return {};
  const Value* best = &x[0];
  for (const Value& other : x.subspan(1)) {
    const Value beats = of_numbers<kBeats>(other, *best);
    if (!beats) return {};
    if (beats.integer) best = &other;
  }
  return *best;
}

template <cpu::StridedOp kOp>
Value ufunc(Arguments x) {
  return x.size() == 2 ? elementwise(kOp, x[0], x[1]) : Value();
}

// One of NumPy's functions or of `math`'s, as kType says, on a number that it takes as a double.
template <Type kType, double (*kFunction)(double)>
Value real_function(const Value& x) {
  double real;
  const bool is_double =
      x.type == Type::Float64 || x.type == Type::PyFloat || x.type == Type::PyInt;
  if (!is_double || !as_double(x, real) || !std::isfinite(real = kFunction(real))) return {};
  return Value::of_float(kType, real);
}

Value numpy_sqrt(const Value& x) {
  if (x.type == Type::Float32 && x.real >= 0) return Value::of_float(x.type, ::sqrt(x.real));
  if (is_number(x.type)) return real_function<Type::Float64, ::sqrt>(x);
  return elementwise(cpu::StridedOp::Sqrt, x, x);
}

struct Named {
  const char *module, *name;
  Function function;
};

#define MG_REAL_FUNCTION(name)                                      \
  {"numpy", #name, of_one<real_function<Type::Float64, ::name>>}, { \
    "math", #name, of_one<real_function<Type::PyFloat, ::name>>     \
  }

constexpr Named kFunctions[] = {
    {"builtins", "max", extreme<Op::Greater>},
    {"builtins", "min", extreme<Op::Less>},
    {"numpy", "dot", dot},
    {"operator", "neg", of_one<negative>},
    {"builtins", "abs", of_one<absolute>},
    {"builtins", "len", of_one<length>},
    {"builtins", "int", of_one<as_int>},
    {"builtins", "float", of_one<as_float>},
    {"numpy", "sqrt", of_one<numpy_sqrt>},
    {"numpy", "abs", of_one<numpy_absolute>},
    {"numpy", "sum", of_one<total>},
    {"numpy", "flip", of_one<flipped>},
    {"numpy", "minimum", ufunc<cpu::StridedOp::Minimum>},
    {"numpy", "maximum", ufunc<cpu::StridedOp::Maximum>},
    {"math", "sqrt", of_one<real_function<Type::PyFloat, ::sqrt>>},
    MG_REAL_FUNCTION(exp),
    MG_REAL_FUNCTION(log),
    MG_REAL_FUNCTION(sin),
    MG_REAL_FUNCTION(cos),
    MG_REAL_FUNCTION(tanh),
};
// These live as long as the process.
PyObject* callables[std::size(kFunctions)];

}  // namespace

void import_functions() {
  for (size_t i = 0; i < std::size(kFunctions); ++i) {
    const Named& named = kFunctions[i];
    nb::object found = nb::module_::import_(named.module).attr(named.name);
    // A function that someone has put in its place does something else.
    const std::string_view kind = Py_TYPE(found.ptr())->tp_name;
    const bool is_native = kind.starts_with("numpy.") || kind == "type" ||
                           (PyCFunction_Check(found.ptr()) &&
                            nb::str(named.name).equal(nb::object(found.attr("__name__"))));
    if (is_native) callables[i] = found.release().ptr();
  }
}

Function function_for(PyObject* callable) {
  for (size_t i = 0; i < std::size(kFunctions); ++i) {
    if (callables[i] == callable) return kFunctions[i].function;
  }
  return nullptr;
}

Function method_named(nb::handle name) {
  const auto text = nb::cast<std::string_view>(name);
  return text == "copy"  ? of_one<copied>
         : text == "sum" ? of_one<total>
         : text == "dot" ? dot
                         : nullptr;
}

Function attribute_named(nb::handle name) {
  const auto text = nb::cast<std::string_view>(name);
  if (text == "shape") return of_one<shape>;
  if (text == "size") return of_one<size>;
  return text == "T" ? of_one<transposed> : nullptr;
}

}  // namespace mg::interpreter
