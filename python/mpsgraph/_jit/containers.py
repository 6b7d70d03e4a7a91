"""The tuples, lists, dicts and objects that jit takes apart, and makes copies of."""

from __future__ import annotations

import argparse
import enum
import operator
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from ..numpy._recording import is_library

Contents = tuple[tuple[Any, ...] | None, list[Any]]
_Answer = TypeVar("_Answer")


def _per_class(function: Callable[[Any], _Answer]) -> Callable[[Any], _Answer]:
    """Remembers the answers, but keeps no class alive, since one may hold a jitted method."""
    answers: dict[int, _Answer] = {}

    def remembered(kind: Any) -> _Answer:
        if (answer := answers.get(id(kind))) is None:
            weakref.finalize(kind, answers.pop, id(kind), None)
            answer = answers[id(kind)] = function(kind)
        return answer

    return remembered


@_per_class
def slots_of(kind: Any) -> tuple[str, ...]:
    members = [item for base in kind.__mro__ for item in vars(base).items()]
    return tuple(name for name, member in members if type(member) is type(slice.start))


@_per_class
def is_plain_class(kind: Any) -> bool:
    """Whether its instances are the user's, and hold nothing but their attributes."""
    return kind in (SimpleNamespace, argparse.Namespace) or (
        not is_library(kind.__module__)
        and kind.__new__ is object.__new__
        and not (hasattr(kind, "__del__") or issubclass(kind, enum.Enum))
        and bool(kind.__dictoffset__) != bool(slots_of(kind))
    )


def is_container(kind: Any) -> bool:
    if issubclass(kind, tuple):
        return kind is tuple or (hasattr(kind, "_fields") and not kind.__dictoffset__)
    return kind is list or issubclass(kind, dict) or is_plain_class(kind)


def _dict_type(mapping: Any) -> Any:
    """A subclass may give its methods other meanings."""
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


def contents(container: Any) -> Contents:
    """Its keys, if it has any, and its items."""
    kind: Any = type(container)
    if issubclass(kind, (list, tuple, set)):
        return None, list(container)
    if issubclass(kind, dict):
        base = _dict_type(container)
        return tuple(base.keys(container)), list(base.values(container))
    if kind.__dictoffset__:
        return tuple(mapping := vars(container)), list(mapping.values())
    keys = tuple(name for name in slots_of(kind) if hasattr(container, name))
    return keys, [getattr(container, name) for name in keys]


def has_changed(container: Any, before: Contents) -> bool:
    keys, items = contents(container)
    is_same = keys == before[0] and len(items) == len(before[1])
    return not (is_same and all(map(operator.is_, items, before[1])))


def empty_like(container: Any, kind: Any = None) -> Any:
    """One of the same class, or of `kind`, made without running any of the user's code."""
    kind = kind or type(container)
    if issubclass(kind, tuple):
        return tuple.__new__(kind)
    if not issubclass(kind, dict):
        return kind.__new__(kind)
    empty = _dict_type(container).__new__(kind)
    if isinstance(container, defaultdict):
        empty.default_factory = container.default_factory
    if kind.__dictoffset__:
        own = vars(container)
        object.__setattr__(empty, "__dict__", empty if own is container else own)
    return empty


def refill(container: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    """The container with these contents instead. A tuple is made anew."""
    kind = type(container)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    if keys is None:
        container[:] = items
    elif issubclass(kind, dict) or kind.__dictoffset__:
        mapping = container if issubclass(kind, dict) else vars(container)
        base = _dict_type(mapping)
        if tuple(base.keys(mapping)) != keys[: len(mapping)]:
            base.clear(mapping)
        for key, item in zip(keys, items, strict=True):
            base.__setitem__(mapping, key, item)
    else:
        for key in set(contents(container)[0] or ()).difference(keys):
            object.__delattr__(container, key)
        for key, item in zip(keys, items, strict=True):
            object.__setattr__(container, key, item)
    return container
