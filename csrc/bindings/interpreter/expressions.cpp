#include <nanobind/stl/string.h>

#include "bindings/interpreter/array_steps.h"
#include "bindings/interpreter/numbers.h"
#include "bindings/interpreter/tree.h"

namespace mg::interpreter {
namespace {

template <class... Arguments>
Value in_python(Frame& frame, nb::handle callee, const Arguments&... arguments) {
  const Value values[] = {arguments...};
  return call_python(frame.run, callee, values);
}

[[noreturn]] void raise_unbound(PyObject* kind, const char* format, nb::handle name) {
  PyErr_Format(kind, format, name.ptr());
  throw nb::python_error();
}

// `evaluate` has found that it has no value.
Value local(const Node& node, Frame&) {
  raise_unbound(PyExc_UnboundLocalError,
                "cannot access local variable '%U' where it is not associated with a value",
                node.detail);
}

Value closure(const Node& node, Frame& frame) {
  PyObject* const found = PyCell_GET(PyTuple_GET_ITEM(frame.function.func_closure, node.slot));
  if (found) return unbox(nb::borrow(found));
  raise_unbound(PyExc_NameError,
                "cannot access free variable '%U' where it is not associated with a value in "
                "enclosing scope",
                node.detail);
}

Value global(const Node& node, Frame& frame) {
  for (PyObject* names : {frame.function.func_globals, frame.function.func_builtins}) {
    if (PyObject* found = PyDict_GetItemWithError(names, node.detail.ptr())) {
      return unbox(nb::borrow(found));
    }
  }
  raise_unbound(PyExc_NameError, "name '%U' is not defined", node.detail);
}

Value named(const Node& node, Frame& frame) {
  set_variable(frame.locals[node.slot], evaluate(node.children[0], frame));
  return frame.locals[node.slot];
}

Value attribute_of(const Node& node, Frame& frame, const Value& owner) {
  if (owner.type == Type::Object && PyModule_CheckExact(owner.object)) {
    PyObject* found = PyDict_GetItemWithError(PyModule_GetDict(owner.object), node.detail.ptr());
    if (found) return unbox(nb::borrow(found));
  }
  return in_python(frame, python.getattr, owner, unbox(node.detail));
}

Value attribute(const Node& node, Frame& frame) {
  const Value owner = evaluate(node.children[0], frame);
  if (node.function) {
    if (Value found = node.function({&owner, 1})) return found;
  }
  return attribute_of(node, frame, owner);
}

Value call_of(const Node& node, Frame& frame) {
  const Value callee = evaluate(node.children[0], frame);
  Values arguments;
  evaluate_children(node, 1, frame, arguments);
  PyObject* const keywords = node.detail.is_none() ? nullptr : node.detail.ptr();
  return call(frame.run, callee, arguments.all(), keywords);
}

// A call, without keywords, of a method that we have for ndarrays.
Value method(const Node& node, Frame& frame) {
  const Node& lookup = node.children[0];
  Values values;
  values.add([&] { return evaluate(lookup.children[0], frame); });
  View unused;
  Value callee = look_at(values[0], unused) ? Value() : attribute_of(lookup, frame, values[0]);
  evaluate_children(node, 1, frame, values);
  if (!callee) {
    if (Value result = node.function(values.all())) return ++frame.run.own_steps, result;
    callee = attribute_of(lookup, frame, values[0]);
  }
  return call(frame.run, callee, values.all().subspan(1));
}

// An expression that Python evaluates, as a closure over the variables that it uses.
Value foreign(const Node& node, Frame& frame) {
  nb::list cells;
  for (const Node& variable : node.children) {
    if (variable.kind != Kind::Local) {
      cells.append(nb::handle(PyTuple_GET_ITEM(frame.function.func_closure, variable.slot)));
      continue;
    }
    const Value& value = frame.locals[variable.slot];
    const nb::object cell = nb::steal(PyCell_New(value ? box(value).ptr() : nullptr));
    if (!cell) throw nb::python_error();
    cells.append(cell);
  }
  const nb::object function =
      nb::steal(PyFunction_New(node.detail.ptr(), frame.function.func_globals));
  if (!function || PyFunction_SetClosure(function.ptr(), nb::tuple(cells).ptr()) < 0) {
    throw nb::python_error();
  }
  frame.run.python_steps += 4;
  return call_python(frame.run, function, {});
}

nb::object tuple_of(std::span<const Value> values) {
  nb::object tuple = nb::steal(PyTuple_New(values.size()));
  if (!tuple) throw nb::python_error();
  for (size_t i = 0; i < values.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, box(values[i]).release().ptr());
  }
  return tuple;
}

Value tuple(const Node& node, Frame& frame) {
  Values items;
  evaluate_children(node, 0, frame, items);
  return unbox(tuple_of(items.all()));
}

// The key as Python has it.
Value python_key(const Node& item, Key key) {
  Values items;
  const Value* part = key.parts.data();
  for (const char form : key.form) {
    items.add([&] {
      if (form == 'i') return Value(*part++);
      part += 3;
      PyObject* slice = PySlice_New(box(part[-3]).ptr(), box(part[-2]).ptr(), box(part[-1]).ptr());
      if (!slice) throw nb::python_error();
      return unbox(nb::steal(slice));
    });
  }
  const bool is_tuple = item.slot;
  return is_tuple ? unbox(tuple_of(items.all())) : std::move(items[0]);
}

// Null unless it is a list or a tuple, with an index within its bounds.
PyObject** place_in_sequence(const Node& item, std::span<const Value> parts) {
  if (item.slot || parts.size() != 2 || parts[0].type != Type::Object) return nullptr;
  PyObject* const sequence = parts[0].object;
  if (!is_integer(parts[1].type) ||
      !(PyList_CheckExact(sequence) || PyTuple_CheckExact(sequence))) {
    return nullptr;
  }
  const int64_t index = parts[1].integer + (parts[1].integer < 0 ? Py_SIZE(sequence) : 0);
  return index >= 0 && index < Py_SIZE(sequence) ? PySequence_Fast_ITEMS(sequence) + index
                                                 : nullptr;
}

Value item(const Node& node, Frame& frame) {
  Values parts;
  evaluate_children(node, 0, frame, parts);
  return get_item(node, frame, parts.all());
}

bool is_true(const Value& value, Frame& frame) {
  if (is_bool(value.type) || is_integer(value.type)) return value.integer != 0;
  if (is_number(value.type)) return value.real != 0 || value.imag != 0;
  return in_python(frame, python.truth, value).integer;
}

template <bool kEndsOn>
Value short_circuit(const Node& node, Frame& frame) {
  Value first = evaluate(node.children[0], frame);
  return is_true(first, frame) == kEndsOn ? std::move(first) : evaluate(node.children[1], frame);
}

Value negation(const Node& node, Frame& frame) {
  return Value::of_integer(Type::PyBool, holds(node, frame));
}

Value choice(const Node& node, Frame& frame) {
  return evaluate(node.children[holds(node.children[0], frame) ? 1 : 2], frame);
}

static_assert(int(Op::Divide) == int(cpu::StridedOp::Divide));

__attribute__((noinline)) Value of_others(Op op, Value (*of_nans)(const Value&, const Value&),
                                          const Node& node, Frame& frame, const Value& a,
                                          const Value& b) {
  const bool is_square = op == Op::Power && ((b.type == Type::PyInt && b.integer == 2));
  View view;
  if (node.is_in_place && !is_number(a.type)) {
    if (op <= Op::Divide && update(cpu::StridedOp(op), a, b)) return a;
  } else if (op <= Op::Divide) {
    if (Value result = elementwise(cpu::StridedOp(op), a, b)) return result;
  } else if (op == Op::MatMul) {
    if (Value result = product(a, b)) return result;
  } else if (is_square && look_at(a, view) && is_float(view.type)) {
    if (Value result = elementwise(cpu::StridedOp::Multiply, a, a)) return result;
  }
  if (Value result = of_nans(as_number(a), as_number(b))) return result;
  --frame.run.own_steps;
  return in_python(frame, node.detail, a, b);
}

template <Op kOp>
MG_HOT Value operate(const Node& node, Frame& frame, const Value& a, const Value& b) {
  ++frame.run.own_steps;
  if (a.type < Type::Object && b.type < Type::Object) {
    if (Value result = of_numbers<kOp>(a, b)) return result;
  }
  return of_others(kOp, of_any_numbers<kOp>, node, frame, a, b);
}

template <Op kOp>
Value binary(const Node& node, Frame& frame) {
  const Value a = evaluate(node.children[0], frame), b = evaluate(node.children[1], frame);
  return operate<kOp>(node, frame, a, b);
}

struct Operator {
  std::string_view name;  // in Python's module `operator`
  Evaluate evaluate;
  Operate operate;
};
template <Op kOp>
constexpr Operator operator_for(std::string_view name) {
  return {name, binary<kOp>, operate<kOp>};
}
constexpr Operator kOperators[] = {
    operator_for<Op::Add>("add"),
    operator_for<Op::Subtract>("sub"),
    operator_for<Op::Multiply>("mul"),
    operator_for<Op::Divide>("truediv"),
    operator_for<Op::FloorDivide>("floordiv"),
    operator_for<Op::Remainder>("mod"),
    operator_for<Op::Power>("pow"),
    operator_for<Op::MatMul>("matmul"),
    operator_for<Op::LeftShift>("lshift"),
    operator_for<Op::RightShift>("rshift"),
    operator_for<Op::And>("and"),
    operator_for<Op::Or>("or"),
    operator_for<Op::Xor>("xor"),
    operator_for<Op::Less>("lt"),
    operator_for<Op::LessEqual>("le"),
    operator_for<Op::Greater>("gt"),
    operator_for<Op::GreaterEqual>("ge"),
    operator_for<Op::Equal>("eq"),
    operator_for<Op::NotEqual>("ne"),
};

}  // namespace

