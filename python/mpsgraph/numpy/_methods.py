"""Gives the array its operators, and the methods that are NumPy's functions of the same name."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from ._array import ndarray

_SAME_AS_FUNCTIONS = (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod"),
    *("cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel"),
    *("repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace"),
    *("var",),
)
_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_OTHER_OPERATORS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_REPEATED = (list, tuple, str, bytes)


def _add_methods() -> None:
    def forward(name: str, ufunc: np.ufunc, step: int = 1) -> Callable[..., Any]:
        python = getattr(operator, f"__{name}__")

        def method(*operands: Any) -> Any:
            found = _core.record_call(ufunc, operands[::step], None, None)
            return ndarray._operate(python, ufunc, operands[::step]) if found is None else found

        def multiply(self: ndarray, other: Any) -> Any:
            """Python repeats a list or a string that meets a scalar."""
            if self._is_scalar and isinstance(other, _REPEATED):
                return NotImplemented
            found = _core.record_call(ufunc, operands := (self, other)[::step], None, None)
            return ndarray._operate(python, ufunc, operands) if found is None else found

        return multiply if ufunc is np.multiply else method

    def in_place(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
        anew = forward(name, ufunc)

        def method(self: ndarray, other: Any) -> Any:
            if self._is_scalar:
                return anew(self, other)
            found = _core.record_call(ufunc, (self, other), None, self)
            return (
                ndarray._dispatch(ufunc, (self, other), {"out": (self,)})
                if found is None
                else found
            )

        return method

    def method(function: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: ndarray._dispatch(function, args, kwargs)

    for name, ufunc in (_ARITHMETIC | _OTHER_OPERATORS).items():
        setattr(ndarray, f"__{name}__", forward(name, ufunc))
    for name, ufunc in _ARITHMETIC.items():
        setattr(ndarray, f"__r{name}__", forward(name, ufunc, -1))
        setattr(ndarray, f"__i{name}__", in_place(name, ufunc))
    for name in _SAME_AS_FUNCTIONS:
        setattr(ndarray, name, method(getattr(np, name)))


_add_methods()

# The rest of what arrays and scalars have. A `__getattr__` would slow down every attribute.
ON_HOST = {n for n in (*dir(np.ndarray), *dir(float), *dir(int)) if n[0] != "_"} - {*dir(ndarray)}
for _name in ON_HOST:
    setattr(ndarray, _name, property(functools.partial(ndarray._on_host, name=_name)))
