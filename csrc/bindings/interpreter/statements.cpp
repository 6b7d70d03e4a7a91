#include "bindings/interpreter/tree.h"

namespace mg::interpreter {
namespace {

MG_HOT Flow block(const Node& node, Frame& frame) {
  for (const Node& statement : node.children) {
    frame.line = statement.line;
    const Flow flow = statement.execute(statement, frame);
    if (flow != Flow::Next) return flow;
  }
  return Flow::Next;
}

void assign_to_parts(const Node& target, Frame& frame, const Value& value);

MG_HOT void assign_to(const Node& target, Frame& frame, Value&& value) {
  if (target.kind != Kind::Local) return assign_to_parts(target, frame, value);
  set_variable(frame.locals[target.slot], std::move(value));
}

void assign_to_parts(const Node& target, Frame& frame, const Value& value) {
  if (target.kind == Kind::Item) {
    Values parts;
    evaluate_children(target, 0, frame, parts);
    return set_item(target, frame, parts.all(), value);
  }
  if (target.kind != Kind::Tuple) {  // an attribute
    const Value arguments[] = {evaluate(target.children[0], frame), unbox(target.detail), value};
    call_python(frame.run, python.setattr, arguments);
    return;
  }
  const Py_ssize_t count = target.children.size();
  const bool is_unpacked = value.type == Type::Object && PyTuple_CheckExact(value.object) &&
                           PyTuple_GET_SIZE(value.object) == count;
  const Value items = is_unpacked ? value : call_python(frame.run, target.detail, {&value, 1});
  for (Py_ssize_t i = 0; i < count; ++i) {
    assign_to(target.children[i], frame, unbox(nb::borrow(PyTuple_GET_ITEM(items.object, i))));
  }
}

Flow assign(const Node& node, Frame& frame) {
  assign_to(node.children[1], frame, evaluate(node.children[0], frame));
  return Flow::Next;
}

// `a, b = c, d`, without the tuple.
Flow assign_each(const Node& node, Frame& frame) {
  Values values;
  evaluate_children(node.children[0], 0, frame, values);
  for (size_t i = 0; const Node& target : node.children[1].children) {
    assign_to(target, frame, std::move(values[i++]));
  }
  return Flow::Next;
}

// Its one child is the operator, whose first operand is a variable or an item.
Flow augment(const Node& node, Frame& frame) {
  const Node &step = node.children[0], &target = step.children[0];
  if (target.kind == Kind::Local) {
    set_variable(frame.locals[target.slot], step.evaluate(step, frame));
    return Flow::Next;
  }
  Values parts;
  evaluate_children(target, 0, frame, parts);
  const Value old = get_item(target, frame, parts.all());
  const Value operand = evaluate(step.children[1], frame);
  set_item(target, frame, parts.all(), step.operate(step, frame, old, operand));
  return Flow::Next;
}

Flow discard(const Node& node, Frame& frame) {
  evaluate(node.children[0], frame);
  return Flow::Next;
}

Flow branch(const Node& node, Frame& frame) {
  return block(node.children[holds(node.children[0], frame) ? 1 : 2], frame);
}

// A loop's first children are its body and its `else`. `advance` says whether it goes on.
template <class Advance>
MG_HOT Flow repeat(const Node& node, Frame& frame, Advance advance) {
  for (; advance(); frame.line = node.line, frame.run.tick()) {
    const Flow flow = block(node.children[0], frame);
    if (flow == Flow::Break) return Flow::Next;
    if (flow == Flow::Return) return flow;
  }
  return block(node.children[1], frame);
}

Flow while_loop(const Node& node, Frame& frame) {
  return repeat(node, frame, [&] { return holds(node.children[2], frame); });
}

// The start, stop and step of `range(*arguments)`. False unless they are modest integers.
bool read_range(std::span<const Value> arguments, int64_t (&range)[3]) {
  if (arguments.empty() || arguments.size() > 3) return false;
  for (size_t i = arguments.size() == 1; const Value& argument : arguments) {
    if (!is_integer(argument.type) || !fits(Type::Int32, argument.integer >> 16)) return false;
    range[i++] = argument.integer;
  }
  return range[2] != 0;
}

Flow for_loop(const Node& node, Frame& frame) {
  const Node &target = node.children[2], &source = node.children[3];
  Value iterable;
  int64_t range[3] = {0, 0, 1};
  if (source.kind == Kind::Call && source.detail.is_none()) {
    const Value callee = evaluate(source.children[0], frame);
    Values arguments;
    evaluate_children(source, 1, frame, arguments);
    if (callee.type != Type::Object ||
        callee.object != reinterpret_cast<PyObject*>(&PyRange_Type) ||
        !read_range(arguments.all(), range)) {
      iterable = call(frame.run, callee, arguments.all());
    }
  } else {
    iterable = evaluate(source, frame);
  }
  if (!iterable) {
    return repeat(node, frame, [&, next = range[0], stop = range[1], step = range[2]]() mutable {
      if (step > 0 ? next >= stop : next <= stop) return false;
      assign_to(target, frame, Value::of_integer(Type::PyInt, std::exchange(next, next + step)));
      return true;
    });
  }
  // No iterator gives `pause`, so that can mark the end.
  const Value arguments[] = {call_python(frame.run, python.iter, {&iterable, 1}),
                             unbox(nb::borrow(frame.run.pause))};
  return repeat(node, frame, [&] {
    Value item = call_python(frame.run, python.next, arguments);
    if (item.type == Type::Object && item.object == arguments[1].object) return false;
    assign_to(target, frame, std::move(item));
    return true;
  });
}

Flow give(const Node& node, Frame& frame) {
  frame.result = evaluate(node.children[0], frame);
  return Flow::Return;
}

template <Flow kFlow>
Flow leave(const Node&, Frame&) {
  return kFlow;
}

}  // namespace

bool define_statement(Node& node, std::string_view name) {
  constexpr std::pair<std::string_view, Execute> kStatements[] = {
      {"Block", block},
      {"Assign", assign},
      {"AssignEach", assign_each},
      {"AugAssign", augment},
      {"Expr", discard},
      {"If", branch},
      {"While", while_loop},
      {"For", for_loop},
      {"Return", give},
      {"Break", leave<Flow::Break>},
      {"Continue", leave<Flow::Continue>},
  };
  for (const auto& [known, execute] : kStatements) {
    if (known != name) continue;
    if (execute == augment) node.children[0].is_in_place = true;
    return node.execute = execute, true;
  }
  return false;
}

}  // namespace mg::interpreter
