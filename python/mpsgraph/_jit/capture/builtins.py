"""Python's built-in functions, as a traced function needs them. Other values get Python's own."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...numpy._array import is_symbolic, ndarray
from ...numpy._dispatch import call
from ...numpy._memory import read, weak
from ...numpy._recording import current
from ...numpy._ufuncs import on_numbers
from ...numpy._values import PYTHON_NUMBERS, array_of, common_type


def _example(value: Any) -> Any:
    """A traced scalar has an array's attributes, so a real one answers for it."""
    return value.__class__() if type(value) is ndarray and value._is_scalar else value


def _is_proxy(kind: type) -> bool:
    found = vars(kind).get("__class__")
    return type(found) is property and found.fget.__module__.startswith(f"{__package__}.")


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and (type(args[0]) is ndarray or _is_proxy(type(args[0]))):
        return args[0].__class__
    if len(args) == 3:  # the class would otherwise say that it is this module's
        args = (*args[:2], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]})
    return type(*args, **kwargs)


def _getattr(value: Any, name: str, /, *default: Any) -> Any:
    example = _example(value)
    return getattr(value if example is value or hasattr(example, name) else example, name, *default)


def _is_weak(value: Any) -> bool:
    return type(value) in PYTHON_NUMBERS or (type(value) is ndarray and value._is_weak)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating | np.bool_)


def _extreme(builtin: Callable[..., Any], is_better: np.ufunc) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        if not is_symbolic((best, other)):
            return builtin(best, other)
        if _is_weak(best) and _is_weak(other):
            chosen = on_numbers(_typed(builtin, common_type(best, other)), (best, other))
            if chosen is not None:
                return chosen
        chosen = np.where(is_better(other, best), other, best)[()]
        chosen = chosen.astype(common_type(best, other))
        return weak(read(chosen), chosen.dtype) if _is_weak(best) and _is_weak(other) else chosen

    def extreme(*args: Any, **options: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        if options or current().is_eager or type(items) not in (ndarray, list, tuple):
            return builtin(*args, **options)
        if isinstance(items, np.ndarray):
            return _of_array(builtin, items) if is_symbolic(items) else builtin(items)
        if items and all(map(_is_scalar, items)):
            return functools.reduce(better, items)
        return builtin(items)

    return extreme


def _typed(builtin: Callable[..., Any], dtype: np.dtype[Any]) -> Callable[..., Any]:
    """Whichever operand wins, a trace has one type for the result."""
    return lambda a, b: dtype.type(builtin(a, b)).item()


def _of_array(builtin: Callable[..., Any], array: Any) -> Any:
    if array.ndim != 1 or array.dtype.kind == "c":
        return builtin(array)
    if array.dtype.kind != "f":
        return np.max(array) if builtin is max else np.min(array)
    # Python keeps a NaN that comes first, and passes over any other.
    numbers = np.where(np.isnan(array), -np.inf if builtin is max else np.inf, array)
    found = np.max(numbers) if builtin is max else np.min(numbers)
    return np.where(np.isnan(array[0]), array[0], found)[()]


def _len(value: Any, /) -> Any:
    """That of `x[mask]` stays in the program."""
    return value.shape[0] if type(value) is ndarray and value.ndim else len(value)


def _as_buffer(value: Any) -> Any:
    return np.asarray(value) if type(value) is ndarray else value


class IndexTrick:
    """`np.r_` or one of its kin."""

    def __init__(self, trick: Any) -> None:
        self._trick = trick

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not is_symbolic(key) or any(type(item) in (str, slice) for item in items):
            return call(self._trick.__getitem__, (key,), {})
        if self._trick is np.c_:
            return call(np.column_stack, (items,), {})
        dtype = call(np.result_type, tuple(i if np.isscalar(i) else array_of(i) for i in items), {})
        parts = [call(np.array, (item, dtype), {"ndmin": 1}) for item in items]
        return call(np.concatenate, (parts,), {})


BUILTINS: dict[int, Callable[..., Any]] = {
    id(bytearray): lambda *args, **options: bytearray(*map(_as_buffer, args), **options),
    id(getattr): _getattr,
    id(hasattr): lambda value, name: hasattr(_example(value), name),
    id(isinstance): lambda value, kinds: isinstance(_example(value), kinds),
    id(len): _len,
    id(max): _extreme(max, np.greater),
    id(memoryview): lambda value: memoryview(_as_buffer(value)),
    id(min): _extreme(min, np.less),
    id(type): _type,
}
