"""Looks inside the objects of libraries, which may lead back to a call's arguments."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...numpy._recording import is_library
from .known import ATOMS

_CLOSED = ATOMS | {float, CodeType, FrameType, ModuleType, np.ndarray}


def glance(items: list[Any], values: list[Any]) -> set[int]:
    """The ids of the values that the items are, hold within two steps, or have views of."""
    near = gc.get_referents(*items)
    found = items + near + gc.get_referents(*near)
    ids = set(map(id, found))
    ids.update(id(a.base) for a in found if type(a) is np.ndarray and a.base is not None)
    return {
        id(value)
        for value in values
        if id(value) in ids or (type(value) is np.ndarray and id(_owner(value)) in ids)
    }


def _owner(array: Any) -> Any:
    return array if array.base is None else array.base


def held_by(value: Any) -> Iterable[Any]:
    """The objects that it can use, but for the variables of modules."""
    kind = type(value)
    if kind in _CLOSED or (kind is dict and "__spec__" in value):
        return ()
    if kind is FunctionType:
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
    if issubclass(kind, type):
        return () if is_library(value.__module__) else (*vars(value).values(), *value.__bases__)
    if issubclass(kind, weakref.ref):
        return (value(),)
    if kind in weakref.ProxyTypes:
        try:
            return (value.__reduce_ex__.__self__,)  # a method of what it stands for
        except (AttributeError, ReferenceError):
            return ()
    return gc.get_referents(value)
