"""Catches the calls that bypass NumPy's dispatch, such as `np.zeros(3)` and `np.sum([a, b])`.

While any thread traces, `numpy` is an instance of a module subclass. It hands out proxies only to
the user's code on a tracing thread; everyone else gets NumPy's own objects.
"""

from __future__ import annotations

import builtins
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from ... import ops
from ..._base.types import GRAPH, NUMPY, precision
from ..._graph.tensor import Tensor
from ..array import TracedArray, is_symbolic, leaves_of, map_leaves
from ..dispatch import call
from ..errors import FloatsNeeded
from ..functions import through_op
from ..memory import from_tensor, read
from ..numpy_ops import named
from ..trace import THREAD, current, is_library, refusal
from ..values import array_of, for_op
from .builtins import BUILTINS
from .bytecode import attribute_loads
from .watch import (
    CREATORS,
    MISSING,
    NO_RANDOM,
    SCIPY_FUNCTIONS,
    SUBSCRIPTED,
    Variable,
    is_dispatched,
)

_CONTROL_FLOW = (ops.cond, ops.while_loop, ops.fori_loop, ops.scan)


class Proxy:
    """One of NumPy's, SciPy's or our own objects, for a traced function to call."""

    def __init__(self, original: Any, path: str) -> None:
        self.__wrapped__, self._path = original, path

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        is_api = isinstance(self.__wrapped__, ModuleType | np.ufunc) and name[0] != "_"
        is_part = callable(value) or isinstance(value, ModuleType)
        return Proxy(value, f"{self._path}.{name}") if is_api and is_part else value

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self.__wrapped__]),)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if THREAD.trace is None:
            return function(*args, **kwargs)
        if self._path.startswith("numpy.random."):
            raise refusal(self._path.replace("numpy", "np"), NO_RANDOM)
        if self._path.startswith("mpsgraph."):
            return _call_ours(function, args, kwargs)
        if self._path.startswith("scipy.") and is_symbolic((args, kwargs)):
            return _call_scipy(function, args, kwargs)
        return call(function, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        if not is_symbolic(key):
            return call(self.__wrapped__.__getitem__, (key,), {})
        items = key if isinstance(key, tuple) else (key,)
        if any(type(item) in (str, slice) for item in items):
            raise refusal(f"{self._path}[...] of data", "use np.concatenate or np.linspace")
        if self.__wrapped__ is np.c_:
            return call(np.column_stack, (items,), {})
        dtype = call(np.result_type, tuple(i if np.isscalar(i) else array_of(i) for i in items), {})
        parts = [call(np.array, (item, dtype), {"ndmin": 1}) for item in items]
        return call(np.concatenate, (parts,), {})


class _Builtin(Proxy):
    """One of Python's built-in functions."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__ if THREAD.trace is None else BUILTINS[self._path]
        return function(*args, **kwargs)

    # For `type`, which other code of the same module may use as a class.
    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self.__wrapped__)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self.__wrapped__)

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (self.__wrapped__,)

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]


def _call_scipy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    op, arguments = getattr(ops, function.__name__), named(function, args, kwargs)
    if op is ops.logsumexp:
        return through_op(function, op, arguments)
    x, axis = array_of(arguments["x"]), arguments.get("axis")
    if axis is None:
        return _call_scipy(function, (x.ravel(), 0), {}).reshape(x.shape)
    return through_op(function, op, {"x": x, "axis": axis})


def _call_ours(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls an mg op, which has the types that it has in a Graph.

    Its results, and what it passes to callbacks, are traced arrays.
    """
    trace = current()
    if function is ops.gradients:
        sources = leaves_of((args[1:], kwargs.get("tensors", ())))
        if not all(map(is_symbolic, sources)):
            raise refusal("mg.gradients by a constant", "pass that array as an argument")
        arrays = [source for source in sources if type(source) is TracedArray]
        if any(array._number or trace.graph.is_bypassed(read(array)) for array in arrays):
            raise refusal("mg.gradients by a float", "pass a NumPy scalar", kind=FloatsNeeded)

    def traced(callback: Callable[..., Any], *values: Any) -> Any:
        with precision(trace.precision):
            return map_leaves(inward, callback(*map_leaves(outward, values)))

    def inward(leaf: Any) -> Any:
        if function not in _CONTROL_FLOW:
            return for_op(leaf)
        if callable(leaf):
            return functools.partial(traced, leaf)
        is_array = (
            isinstance(leaf := for_op(leaf), np.ndarray | np.inexact) and leaf.dtype.kind in "fc"
        )
        return trace.constant(np.asarray(leaf)) if is_array else leaf  # it keeps its float64

    def outward(leaf: Any) -> Any:
        return from_tensor(leaf, is_scalar=True) if isinstance(leaf, Tensor) else leaf

    with precision(GRAPH if trace.precision is NUMPY else trace.precision):
        results = function(*map_leaves(inward, args), **map_leaves(inward, kwargs))
    return map_leaves(outward, results)


def _needs_proxy(module: str, name: str, value: Any, is_called: bool) -> bool:
    if module == "scipy.special":
        return name in SCIPY_FUNCTIONS
    if module == "numpy.random" and not isinstance(value, type):
        return callable(value)
    if module == "mpsgraph":
        return is_called and (name in ("fft", "linalg", "dropout") or hasattr(ops, name))
    is_part = callable(value) or isinstance(value, ModuleType)
    return name in SUBSCRIPTED or name in CREATORS or (is_called and is_part)


class _Hooked(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        value = ModuleType.__getattribute__(self, name)
        if THREAD.trace is None or name[0] == "_":
            return value
        frame = sys._getframe(1)
        caller = frame.f_globals.get("__name__")
        if str(caller).startswith("mpsgraph.") or is_library(caller):
            return value
        # Compiled code that looks the name up finds its Python caller at some other instruction.
        is_called = attribute_loads(frame.f_code).get(frame.f_lasti)
        if is_called is None or frame.f_code.co_name == "<module>":
            return value
        if _needs_proxy(self.__name__, name, value, is_called):
            return Proxy(value, f"{self.__name__}.{name}")
        return value


def _proxy_for(variable: str, value: Any, is_only_called: bool) -> Proxy | None:
    """For a built-in function, or one that was imported by name."""
    if value is MISSING:
        is_wanted = variable in BUILTINS and (is_only_called or variable == "type")
        return _Builtin(getattr(builtins, variable), variable) if is_wanted else None
    if variable in SUBSCRIPTED and value is getattr(np, variable):
        return Proxy(value, f"numpy.{variable}")
    if is_only_called and is_dispatched(value):
        return Proxy(value, f"{value.__module__}.{value.__name__}")
    if not callable(value) or not isinstance(name := getattr(value, "__name__", None), str):
        return None
    for module, names in (("numpy", CREATORS), ("scipy.special", SCIPY_FUNCTIONS)):
        if name in names and vars(sys.modules.get(module, ops)).get(name) is value:
            return Proxy(value, f"{module}.{name}")
    if value is ops.gradients or any(value is op for op in _CONTROL_FLOW):
        return Proxy(value, f"mpsgraph.{name}")
    return None


_lock = threading.RLock()
_tracing_threads: set[int] = set()
_undo: list[Callable[[], None]] = []


def _unhook() -> None:
    while _undo and not _tracing_threads:
        _undo.pop()()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _tracing_threads.intersection_update({threading.get_ident()})
    _unhook()


os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def hooked(variables: Iterable[Variable]) -> Iterator[None]:
    """Hooks the modules, and those of the function's names that were imported from them."""
    try:
        with _lock:
            _tracing_threads.add(threading.get_ident())
            for name in (
                "numpy",
                "numpy.fft",
                "numpy.linalg",
                "numpy.random",
                "scipy.special",
                "mpsgraph",
            ):
                if type(module := sys.modules.get(name)) is ModuleType:
                    _undo.append(functools.partial(setattr, module, "__class__", ModuleType))
                    module.__class__ = _Hooked
            for name, binding, is_only_called in variables:
                value = binding.get()
                if (proxy := _proxy_for(name, value, is_only_called)) is not None:
                    _undo.append(functools.partial(binding.set, value))
                    binding.set(proxy)
        yield
    finally:
        with _lock:
            _tracing_threads.discard(threading.get_ident())
            _unhook()
