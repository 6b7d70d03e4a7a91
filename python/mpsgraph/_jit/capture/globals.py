"""Copies of a function and its helpers that see their global arrays as traced constants.

An ndarray cannot be indexed by data, nor take any into a copy of itself; such a constant can.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..memory import from_numpy
from ..trace import is_library
from .bytecode import uses


class _Namespace(dict[str, Any]):
    """Looks each name up in the module when it is used."""

    def __init__(self, module: dict[str, Any], convert: Callable[[Any], Any]) -> None:
        super().__init__({name: module[name] for name in module.copy() if name.startswith("__")})
        self._module, self._convert = module, convert

    def __missing__(self, name: str) -> Any:
        return self._convert(self._module[name])


class _Converter:
    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) in self._made:
            return self._made[id(value)][1]
        if type(value) is np.ndarray:
            return self._made.setdefault(id(value), (value, from_numpy(value, [value])))[1]
        if type(value) is MethodType:
            return MethodType(self(value.__func__), value.__self__)
        if type(value) is FunctionType and not is_library(value.__globals__.get("__name__")):
            return self._copy(value)
        return value

    def _copy(self, function: FunctionType) -> FunctionType:
        code, cells = function.__code__, function.__closure__ or ()
        stores = [use for use in uses(code) if use.is_store]
        if any(use.is_global for use in stores) or vars(function):
            return function
        stored = {use.name for use in stores}
        closure = [
            cell if name in stored or not _needs_converting(cell) else CellType()
            for name, cell in zip(code.co_freevars, cells, strict=True)
        ]
        copy = FunctionType(code, _Namespace(function.__globals__, self), None, None, (*closure,))
        self._made[id(function)] = function, copy
        copy.__defaults__ = tuple(map(self, function.__defaults__ or ()))
        copy.__kwdefaults__ = {name: self(v) for name, v in (function.__kwdefaults__ or {}).items()}
        for new, old in zip(closure, cells, strict=True):
            if new is not old:
                new.cell_contents = self(old.cell_contents)
        return copy


def _needs_converting(cell: CellType) -> bool:
    try:
        return type(cell.cell_contents) in (np.ndarray, FunctionType)
    except ValueError:
        return False


def with_traced_globals(function: Any) -> Any:
    """The function, or a copy of it for the present trace."""
    return _Converter()(function)
