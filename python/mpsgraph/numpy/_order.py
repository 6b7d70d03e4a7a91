"""The order in memory that NumPy gives a result, which decides whether reshaping it copies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._array import map_leaves, ndarray
from ._memory import is_in_c_order

# Their results are in C order, or their arguments are not safe to shrink.
ALWAYS_IN_C_ORDER = {np.dot, np.matmul, np.outer, np.repeat, np.take, np.tile, np.corrcoef, np.cov}
_MAX_RANK = 8


def _miniature(leaf: Any) -> Any:
    """With the same order of axes in memory, and no extent over 2."""
    if type(leaf) not in (ndarray, np.ndarray):
        return leaf
    shape, strides = leaf.shape, (leaf._place if type(leaf) is ndarray else leaf).strides
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    distinct = [min(shape[axis], 2 if strides[axis] else 1) for axis in order]
    small = np.full(distinct, leaf.dtype.kind not in "iu", leaf.dtype).transpose(np.argsort(order))
    return np.broadcast_to(small, [min(n, 2) for n in shape])


def layout_of(
    shape: tuple[int, ...],
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    keeps_c_order: bool,
) -> NDArray[Any] | None:
    """An ndarray laid out as the call's result, which NumPy shows in miniature. None is C order."""
    if not 2 <= sum(n > 1 for n in shape) <= _MAX_RANK or function in ALWAYS_IN_C_ORDER:
        return None
    if keeps_c_order and kwargs.get("order") != "F" and is_in_c_order((args, kwargs)):
        return None
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        small = function(*map_leaves(_miniature, args), **map_leaves(_miniature, kwargs))
        if small.ndim == len(shape) and not is_in_c_order(small):
            return np.empty_like(small, bool, shape=shape)
    return None
