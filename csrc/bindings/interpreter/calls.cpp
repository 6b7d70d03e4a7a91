// Calls into the interpreter, within it, and out of it.
#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include "bindings/bindings.h"
#include "bindings/interpreter/array_steps.h"
#include "bindings/interpreter/tree.h"

// This needs Python.h before it.
#include <frameobject.h>

namespace mg::interpreter {
namespace {

// Python makes the calls that are nested more deeply, since it needs no stack of ours for them.
constexpr unsigned kDeepest = 16;

// A node is (name, line, slot, detail, children).
Node node_of(nb::handle tree) {
  Node node;
  node.line = nb::cast<int>(tree[1]), node.slot = nb::cast<int>(tree[2]), node.detail = tree[3];
  for (nb::handle child : tree[4]) node.children.push_back(node_of(child));
  const nb::object text = tree[0];
  const auto name = nb::cast<std::string_view>(text);
  node.operate = operator_named(name);
  if (!define_expression(node, name) && !define_statement(node, name)) {
    throw nb::value_error("the interpreter has no such node");
  }
  if (name != "Block" && node.children.size() >= Values::kMost) {
    throw nb::value_error("an expression has too many parts");
  }
  return node;
}

const Routine* routine_for(Run& run, const Value& function) {
  PyObject* const code = PyFunction_GET_CODE(function.object);
  for (size_t i = 0;; ++i) {
    if (i == run.routines.size()) {
      nb::object kept = nb::borrow(code);
      run.routines.emplace_back(kept, box(call_python(run, run.routine_of, {&function, 1})));
    }
    const auto& [known, routine] = run.routines[i];
    if (known.ptr() == code) return routine.is_none() ? nullptr : nb::inst_ptr<Routine>(routine);
  }
}

// False if the arguments do not suit the parameters.
bool bind_arguments(const Routine& routine, PyObject* defaults, const Value* self,
                    std::span<Value> arguments, PyObject* keywords, Value* locals) {
  const size_t count = routine.parameters.size(), named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  const size_t positional = arguments.size() - named;
  if (arguments.size() + !!self > count) return false;
  if (self) locals[0] = Value(*self);
  for (size_t i = 0; i < positional; ++i) set_variable(locals[i + !!self], Value(arguments[i]));
  for (size_t i = 0; i < named; ++i) {
    size_t slot = 0;
    while (slot < count && !routine.parameters[slot].is(PyTuple_GET_ITEM(keywords, i))) ++slot;
    if (slot == count || locals[slot]) return false;
    set_variable(locals[slot], Value(arguments[positional + i]));
  }
  const size_t optional = defaults ? PyTuple_GET_SIZE(defaults) : 0;
  for (size_t slot = positional; slot < count; ++slot) {
    if (locals[slot]) continue;
    if (count - slot > optional) return false;
    locals[slot] = unbox(nb::borrow(PyTuple_GET_ITEM(defaults, optional - (count - slot))));
  }
  return true;
}

// Raises the error again, with the function's line in its traceback.
[[noreturn]] void raise_from(const Frame& frame, nb::python_error& error) {
  const nb::str file(nb::handle(frame.function.func_code)
                         .attr("co_filename")
                         .attr("encode")("utf-8", "replace")
                         .attr("decode")());
  PyCodeObject* const code = PyCode_NewEmpty(
      file.c_str(), nb::borrow<nb::str>(frame.function.func_name).c_str(), frame.line);
  PyFrameObject* const place =
      code ? PyFrame_New(PyThreadState_Get(), code, frame.function.func_globals, nullptr) : nullptr;
  error.restore();
  if (place) PyTraceBack_Here(place);
  Py_XDECREF(place);
  Py_XDECREF(code);
  throw nb::python_error();
}

// Nothing if Python must make the call.
Value interpret(Run& run, const Value& function, const Value* self, std::span<Value> arguments,
                PyObject* keywords) {
  const Routine* const routine = run.depth < kDeepest ? routine_for(run, function) : nullptr;
  if (!routine) return {};
  Values few;
  std::vector<Value> many(size_t(routine->slots) > Values::kMost ? routine->slots : 0);
  for (int i = 0; many.empty() && i < routine->slots; ++i) few.add([] { return Value(); });
  Frame frame{run, *reinterpret_cast<PyFunctionObject*>(function.object),
              many.empty() ? few.all().data() : many.data(), routine->body.line};
  if (!bind_arguments(*routine, frame.function.func_defaults, self, arguments, keywords,
                      frame.locals)) {
    return {};
  }
  ++run.depth;  // an error ends the whole run, since no routine catches one
  try {
    run.tick();
    routine->body.execute(routine->body, frame);
  } catch (nb::python_error& error) {
    raise_from(frame, error);
  }
  --run.depth;
  return frame.result ? std::move(frame.result) : unbox(nb::none());
}

void import_all() {
  if (python.next) return;
  import_numpy();
  choose_routines();
  import_functions();
  const auto from = [](const char* module, const char* name) {
    return nb::object(nb::module_::import_(module).attr(name)).release();
  };
  python = {from("operator", "getitem"), from("operator", "setitem"), from("builtins", "getattr"),
            from("builtins", "setattr"), from("operator", "truth"),   from("builtins", "iter"),
            from("builtins", "next")};
}

}  // namespace

Value call_python(Run& run, nb::handle callee, std::span<const Value> arguments,
                  PyObject* keywords) {
  // Once Python has ended, it unwinds any other thread that wants the GIL. Our destructors need
  // that, so such a thread sleeps for good instead.
  struct Survivor {
    bool has_returned = false;
    ~Survivor() {
      while (!has_returned) ::pause();
    }
  };
  Values kept;
  PyObject* objects[Values::kMost];
  for (size_t i = 0; i < arguments.size(); ++i) {
    kept.add([&] {
      Value boxed;
      objects[i] = boxed.object = box(arguments[i]).release().ptr(), boxed.type = Type::Object;
      return boxed;
    });
  }
  ++run.python_steps;
  Survivor survivor;
  const size_t positional = arguments.size() - (keywords ? PyTuple_GET_SIZE(keywords) : 0);
  PyObject* const result = PyObject_Vectorcall(callee.ptr(), objects, positional, keywords);
  survivor.has_returned = true;
  if (!result) throw nb::python_error();
  return unbox(nb::steal(result));
}

Value call(Run& run, const Value& callee, std::span<Value> arguments, PyObject* keywords) {
  PyObject* const object = callee.type == Type::Object ? callee.object : Py_None;
  if (PyFunction_Check(object)) {
    if (Value result = interpret(run, callee, nullptr, arguments, keywords)) return result;
  } else if (PyMethod_Check(object) && PyFunction_Check(PyMethod_GET_FUNCTION(object))) {
    const Value function = unbox(nb::borrow(PyMethod_GET_FUNCTION(object)));
    const Value self = unbox(nb::borrow(PyMethod_GET_SELF(object)));
    if (Value result = interpret(run, function, &self, arguments, keywords)) return result;
  } else if (const Function ours = keywords ? nullptr : function_for(object)) {
    if (Value result = ours(arguments)) return ++run.own_steps, result;
  }
  return call_python(run, box(callee), arguments, keywords);
}

static void bind(nb::module_& module) {
  using namespace nb::literals;
  using Tuple = nb::typed<nb::tuple, nb::any, nb::ellipsis>;
  nb::class_<Routine>(module, "Routine", "A function's code, as the interpreter runs it.")
      .def(
          "__init__",
          [](Routine* self, nb::handle body, Tuple parameters, int slots) {
            import_all();
            new (self) Routine{node_of(body), std::move(parameters), slots};
          },
          "body"_a, "parameters"_a, "slots"_a);
  module.def(
      "interpret",
      [](nb::object function, Tuple arguments, Tuple keywords, nb::handle routine_of,
         nb::handle pause) -> nb::typed<nb::tuple, nb::any, int, int> {
        import_all();
        if (arguments.size() >= Values::kMost || keywords.size() > arguments.size()) {
          throw nb::value_error("too many arguments for the interpreter");
        }
        struct Trimmer {
          ~Trimmer() { trim_arrays(); }
        } trimmer;
        Run run{routine_of, pause};
        Values values;
        for (nb::handle argument : arguments)
          values.add([&] { return unbox(nb::borrow(argument)); });
        const Value result = call(run, unbox(std::move(function)), values.all(),
                                  keywords.size() ? keywords.ptr() : nullptr);
        return nb::make_tuple(box(result), run.own_steps, run.python_steps);
      },
      "function"_a, "arguments"_a, "keywords"_a, "routine_of"_a, "pause"_a,
      "The function's result, and how many steps the interpreter and Python took.");
  module.attr("MOST_INTERPRETED_ARGUMENTS") = Values::kMost - 1;
}

}  // namespace mg::interpreter

void mg::bind_interpreter(nb::module_& module) { interpreter::bind(module); }
