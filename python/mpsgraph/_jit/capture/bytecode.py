"""What a function's code does with names. All that depends on Python's version is here."""

from __future__ import annotations

import dis
import functools
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF", "STORE_GLOBAL", "STORE_DEREF")
_PART_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")
_PUSHES_NULL = re.compile(r"^NULL\S* \+ | \+ NULL")  # as `dis` shows the load of a callee


class Item(NamedTuple):
    """A subscript by a literal string."""

    key: str


class Use(NamedTuple):
    """One mention of a global or a closure variable."""

    name: str
    is_global: bool
    is_store: bool
    line: int
    path: list[str | Item]  # the attributes and items that are taken of it
    is_called: bool  # itself, with any arguments
    is_assigned: bool  # it heads the target of an assignment, as in `a.b += 1` or `a = a + 1`
    is_bare_call: bool  # the whole statement calls it without arguments
    sole_argument_of: Any  # the last name of the function, if it is that


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [i for i in dis.get_instructions(code) if i.opname not in ("EXTENDED_ARG", "PRECALL")]


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)


def _is_call(step: dis.Instruction, arguments: int) -> bool:
    return step.opname == "CALL" and step.arg == arguments


def _path(steps: list[dis.Instruction], at: int) -> tuple[list[str | Item], int]:
    """The attributes and items that are taken from here on, and where they end."""
    path: list[str | Item] = []
    while True:
        step = steps[at]
        if step.opname in _ATTRIBUTE_LOADS:
            path.append(step.argval)
        elif step.opname == "LOAD_CONST" and type(step.argval) is str:
            if steps[at + 1].opname != "BINARY_SUBSCR" and steps[at + 1].argrepr != "[]":
                return path, at
            path.append(Item(step.argval))
            at += 1
        else:
            return path, at
        at += 1


def uses(code: CodeType) -> Iterator[Use]:
    """Those in the code, and in the functions that it defines."""
    steps = [step for step in _instructions(code) if step.opname != "PUSH_NULL"]
    targets = {_start(step) for step in steps if step.opname in _PART_STORES}
    calls = {_start(step) for step in steps if step.opname.startswith("CALL")}
    stores = {(step.argval, _start(step)[0]) for step in steps if step.opname in _VARIABLES[2:]}
    for at, step in enumerate(steps):
        if step.opname not in _VARIABLES:
            continue
        (line, column), is_store = _start(step), step.opname.startswith("STORE")
        path, end = ([], at) if is_store else _path(steps, at + 1)
        is_target = column is not None and (line, column) in targets
        yield Use(
            step.argval,
            step.opname.endswith("GLOBAL"),
            is_store,
            line or code.co_firstlineno,
            path,
            not path and column is not None and (line, column) in calls,
            is_target or (not path and (step.argval, line) in stores),
            _is_call(steps[end], 0) and steps[end + 1].opname == "POP_TOP",
            steps[at - 1].argval if _is_call(steps[end], 1) else None,
        )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from uses(constant)


def imports(code: CodeType) -> list[str]:
    """The modules that the code imports for itself."""
    return [step.argval for step in _instructions(code) if step.opname == "IMPORT_NAME"]


@functools.lru_cache(maxsize=1024)
def attribute_loads(code: CodeType) -> dict[int, bool]:
    """By offset, for each load of an attribute, whether its dotted name is about to be called."""
    steps, loads = _instructions(code), {}
    for i, step in enumerate(steps):
        if step.opname == "IMPORT_FROM":
            loads[step.offset] = False
        elif step.opname in _ATTRIBUTE_LOADS:
            first = last = i
            while steps[first].opname in _ATTRIBUTE_LOADS:
                first -= 1
            while steps[last + 1].opname in _ATTRIBUTE_LOADS:
                last += 1
            beside = steps[first - 1 if sys.version_info < (3, 13) else last + 1]
            is_called = (
                beside.opname == "PUSH_NULL"
                or steps[last].opname == "LOAD_METHOD"
                or any(_PUSHES_NULL.search(steps[end].argrepr) for end in (first, last))
            )
            # Once Python 3.12 has specialised a load, the frame points into its inline cache.
            loads |= dict.fromkeys(range(step.offset, steps[i + 1].offset, 2), is_called)
    return loads
