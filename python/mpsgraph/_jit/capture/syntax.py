"""A function's source as a tree for the interpreter, which is `csrc/bindings/interpreter/`."""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import operator
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from ... import _core
from .bytecode import scan

Tree = tuple[str, int, int, Any, list[Any]]  # a name, a line, a slot, a detail and the children

_OPERATORS = dict(
    pair.split(":")
    for pair in """Add:add Sub:sub Mult:mul Div:truediv FloorDiv:floordiv Mod:mod Pow:pow
    MatMult:matmul LShift:lshift RShift:rshift BitAnd:and BitOr:or BitXor:xor Lt:lt LtE:le Gt:gt
    GtE:ge Eq:eq NotEq:ne USub:neg UAdd:pos Invert:invert Is:is_ IsNot:is_not""".split()  # noqa: SIM905
)
# These could see a variable change after they are made.
_LATE = (ast.Lambda, ast.GeneratorExp, ast.Yield, ast.YieldFrom, ast.Await)


class _Unsupported(Exception):
    """Python must run the function."""


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _codes(constant)


def _definition(code: CodeType) -> ast.FunctionDef:
    """It counts only if it compiles to this very code, since the file may have changed."""
    linecache.checkcache(code.co_filename)
    module = ast.parse("".join(linecache.getlines(code.co_filename)))
    for statement in module.body:
        for node in ast.walk(statement):
            if type(node) is not ast.FunctionDef or node.name != code.co_name:
                continue
            if min([node.lineno, *(d.lineno for d in node.decorator_list)]) == code.co_firstlineno:
                # A notebook compiles each statement by itself.
                for unit in (module, ast.Module([statement], [])):
                    flags = code.co_flags & __future__.annotations.compiler_flag
                    if code in _codes(compile(unit, code.co_filename, "exec", flags, True)):
                        return node
    raise _Unsupported


@functools.cache
def _unpacker(count: int) -> Any:
    """What unpacks an iterable into a tuple, with Python's own errors."""
    names, found = "".join(f"v{at}, " for at in range(count)), dict[str, Any]()
    exec(f"def unpack(items):\n ({names}) = items\n return ({names})", found)
    return found["unpack"]


def _throw(error: Any) -> None:
    raise error


