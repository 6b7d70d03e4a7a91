"""Puts the real thing in place of each array or copy of ours that a function has left somewhere."""

from __future__ import annotations

import gc
import operator
from collections import deque
from collections.abc import Callable, Iterable
from types import CellType
from typing import Any

from ..containers import contents, is_container, refill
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
    elif is_container(kind):
        keys, items = contents(holder)
        news = list(map(substitute, items))
        if not all(map(operator.is_, news, items)):
            return refill(holder, keys, news)
    elif type(getattr(holder, "__dict__", None)) is dict:
        _replace_in(vars(holder), substitute)
    return holder


def replace_within(roots: Iterable[Any], substitute: Substitute, count: int) -> None:
    """Looks through containers, but at only the newest items of the long ones: `count` and more."""
    seen: dict[int, tuple[Any, Any]] = {}

    def walk(value: Any) -> Any:
        kind = type(value)
        if (new := substitute(value)) is not value:
            return new
        if id(value) not in seen and (kind in (deque, set, CellType) or is_container(kind)):
            seen[id(value)] = value, value
            seen[id(value)] = value, _replace_in(value, walk, NEWEST + count)
        return seen.get(id(value), (value, value))[1]

    for root in roots:
        _replace_in(root, walk)
    seen.clear()  # `walk` holds itself, and so all that it has seen
    substitute = id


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
