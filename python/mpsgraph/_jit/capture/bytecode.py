"""What a function's code does with names. All that depends on Python's version is here."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

IS_KNOWN_PYTHON = sys.implementation.name == "cpython" and sys.version_info < (3, 15)

IMPORT_NAME = dis.opmap["IMPORT_NAME"]

# These touch only the frame and the objects on its stack, or name what else they touch.
_ALLOWED = frozenset(
    """
    NOP RESUME NOT_TAKEN POP_TOP PUSH_NULL COPY SWAP LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT
    LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW DELETE_FAST
    LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST
    MAKE_CELL COPY_FREE_VARS LOAD_CLOSURE LOAD_DEREF STORE_DEREF DELETE_DEREF LOAD_GLOBAL
    UNARY_NEGATIVE UNARY_POSITIVE UNARY_NOT UNARY_INVERT TO_BOOL BINARY_OP COMPARE_OP IS_OP
    CONTAINS_OP BINARY_SUBSCR BINARY_SLICE STORE_SUBSCR STORE_SLICE DELETE_SUBSCR LOAD_ATTR
    LOAD_METHOD LOAD_SUPER_ATTR STORE_ATTR DELETE_ATTR BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_MAP
    BUILD_CONST_KEY_MAP BUILD_SLICE BUILD_STRING LIST_APPEND LIST_EXTEND LIST_TO_TUPLE SET_ADD
    SET_UPDATE MAP_ADD DICT_UPDATE DICT_MERGE UNPACK_SEQUENCE UNPACK_EX FORMAT_VALUE FORMAT_SIMPLE
    FORMAT_WITH_SPEC CONVERT_VALUE JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT
    JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE
    POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE
    POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE GET_ITER FOR_ITER END_FOR POP_ITER
    PRECALL KW_NAMES CALL CALL_KW CALL_FUNCTION_EX MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE RETURN_VALUE
    RETURN_CONST INTRINSIC_LIST_TO_TUPLE INTRINSIC_UNARY_POSITIVE INTRINSIC_STOPITERATION_ERROR
    RETURN_GENERATOR YIELD_VALUE GET_YIELD_FROM_ITER SEND END_SEND CLEANUP_THROW RAISE_VARARGS
    LOAD_ASSERTION_ERROR RERAISE PUSH_EXC_INFO POP_EXCEPT CHECK_EXC_MATCH BEFORE_WITH LOAD_SPECIAL
    WITH_EXCEPT_START MATCH_SEQUENCE MATCH_MAPPING MATCH_KEYS GET_LEN IMPORT_NAME IMPORT_FROM
    """.split()  # noqa: SIM905
)
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_ATTRIBUTES = (*_ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM")
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
# NumPy's index tricks, whose subscripts are calls in effect.
SUBSCRIPTED = ("mgrid", "ogrid", "r_", "c_")


class Load(NamedTuple):
    """One read of a global or a closure variable."""

    name: str
    is_global: bool
    path: tuple[str, ...]  # the attributes that are then taken of it
    is_called: bool  # what the path leads to
    line: int


class Scan(NamedTuple):
    """What some code mentions, with the functions that it defines. Each `int` is a line."""

    loads: list[Load]
    stores: dict[str, int]  # of globals and closure variables
    attributes: dict[str, int]
    strings: set[str]
    imports: list[tuple[str, int]]  # a relative one begins with its dots
    unknown: dict[str, int]  # the instructions that are not allowed
    catches: list[int]  # its `except` and `finally` clauses
    identities: list[int]  # its uses of `is`, other than with a constant


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _chains(steps: list[dis.Instruction]) -> Iterator[tuple[int, tuple[str, ...], bool]]:
    """Each load's position, the attributes then taken, and whether the last of them is called.

    A call's source begins where its callee's does, and is the next longer expression to do so.
    """
    calls = {step.positions for step in steps if step.opname in _CALLS}
    following: dict[object, list[Any]] = {}
    path: tuple[str, ...] = ()
    is_called, after = False, None
    for at, step in reversed(list(enumerate(steps))):
        span = step.positions or dis.Positions()
        start = span.lineno, span.col_offset
        if after is not None and after.opname in _ATTRIBUTE_LOADS and not after.is_jump_target:
            path = (after.argval, *path)
        else:
            later = reversed(following.get(start, ()) if span.col_offset is not None else ())
            outer = next((other for other in later if other[1::2] > span[1::2]), None)
            path, is_called = (), outer in calls
            if outer is not None and step.argval in SUBSCRIPTED:
                is_called = True
        if step.opname in _VARIABLE_LOADS or step.opname in _ATTRIBUTE_LOADS:
            yield at, path, is_called
        following.setdefault(start, []).append(span)
        after = step


@functools.lru_cache(maxsize=1024)
def _callees(code: CodeType, _: bytes) -> dict[int, int]:
    steps = _steps(code)
    return {
        offset: len(path)
        for at, path, is_called in _chains(steps)
        if is_called
        # Once Python has specialised a load, the frame may point into its inline cache.
        for offset in range(steps[at].offset, steps[at + 1].offset, 2)
    }


def attributes_before_call(code: CodeType, offset: int) -> int | None:
    """How many attributes lie between the load at that offset and a call. None if no call."""
    return _callees(code, code.co_linetable).get(offset)


@functools.lru_cache(maxsize=1024)
def scan(code: CodeType) -> Scan:
    """Closure variables are those of the outermost code; the others are its locals."""
    found = Scan([], {}, {}, set(), [], {}, [], [])
    pending = [code]
    while pending:
        inner = pending.pop()
        pending += [constant for constant in inner.co_consts if type(constant) is CodeType]
        found.strings.update(constant for constant in inner.co_consts if type(constant) is str)
        _scan(_steps(inner), code.co_freevars, inner.co_firstlineno, found)
    return found


def _scan(steps: list[dis.Instruction], free: tuple[str, ...], line: int, found: Scan) -> None:
    chains = {at: rest for at, *rest in _chains(steps)}
    for at, step in enumerate(steps):
        line = (step.positions and step.positions.lineno) or line
        op = step.argrepr if step.opname == "CALL_INTRINSIC_1" else step.opname
        if op not in _ALLOWED:
            found.unknown.setdefault(op, line)
        if op.endswith("_GLOBAL") or (op.endswith("_DEREF") and step.argval in free):
            if op in _VARIABLE_LOADS:
                found.loads.append(Load(step.argval, op == "LOAD_GLOBAL", *chains[at], line))  # type: ignore[call-arg, arg-type]
            elif not op.startswith("LOAD"):
                found.stores.setdefault(step.argval, line)
        elif op in _ATTRIBUTES:
            found.attributes.setdefault(step.argval, line)
        elif op == "IMPORT_NAME":
            found.imports.append(("." * steps[at - 2].argval + step.argval, line))
        elif op == "PUSH_EXC_INFO" and steps[at + 1].opname != "WITH_EXCEPT_START":
            found.catches.append(line)
        elif op == "IS_OP" and steps[at - 1].opname != "LOAD_CONST":
            found.identities.append(line)
