"""The objects and attributes that are known to have no state, and no effect but on arguments."""

from __future__ import annotations

import builtins
import cmath
import collections
import functools
import itertools
import math
import operator
import sys
import typing
from types import BuiltinFunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ... import ops
from ..._base.types import DType
from ..._graph.tensor import Tensor
from ..._runtime.device import Device
from ...numpy import _scipy
from ...ops._quantized import QuantizedMatrix

ATOMS = frozenset({type(None), bool, int, str, bytes})
_IMMUTABLE = ATOMS | {float, complex, range, type(...), type(NotImplemented), DType, Device}

_NAMES = {
    builtins: """abs all any bool callable classmethod complex dict divmod enumerate filter float
        frozenset int isinstance issubclass iter len list map max min next object pow range reversed
        round set slice sorted str sum super tuple type zip""",
    collections: "OrderedDict defaultdict deque",
    functools: "partial reduce",
    np: """arange array asanyarray asarray ascontiguousarray asfortranarray bartlett blackman
        broadcast_shapes c_ diag_indices dtype empty errstate eye finfo fromfunction fromiter full
        hamming hanning identity iinfo index_exp indices isscalar issubdtype iterable kaiser mgrid
        ndarray ndenumerate ndindex ogrid ones promote_types r_ s_ tri tril_indices triu_indices
        vectorize zeros""",
    np.fft: "fftfreq rfftfreq",
    np.lib.stride_tricks: "as_strided",
}
_FUNCTIONS = [getattr(module, name) for module, names in _NAMES.items() for name in names.split()]
for _module in (math, cmath, itertools, operator):
    _FUNCTIONS += [
        value
        for name, value in vars(_module).items()
        if name[0] != "_" and name not in ("attrgetter", "methodcaller")
    ]
_PURE = {id(function): function for function in (*_FUNCTIONS, SimpleNamespace, Tensor, typing.Any)}
# Of the functions that NumPy dispatches, these depend on files, settings or addresses.
_IMPURE = ("save", "array2string", "array_repr", "array_str", "shares_memory", "may_share_memory")

_HINTS = (type(list[int]), type(int | None), type(typing.Literal[0]), type(typing.Literal))
_SPECIAL = {*dir(operator), "__class__", "__init__", "__post_init__", "__setattr__", "__delattr__"}
_SPECIAL.add("__len__")
_SPECIAL -= {"__builtins__", "__loader__", "__spec__", "__doc__"}
# What leads from the objects above to files, addresses, frames or an object's whole state.
_LEAKS = ("ctypes", "dump", "tofile", "setflags", "mro", "fget", "fset", "fdel", "pyfunc")
_FRAMES = ("gi_frame", "gi_code", "gi_yieldfrom", "format_map")


def is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind in (tuple, frozenset):
        return all(map(is_immutable, value))
    if kind is slice:
        return is_immutable((value.start, value.stop, value.step))
    return kind in _IMMUTABLE or issubclass(kind, np.number | np.bool_ | np.dtype)


def package_of(value: Any) -> str:
    """The module that defines a function or class, or the class of a method's or other object."""
    if type(value) in (BuiltinFunctionType, MethodType) and not isinstance(
        value.__self__, type(sys) | type | None
    ):
        value = value.__self__
    name = getattr(value, "__module__", None) if callable(value) else None
    return name if isinstance(name, str) else type(value).__module__


def is_op(value: Any) -> bool:
    """Whether it is one of our ops, which NumPy could not run."""
    if not callable(value):
        return False
    name, module = getattr(value, "__name__", ""), package_of(value)
    return module in ("mpsgraph.fft", "mpsgraph.linalg") or (
        module.startswith("mpsgraph") and vars(ops).get(name) is value
    )


def is_pure(value: Any) -> bool:
    """Whether it is a library's function or class whose results follow from its arguments."""
    kind = type(value)
    if id(value) in _PURE or kind in _HINTS or kind is QuantizedMatrix:
        return True
    if kind is BuiltinFunctionType and type(value.__self__) is np.ufunc:
        return is_pure(value.__self__)
    if kind.__name__ == "_HAS_DEFAULT_FACTORY_CLASS":  # a mark in a dataclass's __init__
        return kind.__module__ == "dataclasses"
    if kind is np.ufunc:
        return "(vectorized)" not in value.__name__
    if kind is type(np.sum):
        return not value.__name__.startswith(_IMPURE)
    if isinstance(value, type) and value is not np.datetime64:  # which can read the clock
        # Only a live run keeps the writes that come before the likes of SystemExit.
        is_error = issubclass(value, Exception) and value.__module__ != "__main__"
        return (is_error or issubclass(value, np.generic) or hasattr(value, "_abc_impl")) and (
            value.__module__.partition(".")[0]
            in ("builtins", "collections", "dataclasses", "ml_dtypes", "numbers", "numpy")
        )
    return package_of(value).startswith("scipy.") and _scipy.implementation(value) is not None


def is_safe_attribute(name: str) -> bool:
    """Whether, on the objects above, it leads only to more such objects."""
    if name.startswith("__"):
        return name in _SPECIAL
    return name not in _LEAKS and name not in _FRAMES
