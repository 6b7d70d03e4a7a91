"""The globals and closure variables that a function reads, so that no call sees stale ones."""

from __future__ import annotations

import functools
import io
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..array import Traced, TracedArray, concrete, is_symbolic
from ..snapshots import (
    ATOMS,
    MAX_COMPARED_BYTES,
    in_place,
    is_plain_class,
    is_read_only,
    kept,
    random_state,
    shared_random_state,
    snapshot,
)
from ..trace import is_library, refusal
from .builtins import BUILTINS
from .bytecode import Item, Use, imports, uses

NO_RANDOM = (
    "every call would repeat the same numbers; draw them outside the function and pass them in"
)
# These have proxies even where they are not called at once, or were imported by name.
CREATORS = (
    *("arange", "array", "asanyarray", "asarray", "ascontiguousarray", "empty", "eye", "full"),
    *("identity", "indices", "linspace", "meshgrid", "ones", "take", "zeros"),
)
SCIPY_FUNCTIONS = ("log_softmax", "logsumexp", "softmax")
SUBSCRIPTED = ("mgrid", "ogrid", "r_", "c_")
REPLACEABLE = (*CREATORS, *SCIPY_FUNCTIONS, "cond", "fori_loop", "gradients", "scan", "while_loop")
MISSING = object()

_IMMUTABLE = (float, FunctionType, BuiltinFunctionType, type, type(np.sum), np.ufunc)
_ADDING_METHODS = ("add", "append", "appendleft", "extend", "update")
# These tell of an array's layout, and nothing of its elements.
_LAYOUT_ATTRIBUTES = ("dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides")
_LAYOUT_FUNCTIONS = ("empty_like", "len", "ones_like", "zeros_like")


def is_dispatched(value: Any) -> bool:
    """Whether it is a function of NumPy's that finds traced arrays, unless they are in a list."""
    return type(value) is type(np.sum)


def _original(value: Any) -> Any:
    """What a proxy stands for. Another thread's trace may have put one in any variable."""
    if type(value).__module__ != f"{__package__}.hooks":
        return value
    return MISSING if value._path in BUILTINS else value.__wrapped__


class Binding(NamedTuple):
    """A variable."""

    get: Callable[[], Any]
    set: Callable[[Any], None]


class Variable(NamedTuple):
    """A global or a closure variable that may need a proxy."""

    name: str
    binding: Binding
    is_only_called: bool


def _in_cell(cell: CellType) -> Binding:
    def get() -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return MISSING

    return Binding(get, functools.partial(setattr, cell, "cell_contents"))


def _in_dict(names: dict[str, Any], name: str) -> Binding:
    def put(value: Any) -> None:
        if value is MISSING:
            names.pop(name, None)
        else:
            names[name] = value

    return Binding(functools.partial(names.get, name, MISSING), put)


def _attribute(owner: Any, name: str) -> Binding:
    return Binding(
        functools.partial(getattr, owner, name, MISSING), functools.partial(setattr, owner, name)
    )


def _part(whole: Binding, step: str | Item) -> Binding | None:
    """An item of a dict or an attribute of an object, if taking it runs none of the user's code."""
    kind, key = type(whole.get()), step.key if isinstance(step, Item) else step
    is_attribute = (
        key is step
        and (is_plain_class(kind) or kind is FunctionType)
        and not isinstance(kind.__getattribute__, FunctionType)
        and not hasattr(getattr(kind, key, None), "__get__")
    )
    if not (is_attribute or (kind is dict and key is not step)):
        return None

    def names() -> dict[str, Any]:
        owner = whole.get()
        return {} if type(owner) is not kind else vars(owner) if is_attribute else owner

    if key not in names():
        return None
    return Binding(lambda: names().get(key, MISSING), lambda value: names().update({key: value}))


def _layout(whole: Binding) -> Binding:
    def get() -> Any:
        value = whole.get()
        if type(value) is np.ndarray:
            return value.shape, value.dtype, value.strides
        return len(value) if type(value) in (list, tuple, dict) else value

    return Binding(get, whole.set)


def _is_blind(use: Use, value: Any, path: list[str | Item]) -> bool:
    """Whether the use only adds to the value, as to a counter or a log."""
    if isinstance(value, list | dict | set | deque) and len(path) == 1 and not use.is_assigned:
        return path[0] in _ADDING_METHODS
    is_method = len(path) == 1 and is_plain_class(type(value))
    return use.is_store or use.is_assigned or (is_method and use.is_bare_call)


