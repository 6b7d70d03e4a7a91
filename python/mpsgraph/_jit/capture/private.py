"""Private copies of a function and its helpers, which see their variables through us.

NumPy's dispatch misses such calls as `np.zeros(3)` and `np.sum([a, b])`. A copy gets a proxy for
what it is about to call, and the real object everywhere else. So no proxy escapes, and nothing
that other code can see is changed.
"""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from ...numpy._array import is_symbolic, leaves_of, map_leaves, ndarray
from ...numpy._dispatch import call
from ...numpy._memory import from_numpy, stamp_after, uploaded
from ...numpy._recording import current, is_library
from .builtins import BUILTINS, IndexTrick
from .bytecode import IS_KNOWN_PYTHON, Load, Scan, attributes_before_call, scan
from .known import is_op, is_pure, package_of
from .leftovers import swapped
from .reach import (
    MISSING,
    OUTSIDE,
    RAISING,
    Doubt,
    Reach,
    Wrapper,
    can_be_copied,
    cell_value,
    decorated,
    is_users,
)

# Code that mentions one of these may look at its own globals, so it must have the real ones.
_INTROSPECTION = {"globals", "eval", "exec", "query", "evaluate", "f_globals", "__globals__"}
_TAKE_ARRAYS = ("choose", "clip", "compress", "dot", "repeat", "searchsorted", "take")
_COLLECTIONS = (list, dict, set, deque, str)
_SORTERS = ("_bisect", "_heapq")  # compiled, but they only compare and move what they are given
_NEED_REAL_NUMBERS = ("datetime", "decimal", "fractions", "json", "statistics")


class Listener:
    """The call that the copies are made for."""

    def is_current(self) -> bool:
        """Whether this thread is recording it now."""
        return False

    def stop(self, doubt: Doubt) -> None:
        """The function is about to do something that a replay would not."""

    def uses_host(self, what: str, advice: str) -> None:
        """The function is about to compute something on the host."""

    def needs_numpy(self, what: str, advice: str) -> None:
        """Only NumPy itself can run the rest."""


class _Namespace(dict[str, Any]):
    """Looks each name up in the module when it is used."""

    def __init__(self, function: FunctionType, private: Private) -> None:
        self._module, self._private = function.__globals__, private
        self._builtins: dict[str, Any] = cast(Any, function).__builtins__
        names = ("__name__", "__package__", "__spec__", "__loader__", "__warningregistry__")
        super().__init__({name: self._module[name] for name in names if name in self._module})
        self["__builtins__"] = private.builtins(self._builtins)

    def __contains__(self, name: object) -> bool:
        return name in self._module

    def __missing__(self, name: str) -> Any:
        value = self._module.get(name, MISSING)
        return self._private.loaded(
            self._builtins[name] if value is MISSING else value, sys._getframe(1)
        )