bool holds(const Node& condition, Frame& frame) {
  const std::vector<Node>& parts = condition.children;
  if (condition.kind == Kind::And) return holds(parts[0], frame) && holds(parts[1], frame);
  if (condition.kind == Kind::Or) return holds(parts[0], frame) || holds(parts[1], frame);
  if (condition.kind == Kind::Not) return !holds(parts[0], frame);
  return is_true(evaluate(condition, frame), frame);
}

Value get_item(const Node& item, Frame& frame, std::span<Value> parts) {
  const Key key{item.form, parts.subspan(1)};
  ++frame.run.own_steps;
  if (View view; look_at(parts[0], view)) {
    if (const std::byte* element = element_at(view, key)) return load(view.type, element);
    if (Value part = sliced(parts[0], view, key)) return part;
    if (Value part = parts.size() == 2 ? gathered(view, parts[1]) : Value()) return part;
  } else if (PyObject** place = place_in_sequence(item, parts)) {
    return unbox(nb::borrow(*place));
  }
  --frame.run.own_steps;
  return in_python(frame, python.getitem, parts[0], python_key(item, key));
}

void set_item(const Node& item, Frame& frame, std::span<Value> parts, const Value& value) {
  const Key key{item.form, parts.subspan(1)};
  ++frame.run.own_steps;
  if (View view; look_at(parts[0], view)) {
    if (std::byte* element = element_at(view, key)) {
      if (view.is_writable && store(view.type, value, element)) return;
      if (view.is_writable && store(view.type, as_number(value), element)) return;
    } else if (update(cpu::StridedOp::Copy, sliced(parts[0], view, key), value)) {
      return;
    }
  }
  --frame.run.own_steps;
  in_python(frame, python.setitem, parts[0], python_key(item, key), value);
}

