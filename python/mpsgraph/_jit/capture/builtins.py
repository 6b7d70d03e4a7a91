"""Python's built-in functions, as a traced function needs them. Other values get Python's own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..array import TracedArray, is_symbolic
from ..masked import Selected
from ..memory import read, weak
from ..ufuncs import on_numbers
from ..values import PYTHON_NUMBERS, common_type


def _example(value: Any) -> Any:
    """A traced scalar has an array's attributes, so a real one answers for it."""
    return value.__class__() if type(value) is TracedArray and value._is_scalar else value


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) in (TracedArray, Selected):
        return args[0].__class__
    return type(*args, **kwargs)


def _getattr(value: Any, name: str, /, *default: Any) -> Any:
    example = _example(value)
    return getattr(value if example is value or hasattr(example, name) else example, name, *default)


def _is_weak(value: Any) -> bool:
    return type(value) in PYTHON_NUMBERS or (type(value) is TracedArray and value._is_weak)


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
        if options or type(items) not in (TracedArray, Selected, list, tuple):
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


BUILTINS: dict[str, Callable[..., Any]] = {
    "getattr": _getattr,
    "hasattr": lambda value, name: hasattr(_example(value), name),
    "isinstance": lambda value, kinds: isinstance(_example(value), kinds),
    "len": lambda value: value.shape[0] if type(value) is Selected else len(value),
    "max": _extreme(max, np.greater),
    "min": _extreme(min, np.less),
    "type": _type,
}
