"""Puts the real thing in place of each array or copy of ours that a function has left somewhere."""

from __future__ import annotations

import contextlib
import gc
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType
from typing import Any

import numpy as np

from ..containers import contents, is_container, refill, slots_of
from .reach import NEWEST, cell_value

Substitute = Callable[[Any], Any]


def _replace_in(holder: Any, substitute: Substitute, newest: int = 0) -> Any:
    """The holder, changed in place, or a new tuple."""
    kind = type(holder)
    if issubclass(kind, (list, deque)):
        for at in range(len(holder))[-newest:]:
            if (new := substitute(item := holder[at])) is not item:
                holder[at] = new
    elif kind is CellType:
        if (new := substitute(item := cell_value(holder))) is not item:
            holder.cell_contents = new
    elif kind is dict:
        for key, item in list(holder.items())[-newest:]:
            if (new := substitute(item)) is not item:
                holder[key] = new
        if any(substitute(key) is not key for key in list(holder)[-newest:]):
            pairs = list(holder.items())
            holder.clear()
            holder.update((substitute(key), item) for key, item in pairs)
    elif issubclass(kind, BaseException):
        holder.args = substitute(holder.args)
    elif kind is set:
        for item in [item for item in holder if substitute(item) is not item]:
            holder.remove(item)
            holder.add(substitute(item))
    elif kind is np.ndarray:
        for index in np.ndindex(holder.shape) if holder.dtype == object else ():
            if (new := substitute(item := holder[index])) is not item:
                holder[index] = new
    elif is_container(kind):
        keys, items = contents(holder)
        news = list(map(substitute, items))
        if not all(map(operator.is_, news, items)):
            return refill(holder, keys, news)
    elif type(getattr(holder, "__dict__", None)) is dict:
        _replace_in(vars(holder), substitute)
        for name in slots_of(kind) if hasattr(kind, "__slots__") else ():
            if (new := substitute(item := getattr(holder, name, None))) is not item:
                object.__setattr__(holder, name, new)
    return holder


def replace_within(roots: Iterable[Any], substitute: Substitute, count: int) -> None:
    """Looks through containers, but at only the newest items of the long ones: `count` and more."""
    seen: dict[int, tuple[Any, Any]] = {}

    def walk(value: Any) -> Any:
        kind = type(value)
        if (new := substitute(value)) is not value:
            return new
        if id(value) not in seen and (
            kind in (deque, set, CellType, np.ndarray) or is_container(kind)
        ):
            seen[id(value)] = value, value
            seen[id(value)] = value, _replace_in(value, walk, NEWEST + count)
        return seen.get(id(value), (value, value))[1]

    for root in roots:
        _replace_in(root, walk)
    seen.clear()  # `walk` holds itself, and so all that it has seen
    substitute = id


@contextlib.contextmanager
def swapped(tree: Any, pairs: list[tuple[Any, Any]]) -> Iterator[Any]:
    """The nest with the second of each pair for the first. Its lists and dicts stay themselves."""

    def swap(value: Any, others: dict[int, Any]) -> Any:
        if type(value) in (list, dict) or (
            issubclass(type(value), tuple) and is_container(type(value))
        ):
            return _replace_in(value, lambda item: swap(item, others))
        return others.get(id(value), value)

    try:
        yield swap(tree, {id(old): new for old, new in pairs})
    finally:
        swap(tree, {id(new): old for old, new in pairs})


class _Outlived:
    """What an array of ours becomes where it cannot be replaced, as in a generator's frame."""

    real: Any

    def __getattribute__(self, name: str) -> Any:
        return getattr(_real(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_real(self), name, value)


def _real(value: Any) -> Any:
    return object.__getattribute__(value, "real") if type(value) is _Outlived else value


def _add_forwarding() -> None:
    def forward(name: str) -> Callable[..., Any]:
        """Python looks special methods up in the class. Its operators also try both operands."""
        if hasattr(operator, name):
            return lambda *args: getattr(operator, name)(*map(_real, args))
        if name[2] == "r" and hasattr(operator, reflected := f"__{name[3:]}"):
            return lambda *args: getattr(operator, reflected)(*map(_real, args[::-1]))
        return lambda self, *args, **kwargs: getattr(self, name)(*args, **kwargs)

    own = ("__class", "__array_", "__init", "__new", "__subclass", "__buffer", *vars(_Outlived))
    for kind in (np.float64, np.ndarray):
        for name in dir(kind):
            if name.startswith("__") and not name.startswith(own) and callable(getattr(kind, name)):
                setattr(_Outlived, name, forward(name))


_add_forwarding()


def stand_for(array: Any, real: Any) -> None:
    """Makes our array pass everything on to the real one."""
    vars(array).clear()
    vars(object)["__class__"].__set__(array, _Outlived)
    object.__setattr__(array, "real", real)


def replace_anywhere(left: list[Any], substitute: Substitute) -> None:
    """Searches the whole heap, which takes milliseconds."""
    tuples: dict[int, tuple[Any, Any]] = {}
    searched = [left]

    def either(value: Any) -> Any:
        return tuples[id(value)][1] if id(value) in tuples else substitute(value)

    while searched[-1]:
        wanted, found = tuple(searched[-1]), []
        for holder in gc.get_referrers(*wanted):
            is_mine = any(holder is mine for mine in (wanted, *searched, *tuples.values()))
            if not is_mine and (new := _replace_in(holder, either)) is not holder:
                tuples[id(holder)] = holder, new
                found.append(holder)
        searched.append(found)
