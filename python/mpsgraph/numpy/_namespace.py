"""Makes the public functions of `mpsgraph.numpy` from the table of NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

from .._runtime.device import Device
from .._runtime.placement import has_float64
from ._array import leaves_of, map_leaves, ndarray
from ._dispatch import call
from ._functions import CREATORS, SPECIAL, asarray
from ._table import INHERITED, OPS, named
from ._views import VIEWS

ON_HOST = (np.nextafter,)  # the standard needs it
Result = TypeVar("Result")
_SINGLE: dict[Any, Any] = {np.float64: np.float32, np.complex128: np.complex64}


def covered(module: ModuleType) -> dict[str, Any]:
    """The functions of one of NumPy's modules that we have, by name."""
    table = {*OPS, *INHERITED, *VIEWS, *SPECIAL, *CREATORS, *ON_HOST}
    public = {name: value for name, value in vars(module).items() if name[0] != "_"}
    return {name: value for name, value in public.items() if callable(value) and value in table}


def _has_type(leaf: Any) -> bool:
    return not leaf._is_weak if type(leaf) is ndarray else hasattr(leaf, "dtype")


def call_published(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What is made of Python's numbers alone has the device's default float."""
    is_shaped = function in CREATORS  # its first argument is a shape, whose type says nothing
    if (args and not is_shaped and _has_type(args[0])) or has_float64(Device(kwargs.get("device"))):
        return call(function, args, kwargs)
    arguments = named(function, args, kwargs)
    dtype = args[3] if function is np.arange and len(args) == 4 else arguments.get("dtype")
    if dtype is not None or any(
        map(_has_type, leaves_of(arguments.get("fill_value") if is_shaped else arguments))
    ):
        return call(function, args, kwargs)
    if is_shaped:
        dtype = np.asarray(arguments.get("fill_value", 0.0)).dtype
        return call(function, (), arguments | {"dtype": _SINGLE.get(dtype.type, dtype)})

    def number(leaf: Any) -> Any:
        return leaf._value("an array made") if type(leaf) is ndarray else leaf

    def placed(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | np.generic):
            return leaf
        made = asarray(leaf, _SINGLE.get(leaf.dtype.type), device=kwargs.get("device"))
        return made[()] if isinstance(leaf, np.generic) else made

    options = {name: value for name, value in kwargs.items() if name != "device"}
    return map_leaves(placed, function(*map_leaves(number, args), **map_leaves(number, options)))


class Ufunc(Generic[Result]):
    """One of NumPy's ufuncs, whose methods give our arrays too."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__name__, self.__doc__ = ufunc, ufunc.__name__, ufunc.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Result:
        result: Result = call_published(self.__wrapped__, args, kwargs)
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.__wrapped__, name)
        is_method = name in ("accumulate", "at", "outer", "reduce", "reduceat")
        return publish(value) if is_method else value

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


Ufunc.__module__ = __package__  # where a pickle finds each by its name


def publish(function: Any) -> Callable[..., Any]:
    """NumPy's function, as one that takes any arrays and gives ours."""
    if isinstance(function, np.ufunc):
        return Ufunc(function)

    @functools.wraps(function, updated=())
    def published(*args: Any, **kwargs: Any) -> Any:
        return call_published(function, args, kwargs)

    published.__module__ = (published.__module__ or "numpy").replace("numpy", __package__, 1)
    return published


def fill(namespace: dict[str, Any], module: ModuleType) -> None:
    """Gives a module of ours the functions of NumPy's that it does not define, and `__all__`."""
    made: dict[Any, Any] = {}
    for name, function in covered(module).items():
        namespace.setdefault(
            name, made.get(function) or made.setdefault(function, publish(function))
        )
    namespace["__all__"] = sorted(name for name in namespace if name[0] != "_")

    def missing(name: str) -> Any:
        message = f"module {namespace['__name__']!r} has no attribute {name!r}"
        if name[0] != "_" and name in vars(module):
            message += f"; use {module.__name__}.{name}, which runs on the host"
        raise AttributeError(message)

    namespace["__getattr__"] = missing