class Watched:
    """A variable, or a part of one, as it was before the trace."""

    def __init__(
        self, name: str, place: tuple[str, int], binding: Binding, visit: Callable[[Any], None]
    ) -> None:
        self.name, self.place, self.binding = name, place, binding
        self.value = _original(binding.get())
        self.is_read = False  # other than blindly
        self._before = snapshot(self.value, kept, visit)
        kind = type(self.value)
        self._is_immutable = kind in ATOMS or kind in _IMMUTABLE

    def holds(self) -> bool:
        value = self.binding.get()
        if value is self.value and self._is_immutable:
            return True
        value = _original(value)
        return bool(self._before == snapshot(value, in_place))

    def arrays(self) -> list[Any]:
        """Those that are in it now."""
        found: list[Any] = []
        snapshot(self.binding.get(), found.append)
        return [array for array in found if array.ndim]


def _is_consumed(watched: Watched) -> bool:
    """An iterator does not show whether it has moved on."""
    return isinstance(watched.value, Iterator) and not isinstance(watched.value, io.IOBase)


def _unwrap(binding: Binding, inside: list[Any]) -> None:
    """Puts ndarrays in place of the constants that a trace has left in a variable."""
    if type(binding.get()) is TracedArray:
        binding.set(concrete(binding.get()))
    for container in inside:
        items = vars(container) if is_plain_class(type(container)) else container
        if issubclass(type(items), list | dict):
            for key, item in list(items.items() if isinstance(items, dict) else enumerate(items)):
                if type(item) is TracedArray:
                    items[key] = concrete(item)


