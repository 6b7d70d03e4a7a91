"""Sorting and searching, as calls on `xp`, a module like NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIZE = 1_000_000


@dataclass(frozen=True)
class Task:
    title: str
    function: Callable[..., Any]
    inputs: Callable[[], tuple[NDArray[Any], ...]]
    invariants: Callable[..., list[Any]] = lambda result: [result]


def _numbers(dtype: str, *shape: int, seed: int = 0) -> NDArray[Any]:
    return (np.random.default_rng(seed).standard_normal(shape or _SIZE) * 1e5).astype(dtype)


def _curve() -> tuple[NDArray[Any], ...]:
    points = np.sort(_numbers("float64", 1000, seed=1))
    return np.linspace(-4e5, 4e5, _SIZE), points, _numbers("float64", 1000, seed=2)


TASKS = {
    "sort": Task("`sort`, 1M float32", lambda xp, x: xp.sort(x), lambda: (_numbers("float32"),)),
    "sort-rows": Task(
        "`sort`, 10,000 rows of 100 float64",
        lambda xp, x: xp.sort(x),
        lambda: (_numbers("float64", 10_000, 100),),
    ),
    "partition": Task(
        "`partition`, 1M float64",
        lambda xp, x: xp.partition(x, _SIZE // 3),
        lambda: (_numbers("float64"),),
        lambda result: [np.sort(side) for side in np.split(result, [_SIZE // 3, _SIZE // 3 + 1])],
    ),
    "median": Task(
        "`median`, 1M float64", lambda xp, x: xp.median(x), lambda: (_numbers("float64"),)
    ),
    "interp": Task(
        "`interp`, 1M rising float64 among 1,000", lambda xp, *xs: xp.interp(*xs), _curve
    ),
    "isin": Task(
        "`isin`, 1M int64 among 10,000",
        lambda xp, x, tests: xp.isin(x, tests),
        lambda: (_numbers("int64"), _numbers("int64", 10_000, seed=1)),
    ),
}
