"""Records of values, which are equal if a trace could not tell the values apart."""

from __future__ import annotations

import enum
import functools
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from numpy.typing import NDArray

import numpy as np

from .array import TracedArray
from .trace import is_library, is_numeric

# Of a global array that is larger or read-only, a call compares only some evenly spread elements.
MAX_COMPARED_BYTES = 16 * 2**20
SAMPLED_ELEMENTS = 4096
# Up to here, copying an array is as quick as comparing it in place.
_SMALL_BYTES = 2**16

ATOMS = frozenset({type(None), bool, int, str, bytes})
_STATELESS = frozenset({tuple, list, dict, set, FunctionType, MethodType})
_DATA = (int, float, complex, str, tuple, list, dict, np.ndarray, np.generic)


class Identity:
    """Equal for one object only, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value


def is_plain_class(kind: Any) -> bool:
    """Whether its instances are the user's, and hold nothing but their `__dict__`."""
    return _is_plain_class(kind)


@functools.lru_cache(maxsize=1024)
def _is_plain_class(kind: Any) -> bool:
    return kind is SimpleNamespace or (
        not is_library(kind.__module__)
        and kind.__new__ is object.__new__
        and not any(vars(base).get("__slots__") for base in kind.__mro__)
        and not (hasattr(kind, "__del__") or issubclass(kind, enum.Enum))
        and kind.__dictoffset__ != 0
    )


def random_state(value: Any) -> bytes | None:
    """The state of a random generator, or of the one that a method belongs to."""
    value = getattr(value, "__self__", value) if callable(value) else value
    numpy_random = sys.modules.get("numpy.random")
    kinds = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    return (
        pickle.dumps(value)
        if issubclass(type(value), kinds) or type(value) is random.Random
        else None
    )


def shared_random_state() -> tuple[bytes | None, ...]:
    """That of the generators behind the functions of `random` and `np.random`."""
    modules = (random, sys.modules.get("numpy.random"))
    return tuple(random_state(getattr(module, "random", None)) for module in modules)


def is_read_only(array: Any) -> bool:
    """Whether neither it nor an array that it is a view of can be written."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return not isinstance(array, np.ndarray)


def _whole(array: NDArray[Any]) -> Any:
    return array.tobytes()


def in_place(array: NDArray[Any]) -> Any:
    """For a record that is only to be compared, at once, with one that `kept` made."""
    if array.nbytes <= _SMALL_BYTES:
        return array.tobytes()
    if array.nbytes > MAX_COMPARED_BYTES or is_read_only(array):
        sample = array.flat[:: array.size // SAMPLED_ELEMENTS | 1].tobytes()
        return (
            Identity(array if array.base is None else array.base),
            array.ctypes.data,
            array.strides,
            sample,
        )
    if array.dtype.hasobject:
        return array.tobytes()
    return [array.strides, array.ravel("K").view(np.uint8).data]


def kept(array: NDArray[Any]) -> Any:
    """For a record to stand left of `==`, where a bytearray compares itself with one memcmp."""
    found = in_place(array)
    return [found[0], bytearray(found[1])] if type(found) is list else found


def snapshot(
    value: Any,
    elements: Callable[[NDArray[Any]], Any] = _whole,
    visit: Callable[[Any], None] | None = None,
) -> Any:
    """`elements` records an array's. `visit` is called with the value and with everything in it."""
    seen: dict[int, Any] = {}  # kept alive, so that no other takes the same id

    def record(value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return kind, value
        if kind in (float, complex):
            return kind, repr(value)
        if visit:
            visit(value)
        if kind is TracedArray:
            return record(value._shadow) if value._is_concrete else Identity(value)
        if issubclass(kind, np.ndarray | np.generic):
            array = np.asarray(value)
            return kind, array.shape, array.dtype, elements(array)
        if id(value) in seen and not issubclass(kind, tuple):
            return Identity(value)
        seen[id(value)] = value
        return _contents(value, record), tuple(map(record, _state(value)))

    try:
        return record(value)
    finally:
        seen.clear()  # `record` is in a cycle with itself, so it must be left holding nothing
        visit = None


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> list[str]:
    members = [item for base in kind.__mro__ for item in vars(base).items()]
    return [name for name, member in members if type(member) is MemberDescriptorType]


def _state(value: Any) -> list[Any]:
    """What may change in an object that is not plain. Of a library's, only its public data."""
    kind: Any = type(value)
    if kind in _STATELESS or is_plain_class(kind) or issubclass(kind, type | enum.Enum):
        return []
    attributes = getattr(value, "__dict__", {}) if kind.__dictoffset__ else {}
    if not is_library(kind.__module__):
        return [attributes, *(getattr(value, name, None) for name in _slots(kind))]
    if kind.__module__.startswith("pandas") and hasattr(kind, "iloc"):
        columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
        return [column.to_numpy() for column in columns if is_numeric(column.dtype)]
    if issubclass(kind, ModuleType) and is_library(value.__name__):
        return []
    public = [item for item in attributes.items() if not item[0].startswith("_")]
    return [item for item in public if issubclass(type(item[1]), _DATA)]


def _contents(value: Any, record: Callable[[Any], Any]) -> Any:
    kind: Any = type(value)
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return kind, tuple(map(record, value))
    if issubclass(kind, dict):
        return kind, tuple(map(record, value)), tuple(map(record, value.values()))
    if kind is slice:
        return kind, record((value.start, value.stop, value.step))
    if kind is functools.partial:
        return kind, record((value.func, value.args)), tuple(map(record, value.keywords.items()))
    if kind is MethodType:
        return kind, record(value.__func__), record(value.__self__)
    if kind is not FunctionType and is_plain_class(kind):
        identity = Identity(value) if kind.__eq__ is object.__eq__ else kind
        return identity, record(vars(value))
    try:
        hash(value)
    except TypeError:
        if slots := _slots(kind):
            return kind, tuple(record(getattr(value, slot, None)) for slot in slots)
        try:
            return Identity(value), bytes(memoryview(value))
        except (TypeError, BufferError):
            return Identity(value)
    return kind, value
