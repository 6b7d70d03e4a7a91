"""Pickles jitted functions so that a process which receives one many times compiles it once."""

from __future__ import annotations

import importlib.util
import pickle
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .function import Jitted

_in_progress = threading.local()


def _is_importable(jitted: Jitted) -> bool:
    found: Any = sys.modules.get(jitted.__module__)
    for name in getattr(jitted, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is jitted


def reduce(jitted: Jitted, restore: Callable[[bytes], Jitted]) -> tuple[Any, ...] | str:
    """By name if another process can import it, else by value, through cloudpickle if present."""
    has_cloudpickle = importlib.util.find_spec("cloudpickle") is not None
    if _is_importable(jitted) and not (jitted.__module__ == "__main__" and has_cloudpickle):
        return jitted.__qualname__  # type: ignore[attr-defined, no-any-return]
    pending = vars(_in_progress)
    if str(id(jitted)) in pending:  # it calls itself, and such a call is traced through anyway
        return next, (iter([jitted.__wrapped__]),)
    pending[str(id(jitted))] = True
    try:
        pickler = importlib.import_module("cloudpickle") if has_cloudpickle else pickle
        return restore, (pickler.dumps((jitted.__wrapped__, *jitted._settings)),)
    finally:
        del pending[str(id(jitted))]


def token(jitted: Jitted, *more: Any) -> Any:
    """What Dask hashes to name the function's tasks."""
    from dask.base import tokenize

    return "mpsgraph.jit", tokenize(jitted.__reduce__(), jitted.__module__, jitted._settings, *more)