class Watch:
    """Follows a function into the user's helpers and classes, as far as their code names them."""

    def __init__(self, function: Any, arguments: Any) -> None:
        self.variables: dict[Any, Variable] = {}
        # What must stay as it is. None if the trace changed what it reads.
        self.lasting: list[Watched] | None = None
        self._watched: dict[Any, Watched] = {}
        self._generators: list[tuple[Any, bytes, tuple[str, int]]] = []
        self._shared_state = shared_random_state()
        # The items and attributes that it reads by name, as (id of the owner, key).
        self._parts: dict[tuple[int, str], tuple[str, tuple[str, int]]] = {}
        self._followed: dict[int, Any] = {}
        self._pending: list[Any] = []
        code = getattr(function, "__code__", None)
        self._place = (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)
        self._add(
            "the function or a static argument", _in_dict({"": (function, arguments)}, ""), None
        )
        while self._pending:
            self._follow(self._pending.pop())
        held = [(w, arrays) for key, w in self._watched.items() if key and (arrays := w.arrays())]
        self.with_arrays = [watched for watched, _ in held if watched.is_read]
        self.sampled = [
            watched
            for watched, arrays in held
            if any(a.nbytes > MAX_COMPARED_BYTES and not is_read_only(a) for a in arrays)
        ]
        # A change to an array is never a mere tally.
        if blind := [arrays for watched, arrays in held if not watched.is_read]:
            self._add("an array", _in_dict({"": blind}, ""), "arrays")

    def _visit(self, value: Any) -> None:
        if isinstance(value, Traced):
            return
        if (state := random_state(value)) is not None:
            self._generators.append((value, state, self._place))
        wrapped = getattr(value, "__dict__", {}).get("__wrapped__") if callable(value) else None
        for item in (value, wrapped, None if is_library(type(value).__module__) else type(value)):
            if isinstance(item, FunctionType | type) and id(item) not in self._followed:
                self._followed[id(item)] = item
                self._pending.append(item)

    def _add(self, name: str, binding: Binding, key: Any, is_read: bool = True) -> None:
        if key not in self._watched:
            self._watched[key] = Watched(name, self._place, binding, self._visit)
        self._watched[key].is_read |= is_read

    def _follow(self, item: Any) -> None:
        if isinstance(item, FunctionType):
            if not is_library(item.__globals__.get("__name__")):
                self._follow_function(item)
            return
        for base in item.__mro__:
            for name, member in {}.items() if is_library(base.__module__) else vars(base).items():
                member = getattr(member, "fget", None) or getattr(member, "__func__", member)
                if callable(member):
                    self._visit(member)
                elif not name.startswith(("__", "_abc")) and not hasattr(member, "__get__"):
                    self._add(name, _attribute(base, name), (id(base), name))

    def _follow_function(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._place = code.co_filename, code.co_firstlineno
        for name in ("__defaults__", "__kwdefaults__"):
            values = getattr(function, name) or ()
            if any(
                type(v) not in ATOMS | {float}
                for v in (values.values() if isinstance(values, dict) else values)
            ):
                self._add("a default argument", _attribute(function, name), (id(function), name))
        for module in imports(code):
            if not is_library(module):
                self._add(module, _in_dict(sys.modules, module), module)
        for use in uses(code):
            self._place = code.co_filename, use.line
            if use.is_global:
                self._follow_use(
                    use, _in_dict(function.__globals__, use.name), function.__globals__
                )
            elif use.name in cells:
                self._follow_use(use, _in_cell(cells[use.name]), cells[use.name])

    def _follow_use(self, use: Use, binding: Binding, home: Any) -> None:
        """Watches no more than the code names, so that a change to the rest costs no trace."""
        name, path = use.name, list(use.path)
        key: tuple[Any, ...] = (id(home), name)
        if name in (*REPLACEABLE, *SUBSCRIPTED, *BUILTINS) or is_dispatched(
            _original(binding.get())
        ):
            earlier = self.variables.get(key)
            is_only_called = use.is_called and (earlier is None or earlier.is_only_called)
            self.variables[key] = Variable(name, binding, is_only_called)
        while path and isinstance(owner := binding.get(), ModuleType):
            name = str(path.pop(0))
            binding, key = _in_dict(vars(owner), name), (id(vars(owner)), name)
            if is_library(owner.__name__):
                if owner.__name__ == "random":
                    self._visit(binding.get())
                return
        while path and (part := _part(binding, path[0])):
            step = path.pop(0)
            name += f"[{step.key!r}]" if isinstance(step, Item) else f".{step}"
            owner_and_key = id(binding.get()), step.key if isinstance(step, Item) else step
            self._parts[owner_and_key] = name, self._place
            binding, key = part, (*key, step)
        value = _original(binding.get())
        if (
            type(value) is np.ndarray
            and (
                path[0] in _LAYOUT_ATTRIBUTES if path else use.sole_argument_of in _LAYOUT_FUNCTIONS
            )
        ) or (type(value) in (list, tuple, dict) and not path and use.sole_argument_of == "len"):
            self._add(name, _layout(binding), (*key, None))
        elif use.is_store or value is not MISSING:
            self._add(name, binding, key, not _is_blind(use, value, path))

    def check_not_read(self, container: Any, key: Any) -> None:
        """The function changed this part in its copy of an argument, which no global leads to."""
        if found := self._parts.get((id(container), key)):
            what = f"a read of {found[0]}, which the function changes through an argument"
            raise refusal(what, "use the argument instead", found[1])

    def is_unchanged(self) -> bool:
        """Whether the function could run again as if for the first time, tallies aside."""
        is_still = all(random_state(generator) == state for generator, state, _ in self._generators)
        read = [watched for watched in self._watched.values() if watched.is_read]
        return is_still and all(w.holds() and not _is_consumed(w) for w in read)

    def finish(self) -> None:
        """After the trace: refuses what it must not have done, and sets `lasting`."""
        for generator, state, place in self._generators:
            if random_state(generator) != state:
                raise refusal("random numbers from np.random or random", NO_RANDOM, place)
        # A library may have drawn, or only another thread. Tracing again is right either way.
        drawn = self._shared_state != shared_random_state()
        changed = [watched for watched in self._watched.values() if not watched.holds()]
        for watched in changed:
            inside: list[Any] = []
            snapshot(watched.binding.get(), id, inside.append)
            if is_symbolic([item for item in inside if isinstance(item, Traced)]):
                if watched.binding.get() is not watched.value and watched.value is not MISSING:
                    watched.binding.set(watched.value)
                advice = "return the value, or store it in an argument that is not static"
                raise refusal(f"storing data in {watched.name}", advice, watched.place)
            _unwrap(watched.binding, inside)
        if (
            drawn
            or any(w.is_read for w in changed)
            or any(map(_is_consumed, self._watched.values()))
        ):
            return
        self._watched.pop("arrays", None)
        if type(self._watched[None].value[0]) is FunctionType:
            del self._watched[None]  # the signature has the static arguments
        self.lasting = [watched for watched in self._watched.values() if watched not in changed]