Operate operator_named(std::string_view name) {
  for (const Operator& known : kOperators) {
    if (known.name == name) return known.operate;
  }
  return nullptr;
}

bool define_expression(Node& node, std::string_view name) {
  constexpr std::tuple<std::string_view, Evaluate, Kind> kExpressions[] = {
      {"Local", local, Kind::Local},
      {"Constant", nullptr, Kind::Constant},
      {"Closure", closure, Kind::Other},
      {"Global", global, Kind::Other},
      {"NamedExpr", named, Kind::Other},
      {"Attribute", attribute, Kind::Other},
      {"Call", call_of, Kind::Call},
      {"Foreign", foreign, Kind::Other},
      {"Tuple", tuple, Kind::Tuple},
      {"Subscript", item, Kind::Item},
      {"And", short_circuit<false>, Kind::And},
      {"Or", short_circuit<true>, Kind::Or},
      {"Not", negation, Kind::Not},
      {"IfExp", choice, Kind::Other},
  };
  for (const Operator& known : kOperators) {
    if (known.name == name) return node.evaluate = known.evaluate, true;
  }
  for (const auto& [known, evaluate, kind] : kExpressions) {
    if (known != name) continue;
    node.evaluate = evaluate, node.kind = kind;
    if (kind == Kind::Constant) node.constant = unbox(node.detail);
    if (kind == Kind::Item) node.form = nb::cast<std::string>(node.detail);
    if (evaluate == attribute) node.function = attribute_named(node.detail);
    if (kind == Kind::Call && node.detail.is_none() && node.children[0].evaluate == attribute &&
        (node.function = method_named(node.children[0].detail))) {
      node.evaluate = method, node.kind = Kind::Other;
    }
    return true;
  }
  return false;
}

}  // namespace mg::interpreter