class _Path:
    """An object on the way to a callee, such as `np.linalg` in `np.linalg.norm(x)`."""

    def __init__(self, step: Callable[[str], Any]) -> None:
        self.step = step

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "step")(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "step":
            raise AttributeError(f"mg.jit's view of a module cannot set {name}")
        object.__setattr__(self, name, value)


class _ClassAttribute:
    """One of the real class, as it is now."""

    def __init__(self, kind: type, name: str) -> None:
        self._kind, self._name = kind, name

    def __get__(self, *_: Any) -> Any:
        return getattr(self._kind, self._name)


class Private:
    """Makes the copies for one call. They share every variable and object with the originals."""

    def __init__(self, reach: Reach, listener: Listener) -> None:
        self._reach = reach
        self._namespaces: dict[int, tuple[dict[str, Any], _Namespace]] = {}
        self._listener: Listener = listener
        self.copies: dict[
            int, tuple[Any, Any]
        ] = {}  # each original and its copy, by the first's id

    def close(self) -> None:
        """A function that outlives the call then sees everything as it is."""
        self._listener = Listener()
        self.copies.clear()
        self._namespaces.clear()

    def originals(self) -> dict[int, Any]:
        """By the id of each copy."""
        return {id(copy): original for original, copy in self.copies.values()}

    def value(self, value: Any) -> Any:
        """What a copy gets for an object that it is not about to call."""
        return value

    def kind(self, kind: Any) -> Any:
        """The class for a copy of an object. It passes for the real one, with private methods."""
        members = {k: v for base in kind.__mro__[-2::-1] for k, v in vars(base).items()}
        named = self._reach.names.intersection(members)
        if not (
            can_be_copied(kind) and kind.__dictoffset__ and any(is_users(members[n]) for n in named)
        ):
            return kind
        for name in named:
            if is_users(member := members[name]):
                members[name] = self.function(member)
            elif not hasattr(type(member), "__get__") and not name.startswith("__"):
                members[name] = _ClassAttribute(kind, name)
        members = {
            k: v for k, v in members.items() if k not in ("__dict__", "__weakref__", "__slots__")
        }

        def reduce(copy: Any, protocol: int) -> Any:  # so that its own copies are of the real class
            object.__setattr__(real := object.__new__(kind), "__dict__", vars(copy))
            return real.__reduce_ex__(protocol)

        members |= {"__class__": property(lambda _: kind), "__reduce_ex__": reduce}
        return type(kind.__name__, (), members)

    def builtins(self, real: dict[str, Any]) -> dict[str, Any]:
        return real

    def loaded(self, value: Any, frame: FrameType) -> Any:
        """What the frame gets for the variable or the attribute that it is loading."""
        if not self._listener.is_current():
            return value
        steps = attributes_before_call(frame.f_code, frame.f_lasti)
        return self.value(value) if steps is None else self._toward_call(value, steps)

    def _toward_call(self, value: Any, steps: int) -> Any:
        if not steps:
            return self.callee(value)
        return _Path(lambda name: self._toward_call(getattr(value, name), steps - 1))

    def module(self, module: ModuleType) -> Any:
        """For one that a closure or a local variable holds."""
        return _Path(lambda name: self.loaded(getattr(module, name), sys._getframe(2)))

    def callee(self, value: Any) -> Any:
        """What to call in its place."""
        kind, owner = type(value), None
        if id(value) in BUILTINS:
            return BUILTINS[id(value)]
        if value is id:
            return lambda given: id(self.originals().get(id(given), given))
        if issubclass(kind, Wrapper):
            return self.callee(value.__wrapped__)
        if is_users(value):
            return self.function(value)
        if kind is MethodType and is_users(value.__func__):
            return MethodType(self.function(value.__func__), value.__self__)
        if decorated(value) is not None:
            return self._decorated(value)
        if kind is functools.partial:
            return functools.partial(self.callee(value.func), *value.args, **value.keywords)
        if any(value is trick for trick in (np.r_, np.c_, np.mgrid, np.ogrid)):
            return IndexTrick(value)
        if not callable(value):
            return value
        if kind is BuiltinFunctionType:
            owner = value.__self__
        if type(owner) is np.ndarray and value.__name__ in _TAKE_ARRAYS:
            return getattr(from_numpy(owner, [owner]), value.__name__)
        package = package_of(value)
        top = package.partition(".")[0]
        if top == "mpsgraph":
            return functools.partial(self._call_op, value) if is_op(value) else value
        if top == "numpy" and type(owner) is not np.ndarray:
            return functools.partial(self._call_numpy, value, package)
        is_compiled = kind is BuiltinFunctionType or hasattr(kind, "func_code")
        if isinstance(owner, _COLLECTIONS) or value is print or (top != "scipy" and is_pure(value)):
            return value
        if top in _SORTERS:
            return value
        is_python = all(
            name.partition(".")[0] in sys.stdlib_module_names or not is_library(name)
            for name in (package, kind.__module__)
        )
        if is_python and (top == "builtins" or not is_compiled) and top not in _NEED_REAL_NUMBERS:
            return value
        return functools.partial(self._call_library, value)

    def _decorated(self, wrapper: Any) -> Any:
        """The same decorator around a copy."""
        if hasattr(wrapper, "dispatch"):
            return lambda *args, **kwargs: self.callee(wrapper.dispatch(args[0].__class__))(
                *args, **kwargs
            )
        inner = wrapper.__wrapped__
        cells = tuple(
            CellType(self.function(inner)) if cell_value(cell) is inner else cell
            for cell in wrapper.__closure__ or ()
        )
        copy = FunctionType(
            wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells
        )
        copy.__kwdefaults__ = wrapper.__kwdefaults__
        return copy

    def _call_op(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        def convert(leaf: Any) -> Any:
            return self.function(leaf) if is_users(leaf) else leaf

        return op(*map(convert, args), **{name: convert(v) for name, v in kwargs.items()})

    def _call_numpy(self, function: Any, package: str, /, *args: Any, **kwargs: Any) -> Any:
        if function is np.errstate or function is np.seterr:
            if RAISING & {v for v in (*args, *kwargs.values()) if type(v) is str}:
                self._listener.needs_numpy(
                    "floating-point errors that raise", "test with np.isfinite instead"
                )
            return function(*args, **kwargs)
        if package.startswith("numpy.random"):
            self._listener.uses_host(f"np.random.{getattr(function, '__name__', '')}", OUTSIDE)
            return self._call_library(function, *args, **kwargs)
        if function is np.nditer or type(function).__hash__ is None:  # as a polynomial is
            return self._call_library(function, *args, **kwargs)
        return call(function, args, kwargs)

    def _call_library(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        arrays = [leaf for leaf in leaves_of((args, kwargs)) if type(leaf) is ndarray]
        if not arrays:
            return function(*args, **kwargs)
        if is_pure(function):
            return call(function, args, kwargs)
        if is_data := is_symbolic(arrays):
            package = [part for part in package_of(function).split(".") if part[0] != "_"]
            name = ".".join([*package, getattr(function, "__name__", "")])
            self._listener.uses_host(name, "make this call outside the jitted function")
        # It may write to them or keep them, so it gets their memory.
        lent = {id(a): a._value("an argument") if a._is_scalar else np.asarray(a) for a in arrays}
        theirs = set(map(id, (*leaves_of((args, kwargs)), *lent.values())))
        with swapped((args, kwargs), [(a, lent[id(a)]) for a in arrays]) as (given, options):
            result, stamp = function(*given, **options), stamp_after(arrays)

        def adopt(leaf: Any) -> Any:
            is_new = type(leaf) is np.ndarray and leaf.flags.owndata and id(leaf) not in theirs
            return uploaded(leaf.copy("K"), current().device, stamp) if is_new and is_data else leaf

        return map_leaves(adopt, result) if type(result) is tuple else adopt(result)

    def _can_copy(self, found: Scan) -> bool:
        """An assignment to a global and a class's body both go around a namespace of ours."""
        names = {load.name for load in found.loads}.union(found.attributes)
        bypasses = any(op.endswith(("_GLOBAL", "_NAME", "_GLOBALS")) for op in found.unknown)
        return IS_KNOWN_PYTHON and not bypasses and names.isdisjoint(_INTROSPECTION)

    def function(self, function: FunctionType) -> Any:
        """The copy, or the function itself if it can have none."""
        if id(function) in self.copies:
            return self.copies[id(function)][1]
        found = scan(code := function.__code__)
        if isinstance(function.__globals__, _Namespace) or not self._can_copy(found):
            return function
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        uses = {name: [use for use in found.loads if use.name == name] for name in cells}
        own = {name: CellType() for name in cells if self._replaces(cells[name], uses[name])}
        closure = tuple((cells | own).values())
        if (key := id(function.__globals__)) not in self._namespaces:
            self._namespaces[key] = function.__globals__, _Namespace(function, self)
        copy = FunctionType(code, self._namespaces[key][1], function.__name__, None, closure)
        self.copies[id(function)] = function, copy
        copy.__qualname__ = function.__qualname__
        copy.__defaults__ = self.value(function.__defaults__)
        copy.__kwdefaults__ = self.value(function.__kwdefaults__)
        for name, cell in own.items():
            value = cells[name].cell_contents
            if type(value) is ModuleType and is_library(value.__name__):
                cell.cell_contents = self.module(value)
            else:
                is_callee = all(use.is_called and not use.path for use in uses[name])
                cell.cell_contents = (self.callee if is_callee else self.value)(value)
        return copy

    def _replaces(self, cell: CellType, uses: list[Load]) -> bool:
        """Whether a copy gets a cell of its own: one that nothing assigns, and leads to calls."""
        value = cell_value(cell)
        if value is MISSING or self._reach.may_store(cell):
            return False
        if type(value) is ModuleType:
            return all(use.path for use in uses)
        return callable(value) and all(use.is_called and not use.path for use in uses)