class _Lowering:
    def __init__(self, code: CodeType, definition: ast.FunctionDef) -> None:
        self._code, self._line = code, code.co_firstlineno
        nodes = [node for statement in definition.body for node in ast.walk(statement)]
        inner = {n for c in nodes if type(c) is ast.comprehension for n in ast.walk(c.target)}
        names = [n for n in nodes if type(n) is ast.Name and n not in inner]
        stored = [name.id for name in names if type(name.ctx) is ast.Store]
        self.names = list(dict.fromkeys([*code.co_varnames[: code.co_argcount], *stored]))

    def _node(self, name: str, *children: Tree, slot: int = 0, detail: Any = None) -> Tree:
        return name, self._line, slot, detail, list(children)

    def _constant(self, value: Any) -> Tree:
        return self._node("Constant", detail=value)

    def _call(self, function: Callable[..., Any], *arguments: Tree) -> Tree:
        return self._node("Call", self._constant(function), *arguments)

    def _variable(self, name: str) -> Tree:
        for kind, names in (("Local", self.names), ("Closure", self._code.co_freevars)):
            if name in names:
                return self._node(kind, slot=names.index(name), detail=name)
        return self._node("Global", detail=name)

    def _kept(self, value: Tree) -> tuple[Tree, Tree]:
        """What evaluates it, and what gives that value again."""
        self.names.append(name := f".{len(self.names)}")
        return self._node("NamedExpr", value, slot=len(self.names) - 1), self._variable(name)

    def _operator(self, op: ast.AST, a: Tree, b: Tree, prefix: str = "") -> Tree:
        name = _OPERATORS[type(op).__name__]
        if name.startswith("is"):
            return self._call(getattr(operator, name), a, b)
        return self._node(name, a, b, detail=getattr(operator, f"__{prefix}{name}__"))

    def _comparison(self, left: Tree, ops: list[ast.cmpop], others: list[ast.expr]) -> Tree:
        if len(ops) == 1:
            return self._operator(ops[0], left, self.expression(others[0]))
        right, again = self._kept(self.expression(others[0]))
        rest = self._comparison(again, ops[1:], others[1:])
        return self._node("And", self._operator(ops[0], left, right), rest)

    def _subscript(self, container: ast.expr, key: ast.expr) -> Tree:
        form, parts = "", list[ast.expr | None]()
        for item in key.elts if type(key) is ast.Tuple else [key]:
            form += "s" if type(item) is ast.Slice else "i"
            parts += [item.lower, item.upper, item.step] if type(item) is ast.Slice else [item]
        children = map(self.expression, (container, *parts))
        return self._node("Subscript", *children, slot=type(key) is ast.Tuple, detail=form)

    def _foreign(self, node: ast.expr) -> Tree:
        """Python evaluates it, in a closure."""
        if any(isinstance(n, ast.NamedExpr) for n in ast.walk(node)):
            raise _Unsupported
        outer: Any = ast.parse("lambda: lambda: 0", mode="eval")
        ast.increment_lineno(outer, node.lineno - 1)
        names = [name for name in (*self.names, *self._code.co_freevars) if name[0] != "."]
        outer.body.args.args, outer.body.body.body = list(map(ast.arg, names)), node
        made = compile(ast.fix_missing_locations(outer), self._code.co_filename, "eval", 0, True)
        code = list(_codes(made))[2]
        return self._node("Foreign", *map(self._variable, code.co_freevars), detail=code)

    def expression(self, node: ast.expr | None) -> Tree:
        lower = self.expression
        match node:
            case None:
                return self._constant(None)
            case ast.Constant(value):
                return self._constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                return self._constant(-number)
            case ast.Name(name):
                return self._variable(name)
            case ast.NamedExpr(ast.Name(name), named):
                return self._node("NamedExpr", lower(named), slot=self.names.index(name))
            case ast.Attribute(owner, name):
                return self._node("Attribute", lower(owner), detail=name)
            case ast.Subscript(container, key):
                return self._subscript(container, key)
            case ast.UnaryOp(ast.Not(), operand):
                return self._node("Not", lower(operand))
            case ast.UnaryOp(op, operand):
                return self._call(getattr(operator, _OPERATORS[type(op).__name__]), lower(operand))
            case ast.BinOp(left, op, right):
                return self._operator(op, lower(left), lower(right))
            case ast.BoolOp(op, values):
                trees = map(lower, reversed(values))
                return functools.reduce(lambda b, a: self._node(type(op).__name__, a, b), trees)
            case ast.Compare(left, ops, others) if {ast.In, ast.NotIn}.isdisjoint(map(type, ops)):
                return self._comparison(lower(left), ops, others)
            case ast.IfExp(test, body, orelse):
                return self._node("IfExp", lower(test), lower(body), lower(orelse))
            case ast.Tuple(items, ast.Store()) | ast.List(items, ast.Store()):
                return self._node("Tuple", *map(lower, items), detail=_unpacker(len(items)))
            case ast.Tuple(items) if _are_plain(items):
                return self._node("Tuple", *map(lower, items))
            case ast.Call(callee, arguments, keywords) if _are_plain([*arguments, *keywords]):
                values = [callee, *arguments, *(keyword.value for keyword in keywords)]
                names = tuple(keyword.arg for keyword in keywords)
                return self._node("Call", *map(lower, values), detail=names or None)
            case ast.Starred():
                raise _Unsupported
        return self._foreign(node)

    def block(self, statements: list[ast.stmt]) -> Tree:
        outer, trees = self._line, []
        for statement in statements:
            self._line = statement.lineno
            trees += self._statement(statement)
        self._line = outer
        return self._node("Block", *trees)

    def _statement(self, node: ast.stmt) -> list[Tree]:
        lower, block, make = self.expression, self.block, self._node
        match node:
            case ast.Pass() | ast.Global() | ast.Expr(ast.Constant()):
                return []
            case ast.Break() | ast.Continue():
                return [make(type(node).__name__)]
            case ast.Expr(value) | ast.Return(value):
                return [make(type(node).__name__, lower(value))]
            case ast.If(test, body, orelse):
                return [make("If", lower(test), block(body), block(orelse))]
            case ast.While(test, body, orelse):
                return [make("While", block(body), block(orelse), lower(test))]
            case ast.For(target, source, body, orelse):
                return [make("For", block(body), block(orelse), lower(target), lower(source))]
            case ast.Assign([ast.Tuple(targets) as target], ast.Tuple(items) as value) if len(
                targets
            ) == len(items) and _are_plain(items):
                return [make("AssignEach", lower(value), lower(target))]
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                return [make("Assign", lower(value), lower(target))]
            case ast.Assign(targets, value):
                first, again = self._kept(lower(value))
                return [make("Expr", first), *(make("Assign", again, lower(t)) for t in targets)]
            case ast.AugAssign(ast.Attribute(owner, name), op, value):
                old, new = (make("Attribute", at, detail=name) for at in self._kept(lower(owner)))
                return [make("Assign", self._operator(op, old, lower(value), "i"), new)]
            case ast.AugAssign(target, op, value):
                return [make("AugAssign", self._operator(op, lower(target), lower(value), "i"))]
            case ast.Raise(ast.expr() as error, None):
                return [make("Expr", self._call(_throw, lower(error)))]
            case ast.Assert(test, message) if __debug__:
                error_of = self._call(AssertionError, *([lower(message)] if message else []))
                return [make("Expr", make("Or", lower(test), self._call(_throw, error_of)))]
        raise _Unsupported


def _are_plain(items: list[Any]) -> bool:
    """Whether they are few, and none has stars."""
    has_stars = any(type(i) is ast.Starred or getattr(i, "arg", "") is None for i in items)
    return not has_stars and len(items) < _core.MOST_INTERPRETED_ARGUMENTS


def _is_unsupported(node: ast.AST) -> bool:
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.arg(name) | ast.keyword(str(name)):
            return name.startswith("__") or name == "super"  # which depend on the class
        case ast.Compare(_, ops, others):  # numbers have no identity
            return any(
                type(op) in (ast.Is, ast.IsNot) and type(other) is not ast.Constant
                for op, other in zip(ops, others, strict=True)
            )
        case ast.arguments():
            return bool(node.posonlyargs or node.vararg or node.kwonlyargs or node.kwarg)
    return isinstance(node, _LATE)


@functools.lru_cache(maxsize=256)
def routine(code: CodeType, _file: str) -> _core.Routine | None:
    """None unless the source is at hand, and the interpreter has all of its statements."""
    try:
        definition = _definition(code)
        lowering = _Lowering(code, definition)
        nodes = (node for statement in definition.body for node in ast.walk(statement))
        parameters = [definition.args, *definition.args.args]
        if any(map(_is_unsupported, [*parameters, *nodes])) or scan(code).stores:
            return None
        body = lowering.block(definition.body)
        return _core.Routine(body, code.co_varnames[: code.co_argcount], len(lowering.names))
    except (_Unsupported, SyntaxError, ValueError, RecursionError):
        return None
