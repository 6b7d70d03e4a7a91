// A Python function as a tree, which runs without Python for as long as it meets only numbers and
// small arrays. Any other step is Python's own, on the real objects, at the moment when Python
// would take it. So there is nothing to guess, check or undo. See
// python/mpsgraph/_jit/capture/syntax.py.
#pragma once

#include <string>
#include <vector>

#include "bindings/interpreter/functions.h"
#include "bindings/interpreter/value.h"

namespace mg::interpreter {

struct Node;
struct Frame;

// How a statement ends.
enum class Flow { Next, Break, Continue, Return };

using Evaluate = Value (*)(const Node&, Frame&);
using Execute = Flow (*)(const Node&, Frame&);
// A binary operator, which is a Node's `step` and may change `a` if that is in place.
using Operate = Value (*)(const Node&, Frame&, const Value& a, const Value& b);

enum class Kind : uint8_t { Other, Local, Constant, Item, Tuple, Call, And, Or, Not };

struct Node {
  Kind kind = Kind::Other;
  bool is_in_place = false;
  int line = 0, slot = 0;
  Evaluate evaluate = nullptr;
  Execute execute = nullptr;
  Operate operate = nullptr;
  Function function = nullptr;
  Value constant;
  nb::object detail;
  std::string form;
  std::vector<Node> children;
};

struct Routine {
  Node body;
  nb::tuple parameters;
  int slots;
};

// One call from Python, with all that it calls.
struct Run {
  nb::handle routine_of;  // gives a function's Routine, or None
  nb::handle pause;       // does nothing, in Python, which lets signals and other threads in
  std::vector<std::pair<nb::object, nb::object>> routines = {};  // by code
  int64_t own_steps = 0, python_steps = 0;
  unsigned ticks = 0, depth = 0;

  MG_HOT void tick();
};

struct Frame {
  Run& run;
  PyFunctionObject& function;
  Value* locals;
  int line = 0;
  Value result = {};
};

// `keywords` names the last of the arguments, or is null. The arguments are used up.
Value call(Run& run, const Value& callee, std::span<Value> arguments, PyObject* keywords = nullptr);
Value call_python(Run& run, nb::handle callee, std::span<const Value> arguments,
                  PyObject* keywords = nullptr);

// Each gives a node its behaviour, and is false if the name is not one of its own.
bool define_expression(Node& node, std::string_view name);
bool define_statement(Node& node, std::string_view name);
Operate operator_named(std::string_view name);

// These live as long as the process.
struct PythonFunctions {
  nb::handle getitem, setitem, getattr, setattr, truth, iter, next;
};
inline PythonFunctions python;

MG_HOT void Run::tick() {
  if (++ticks % 128 == 0) call_python(*this, pause, {}), --python_steps;
}

MG_HOT Value evaluate(const Node& node, Frame& frame) {
  if (node.kind == Kind::Local && frame.locals[node.slot]) return frame.locals[node.slot];
  if (node.kind == Kind::Constant) return node.constant;
  return node.evaluate(node, frame);
}

MG_HOT void evaluate_children(const Node& node, size_t first, Frame& frame, Values& values) {
  for (auto child = node.children.begin() + first; child != node.children.end(); ++child) {
    values.add([&]() __attribute__((always_inline)) { return evaluate(*child, frame); });
  }
}

bool holds(const Node& condition, Frame& frame);
// `parts` are the values of the children of `item`: the container, and then the key.
Value get_item(const Node& item, Frame& frame, std::span<Value> parts);
void set_item(const Node& item, Frame& frame, std::span<Value> parts, const Value& value);

}  // namespace mg::interpreter
