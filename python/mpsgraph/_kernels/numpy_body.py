"""Calls the NumPy function that is a custom kernel's CPU body."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.types import DTYPES, DType
from .._runtime import feeding
from .source import SCALAR, Argument


def parameter_names(function: Callable[..., Any]) -> frozenset[str]:
    """Those that need a value; none for a function that does not say, such as a ufunc."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return frozenset()
    return frozenset(p.name for p in parameters if p.default is p.empty)


@dataclass(frozen=True)
class NumpyBody:
    """The first `positional` arguments go by position, and other scalars by keyword.

    So does each output that `filled` names, as zeros for the function to write into.
    """

    function: Callable[..., Any]
    arguments: Sequence[Argument]
    positional: int
    filled: frozenset[str]

    def __call__(self, inputs: list[Any], specs: list[tuple[list[int], str]]) -> list[NDArray[Any]]:
        given = {
            argument.name: np.asarray(data)[()] if argument.form == SCALAR else np.asarray(data)
            for argument, data in zip(self.arguments, inputs, strict=False)
        }
        outputs = {
            argument.name: (tuple(shape), DTYPES[dtype])
            for argument, (shape, dtype) in zip(self.arguments[len(inputs) :], specs, strict=True)
        }
        blanks = {
            name: np.zeros(shape, dtype.dtype)
            for name, (shape, dtype) in outputs.items()
            if name in self.filled
        }
        positional = [given.pop(name) for name in list(given)[: self.positional]]
        results = self._run(positional, given | blanks)
        if results is None and len(blanks) == len(outputs):
            results = list(blanks.values())
        elif len(outputs) == 1 and not (isinstance(results, tuple | list) and len(results) == 1):
            results = [results]
        if not isinstance(results, tuple | list) or len(results) != len(outputs):
            raise ValueError(f"the cpu= function must return {', '.join(outputs)}")
        return [
            _checked(result, name, *outputs[name])
            for name, result in zip(outputs, results, strict=True)
        ]

    def _run(self, positional: list[Any], named: dict[str, Any]) -> Any:
        try:
            return self.function(*positional, **named)
        except (SystemExit, KeyboardInterrupt) as error:
            if threading.current_thread() is threading.main_thread():
                raise
            raise RuntimeError(f"the cpu= function raised {error!r}") from error


def _checked(result: Any, name: str, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    subject = f"the cpu= function's output {name!r}"
    is_ready = type(result) is np.ndarray and result.dtype == dtype.dtype
    array = np.asarray(result if is_ready else feeding.as_feed(result, dtype, subject), order="C")
    if array.shape != shape:
        raise ValueError(f"{subject} has shape {array.shape}, but its spec has {shape}")
    return array
