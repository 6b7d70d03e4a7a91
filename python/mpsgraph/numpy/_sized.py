"""Functions whose result's size depends on data. Each reads that size, and then uses our op."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.scope import OPEN_SCOPES
from ._array import is_symbolic
from ._functions import generic, through_op
from ._memory import values
from ._recording import current
from ._table import name_of, named, op_for
from ._values import array_of


def _size(function: Any, count: Any) -> int:
    if not is_symbolic(count):
        return int(count)
    advice = f"the size of its result depends on data; use mg.{function.__name__} with size="
    return int(values(count, name_of(function), advice, "size"))


def _with_size(function: Any, size: int, arguments: dict[str, Any]) -> Any:
    return through_op(function, functools.partial(op_for(function), size=size), arguments)


def _counted(function: Any, count: Callable[..., Any]) -> Callable[..., Any]:
    """`count` takes the arguments by name, and gives None if the op can do without a size."""

    def sized(*args: Any, **kwargs: Any) -> Any:
        arguments = named(function, args, kwargs)
        if (found := count(**arguments)) is None:
            return generic(function, *args, **kwargs)
        return _with_size(function, _size(function, found), arguments)

    return sized


def _bins(x: Any, minlength: Any = 0, **_: Any) -> Any:
    # Where nothing can be read, `minlength` is the size, and a larger value is an error.
    if not is_symbolic(x) or (minlength and (current().is_whole or OPEN_SCOPES.get())):
        return None
    dtype = array_of(x).dtype
    if dtype.kind in "iu" and np.iinfo(dtype).max < minlength:
        return None
    if minlength and (recording := current()).may_guess:
        recording.has_guessed = True
        return None
    return np.maximum(np.max(array_of(x).astype(np.int64), initial=-1) + 1, minlength)


def _repeats(a: Any, repeats: Any, axis: Any = None) -> Any:
    if not is_symbolic(repeats):
        return None
    length = np.size(array_of(a), axis)
    return np.maximum(np.broadcast_to(array_of(repeats), (length,)).sum(), 0)


def _true(condition: Any, **_: Any) -> Any:
    return np.count_nonzero(array_of(condition) if is_symbolic(condition) else condition)


def _unique(*args: Any, **kwargs: Any) -> Any:
    arguments = named(np.unique, args, kwargs)
    arguments.pop("sorted", None)
    ar, axis = array_of(arguments["ar"]), arguments.get("axis")
    if arguments.keys() == {"ar"} and ar.dtype.kind != "c" and ar.size > 1:
        ranked = np.sort(ar, None)
        before = ranked[:-1]
        is_new = (ranked[1:] != before) & (before == before)  # the NaNs count as one
        return np.compress(np.concatenate([[True], is_new]), ranked)
    found = _with_size(np.unique, np.size(ar, axis), arguments | {"ar": ar, "return_counts": True})
    count = _size(np.unique, np.count_nonzero(found[-1]))
    first = (*[slice(None)] * (0 if axis is None else axis % ar.ndim), slice(count))
    results = [found[0][first].copy()]
    results += [found[1][:count].copy()] if arguments.get("return_index") else []
    results += [found[-2]] if arguments.get("return_inverse") else []
    results += [found[-1][:count].copy()] if arguments.get("return_counts") else []
    return tuple(results) if len(results) > 1 else results[0]


SIZED: dict[Any, Callable[..., Any]] = {
    np.argwhere: _counted(np.argwhere, lambda a: _true(a)),
    np.bincount: _counted(np.bincount, _bins),
    np.compress: _counted(np.compress, _true),
    np.extract: _counted(np.extract, _true),
    np.repeat: _counted(np.repeat, _repeats),
    np.unique: _unique,
}
