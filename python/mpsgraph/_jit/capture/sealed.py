"""A private copy of all that a function reaches, in which a run can have no side effect.

Such a run may be given up at any point. It stops by itself before it meets anything in doubt.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType, new_class
from typing import Any, Generic

import numpy as np

from ...numpy import _scipy
from ...numpy._array import map_leaves
from ...numpy._recording import is_library, user_line
from ..containers import Contents, contents, empty_like, has_changed, is_container, refill, slots_of
from .bytecode import IMPORT_NAME, Load, Scan
from .known import is_immutable, is_pure, is_safe_attribute, package_of
from .private import Listener, Private
from .reach import (
    CACHED,
    MISSING,
    OUTSIDE,
    Doubt,
    Reach,
    Wrapper,
    can_be_copied,
    cell_value,
    decorated,
    is_users,
)

# These and SciPy's functions get proxies wherever they are loaded, as in `make = np.zeros`.
_CREATORS = (np.arange, np.array, np.asarray, np.empty, np.eye, np.full, np.ones, np.zeros)


class Sealed(Private):
    """`convert` gives the function's array for an ndarray that is not an argument."""

    def __init__(self, reach: Reach, listener: Listener, convert: Callable[[Any], Any]) -> None:
        super().__init__(reach, listener)
        self._convert = convert
        self._filled: list[tuple[Any, Any, Contents]] = []  # an original, its copy, and as it was

    def close(self) -> None:
        super().close()
        self._filled.clear()
        self._convert = np.asarray

    def changed(self) -> list[tuple[Any, Any]]:
        """The originals and copies of the containers that the run has changed."""
        return [(old, new) for old, new, before in self._filled if has_changed(new, before)]

    def stored_globals(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Modules' variables, and what a run for `.compile()` has assigned in their place."""
        return [
            (module, {k: v for k, v in dict.items(view) if not k.startswith("__")})
            for module, view in self._namespaces.values()
        ]

    def _stop(self, what: str) -> None:
        self._listener.stop(Doubt(what, OUTSIDE, user_line()))

    def _check(self, value: Any) -> None:
        if (doubt := self._reach.doubts.get(id(value))) is not None:
            self._listener.stop(doubt)

    def _keep(self, original: Any, copy: Any) -> Any:
        return self.copies.setdefault(id(original), (original, copy))[1]

    def _attributes(self, mapping: Any) -> dict[str, Any]:
        """What the code does not name, it cannot reach."""
        names = self._reach.names
        return {k: self.value(v) if k in names else v for k, v in dict(mapping).items()}

    def _watch(self, original: Any, copy: Any) -> Any:
        self._filled.append((original, copy, contents(copy)))
        return copy

    def value(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self.copies:
            return self.copies[id(value)][1]
        if is_immutable(value):
            return value
        self._check(value)
        if id(value) not in self._reach.seen and id(value) not in self._reach.passed:
            if not is_pure(value):
                self._stop(f"an object of the class {kind.__name__}")
        elif issubclass(kind, Wrapper):
            inner = value.__wrapped__
            return self._bound(inner) if type(inner) is MethodType else self.value(inner)
        elif is_users(value):
            return self.function(value)
        elif kind is MethodType and is_users(value.__func__):
            return self._keep(value, self._bound(value))
        elif kind is functools.partial:
            parts = self.callee(value.func), *map(self.value, value.args)
            return self._keep(value, kind(*parts, **self.value(value.keywords)))
        elif kind in (staticmethod, classmethod):
            return kind(self.value(value.__func__))
        elif kind is property:
            return kind(*map(self.value, (value.fget, value.fset, value.fdel)))
        elif kind is ModuleType:
            return self.module(value)
        elif issubclass(kind, type):
            return self.kind(value)
        elif id(value) in self._reach.doubts:
            is_followed = package_of(value).startswith("numpy.random") or decorated(value)
            return super().callee(value) if is_followed else value
        elif kind is np.ndarray:
            return self._keep(value, self._convert(value))
        elif kind is set:
            return self._watch(value, self._keep(value, set(value)))
        elif is_container(kind):
            return self._container(value)
        elif any(value is creator for creator in _CREATORS) or _scipy.implementation(value):
            return self._keep(value, functools.update_wrapper(super().callee(value), value))
        else:
            self.kind(kind)
        return value

    def _bound(self, method: MethodType) -> Any:
        return MethodType(self.value(method.__func__), self.value(method.__self__))

    def _container(self, value: Any) -> Any:
        (keys, items), copy = contents(value), empty_like(value, self.kind(type(value)))
        if isinstance(value, tuple):
            return self._keep(value, refill(copy, None, list(map(self.value, items))))
        self._keep(value, copy)
        if keys is None or isinstance(value, dict):
            items = list(map(self.value, items))
        else:
            items = list(self._attributes(zip(keys, items, strict=True)).values())
        return self._watch(value, refill(copy, keys, items))

    def kind(self, kind: Any) -> Any:
        for base in kind.__mro__:
            self._check(base)
        if id(kind) in self.copies or not can_be_copied(kind):
            return self.copies.get(id(kind), (kind, kind))[1]
        members = dict(vars(kind))
        for name in (
            "__dict__",
            "__weakref__",
            "_abc_impl",
            "__abstractmethods__",
            *slots_of(kind),
        ):
            members.pop(name, None)
        bases = tuple(self.kind(base) for base in kind.__bases__ if base is not Generic)
        first: dict[str, Any] = {
            name: members.pop(name) for name in ("__module__", "__slots__") if name in members
        }
        copy = self._keep(
            kind, new_class(kind.__name__, bases, None, lambda body: body.update(first))
        )
        copy.__qualname__ = kind.__qualname__
        for name, member in members.items():
            if name in self._reach.names:
                member = self.value(member)
            elif type(member) is FunctionType:
                member = self._stopping(member)
            setattr(copy, name, member)
        if "__repr__" not in members and copy.__repr__ is object.__repr__:
            copy.__repr__ = self._stopping(object.__repr__)
        return self._watch(kind, copy)

    def _stopping(self, method: Any) -> Any:
        def stopping(*args: Any, **kwargs: Any) -> Any:
            self._stop(f"a call of {method.__qualname__}")
            return method(*args, **kwargs)

        return stopping

    def module(self, module: ModuleType) -> Any:
        if id(module) in self.copies:
            return self.copies[id(module)][1]
        if is_library(module.__name__):
            return self._keep(module, super().module(module))
        self._check(module)
        copy = self._keep(module, ModuleType(module.__name__))
        vars(copy).update(self._attributes(vars(module)))
        return self._watch(module, copy)

    def builtins(self, real: dict[str, Any]) -> dict[str, Any]:
        def imports(*args: Any, **kwargs: Any) -> Any:
            module = real["__import__"](*args, **kwargs)
            frame = sys._getframe(1)  # compiled code also imports through its caller's built-ins
            is_statement = frame.f_code.co_code[frame.f_lasti] == IMPORT_NAME
            return self.module(module) if is_statement else module

        return real | {"__import__": imports}

    def _toward_call(self, value: Any, steps: int) -> Any:
        is_module = type(value) is ModuleType and is_library(value.__name__)
        if not steps or is_module or (type(value) is np.ufunc and is_pure(value)):
            return super()._toward_call(value, steps)
        copy, kinds = self.value(value), (value, *type(value).__mro__)
        # Only `.compile()` gets past a class that has no copy. Its methods still need theirs.
        is_real = any(id(kind) in self._reach.doubts for kind in kinds if isinstance(kind, type))
        return super()._toward_call(copy, steps) if is_real else copy

    def callee(self, value: Any) -> Any:
        if value is getattr or value is hasattr:
            return functools.partial(self._by_name, super().callee(value))
        copy = self.value(value)
        if type(value) is CACHED:  # likewise; its arrays are constants, which data may index
            return lambda *args, **kwargs: map_leaves(self._constant, value(*args, **kwargs))
        return super().callee(value) if copy is value else copy

    def _constant(self, value: Any) -> Any:
        return self._convert(value) if type(value) is np.ndarray else value

    def _by_name(self, function: Any, value: Any, name: str, /, *default: Any) -> Any:
        if name not in self._reach.names or not is_safe_attribute(name):
            self._stop(f"the attribute {name}, whose name is computed")
        return function(value, name, *default)

    def function(self, function: FunctionType) -> Any:
        is_new = id(function) not in self.copies
        self._check(function)
        copy = super().function(function)
        if is_new and copy is not function:
            vars(copy).update(self._attributes(vars(function)))
            self._watch(function, copy)
        return copy

    def _can_copy(self, found: Scan) -> bool:
        """Code that could tell is in doubt. Only `.compile()` goes on with it."""
        return all(op.endswith("_GLOBAL") for op in found.unknown)

    def _replaces(self, cell: CellType, uses: list[Load]) -> bool:
        is_stored = any(cell is stored for stored in self._reach.variables)
        return cell_value(cell) is not MISSING and not is_stored
