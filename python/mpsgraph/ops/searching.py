"""Finding elements. A result whose length depends on the data is cut or padded to `size`."""

from __future__ import annotations

import math
from typing import Any, Literal

from .._base.types import bool_
from .._graph.promotion import as_condition, as_tensor, promote
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import axis_index, checked, finished, is_known, of_rank, operand, size_for, widened
from .arrangement import flip
from .creation import full_like, zeros, zeros_like
from .elementwise import maximum, minimum
from .gather import take
from .logic import isnan, where
from .reduction import sum
from .scans import cumsum
from .shapes import concatenate, moveaxis, ravel, reshape
from .sorting import argsort, lexsort, sort

__all__ = [
    "argwhere",
    "compress",
    "count_nonzero",
    "digitize",
    "extract",
    "flatnonzero",
    "interp",
    "isin",
    "nonzero",
    "searchsorted",
    "unique",
]

# `isin` compares with each of up to this many elements, and searches among more.
_FEW_ELEMENTS = 8


def count_nonzero(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The number of true elements."""
    return sum(as_condition(a), axis, keepdims=keepdims, name=name)


def _true_places(op: str, mask: Tensor, size: int | None) -> Tensor:
    return record("nonzero", [mask], size=size_for(op, size, mask.sum()))


def argwhere(
    a: TensorLike, *, size: int | None = None, fill_value: int = 0, name: str | None = None
) -> Tensor:
    """The coordinates of the true elements, one row each."""
    mask = as_condition(a)
    rows = record("argwhere", [mask], size=size_for("argwhere", size, mask.sum()))
    return where(rows < 0, fill_value, rows, name=name)


def nonzero(
    a: TensorLike, *, size: int | None = None, fill_value: int = 0, name: str | None = None
) -> tuple[Tensor, ...]:
    """The coordinates of the true elements, one tensor per axis."""
    mask = as_condition(a)
    if mask.ndim == 0:
        raise ValueError("nonzero: needs at least one axis")
    rows = argwhere(mask, size=size_for("nonzero", size, mask.sum()), fill_value=fill_value)
    return tuple(finished(rows[:, axis], name) for axis in range(mask.ndim))


def flatnonzero(
    a: TensorLike, *, size: int | None = None, fill_value: int = 0, name: str | None = None
) -> Tensor:
    """The flat positions of the true elements."""
    return nonzero(ravel(a), size=size, fill_value=fill_value, name=name)[0]


def _taken_or_filled(x: Tensor, places: Tensor, axis: int, fill_value: Any) -> Tensor:
    """The slices at `places`, and the fill value where those are -1."""
    shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    padded = concatenate([full_like(x, fill_value, shape=shape), x], axis)
    return take(padded, places + 1, axis, mode="clip")


def compress(
    condition: TensorLike,
    a: TensorLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    name: str | None = None,
) -> Tensor:
    """The slices along an axis, or the flat elements, for which a vector is true."""
    x = ravel(a) if axis is None else as_tensor(a)
    axis = axis_index("compress", axis or 0, x.ndim)
    mask = of_rank("compress", as_condition(condition), 1)
    places = _true_places("compress", mask, size)[:, 0]
    if not is_known(mask.size, x.shape[axis]) or mask.size > x.shape[axis]:
        message = "compress: the condition is true past the end of the axis"
        places = checked(places, mask[x.shape[axis] :], IndexError, message)
    return finished(_taken_or_filled(x, places, axis, fill_value), name)


def extract(
    condition: TensorLike,
    arr: TensorLike,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    name: str | None = None,
) -> Tensor:
    """The elements for which the condition is true, in flat order."""
    return compress(ravel(condition), arr, size=size, fill_value=fill_value, name=name)


def _sorted_runs(x: Tensor, equal_nan: bool) -> tuple[Tensor, Tensor]:
    """The order that sorts the slices of axis 0, and which then differ from the one before."""
    if x.ndim == 1:
        order = argsort(x)
    else:
        width = math.prod(x.shape[1:])
        if not is_known(width):
            raise ValueError(f"unique: the other extents must be known; got shape {x.shape}")
        order = lexsort(list(reshape(x, [x.shape[0], width]).T)[::-1])
    ranked = take(x, order, 0, mode="clip")
    differs = ranked[1:] != ranked[:-1]
    if equal_nan and x.ndim == 1:
        differs = differs & ~(isnan(ranked[1:]) & isnan(ranked[:-1]))
    starts = concatenate([[True], differs.any(tuple(range(1, x.ndim)))])
    return order, starts[: x.shape[0]]


def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: Any = 0,
    name: str | None = None,
) -> Any:
    """The sorted distinct elements, or slices along an axis, and the extras that NumPy gives.

    Padding has `fill_value`, an index of 0 and a count of 0.
    """
    given = as_tensor(ar)
    x = ravel(given) if axis is None else moveaxis(given, axis, 0)
    order, starts = _sorted_runs(x, equal_nan)
    size = size_for("unique", size, starts.sum())
    bounds = _true_places("unique", starts, size + 1)[:, 0]
    firsts = _taken_or_filled(order, bounds[:-1], 0, -1)
    results = [moveaxis(_taken_or_filled(x, firsts, 0, fill_value), 0, axis or 0)]
    if return_index:
        results.append(maximum(firsts, 0))
    if return_inverse:
        groups = record(
            "scatter_along_axis",
            [zeros_like(order), order, cumsum(starts) - 1],
            axis=0,
            combine="set",
            mode="clip",
        )
        results.append(reshape(groups, given.shape) if axis is None else groups)
    if return_counts:
        bounds = where(bounds < 0, x.shape[0], bounds)
        results.append(bounds[1:] - bounds[:-1])
    named = tuple(finished(result, name) for result in results)
    return named if len(named) > 1 else named[0]


def searchsorted(
    a: TensorLike,
    v: TensorLike,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Where each of `v` would go in the sorted vector `a`: before its equals, or after them."""
    ordered = as_tensor(a) if sorter is None else take(a, sorter)
    return record("searchsorted", promote(ordered, as_tensor(v)), name, side=side)


def digitize(
    x: TensorLike, bins: TensorLike, right: bool = False, *, name: str | None = None
) -> Tensor:
    """The bin of each element, among edges that increase or decrease."""
    edges = of_rank("digitize", bins, 1)
    falls, rises = (edges[1:] < edges[:-1]).any(), (edges[1:] > edges[:-1]).any()
    edges = checked(edges, falls & rises, ValueError, "digitize: the bins must be monotonic")
    found = searchsorted(where(falls, flip(edges), edges), x, "left" if right else "right")
    return where(falls, edges.size - found, found, name=name)


def isin(
    element: TensorLike,
    test_elements: TensorLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """Whether each element is among `test_elements`."""
    x, tests = promote(as_tensor(element), ravel(test_elements))
    if is_known(tests.size) and tests.size <= _FEW_ELEMENTS:
        found = zeros_like(x, bool_)
        for test in tests:
            found = found | (x == test)
    else:
        ordered = sort(tests)
        at = searchsorted(ordered, x)
        padded = concatenate([ordered, zeros(1, x.dtype)])
        found = (take(padded, at, mode="clip") == x) & (at < tests.size)
    return finished(~found if invert else found, name)


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: float | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Linear interpolation between the points (`xp`, `fp`), where `xp` increases."""
    (x, xp), _ = widened(as_tensor(x), of_rank("interp", xp, 1))
    (fp,), _ = widened(of_rank("interp", fp, 1))
    message = f"interp: needs equally many xp and fp, at least one; got {xp.shape} and {fp.shape}"
    count = operand(xp.size)
    fp = checked(fp, (count != operand(fp.size)) | (count == 0), ValueError, message)
    if period is not None:
        if (period := abs(period)) == 0:
            raise ValueError("interp: the period cannot be zero")
        order = argsort(xp % period)
        x, xp, fp, left, right = x % period, (xp % period)[order], fp[order], None, None
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    upper = searchsorted(xp, x, "right")
    x0, x1, f0, f1 = (take(t, at, mode="clip") for t in (xp, fp) for at in (upper - 1, upper))
    slope = (f1 - f0) / where(x1 == x0, 1, x1 - x0)
    inside = f0 + slope * (minimum(maximum(x, xp[0]), xp[-1]) - x0)
    inside = where((x == x0) & isnan(inside), f0, inside)
    below = where(x < xp[0], fp[0] if left is None else left, inside)
    return where(x > xp[-1], fp[-1] if right is None else right, below, name=name)
