"""Finding elements. A result whose length depends on the data is cut or padded to `size`."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from .._base.types import bool_, default_float, int64
from .._graph.promotion import _holds_tensors, as_condition, as_tensor, result_type
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._comparing import Side, aligned, exact_search
from ._compose import axis_index, checked, finished, is_known, of_rank, operand, size_for
from ._numerics import between, difference, in_64_bits, unrounded
from .creation import full_like, zeros_like
from .gather import take
from .logic import isnan, where
from .reduction import sum
from .scans import cumsum
from .shapes import concatenate, expand_dims, moveaxis, ravel, reshape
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
    fill = full_like(x, fill_value, shape=[*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    if is_known(x.shape[axis]) and x.shape[axis] > 0:
        is_missing = expand_dims(places < 0, list(range(1, x.ndim - axis)))
        return where(is_missing, fill, take(x, places, axis, mode="clip"))
    return take(concatenate([fill, x], axis), places + 1, axis, mode="clip")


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


def _sorted_runs(x: Tensor, equal_nan: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The slices of axis 0 sorted, their order, and which differ from the one before."""
    if x.ndim == 1:
        ranked, order = sort(x), argsort(x)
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
    return ranked, order, starts[: x.shape[0]]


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
    ranked, order, starts = _sorted_runs(x, equal_nan)
    size = size_for("unique", size, starts.sum())
    bounds = _true_places("unique", starts, size + 1)[:, 0]
    results = [moveaxis(_taken_or_filled(ranked, bounds[:-1], 0, fill_value), 0, axis or 0)]
    if return_index:
        results.append(_taken_or_filled(order, bounds[:-1], 0, 0))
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


def _search(ordered: Tensor, sought: Tensor, side: Side) -> Tensor:
    return record("searchsorted", [ordered, sought], side=side)


def searchsorted(
    a: TensorLike,
    v: TensorLike,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Where each of `v` would go in the sorted vector `a`: before its equals, or after them."""
    ordered = unrounded(a)
    if sorter is not None and isinstance(ordered, Tensor):
        ordered = take(ordered, sorter)
    elif sorter is not None:  # only NumPy can move a constant's elements without rounding them
        ordered = np.sort(ordered) if _holds_tensors(sorter) else ordered[np.asarray(sorter, int)]
    return finished(exact_search(_search, ordered, unrounded(v), side), name)


def digitize(
    x: TensorLike, bins: TensorLike, right: bool = False, *, name: str | None = None
) -> Tensor:
    """The bin of each element, among edges that increase or decrease."""
    edges, size = unrounded(bins), of_rank("digitize", bins, 1).size
    falls, rises = (edges[1:] < edges[:-1]).any(), (edges[1:] > edges[:-1]).any()
    rising = (where if isinstance(edges, Tensor) else np.where)(falls, edges[::-1], edges)
    found = searchsorted(rising, x, "left" if right else "right")
    found = checked(found, falls & rises, ValueError, "digitize: the bins must be monotonic")
    return where(falls, size - found, found, name=name)


def _is_among(x: Tensor, tests: Tensor) -> Tensor:
    if is_known(tests.size) and tests.size <= _FEW_ELEMENTS:
        found = zeros_like(x, bool_)
        for test in tests:
            found = found | (x == test)
        return found
    return record("isin", [x, tests])


def isin(
    element: TensorLike,
    test_elements: TensorLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """Whether each element is among `test_elements`."""
    x, tests = aligned(unrounded(element), unrounded(test_elements).ravel())
    if (is_exact := tests.is_exact) is None:
        found = _is_among(x.value, tests.value)
    else:
        # A test that the elements' type lacks gives way to one that it has, if there is any.
        spare = take(tests.value, argsort(~is_exact)[:1], mode="clip")
        found = _is_among(x.value, where(is_exact, tests.value, spare)) & is_exact.any()
    found = found if x.is_exact is None else found & x.is_exact
    found = found if x.is_nan is None else found & ~x.is_nan
    return finished(~found if invert else found, name)


def _periodic(x: Tensor, xp: Tensor, fp: Tensor, period: float) -> tuple[Tensor, Tensor, Tensor]:
    """Within one period, and with one more point on each side of it."""
    if (period := abs(period)) == 0:
        raise ValueError("interp: the period cannot be zero")

    def wrapped(t: Tensor) -> Tensor:
        if t.dtype.kind in "iu" and is_known(period) and period == int(period):
            return as_tensor(in_64_bits(t) % int(period), int64)
        return as_tensor(t, fp.dtype.real) % period

    x, xp = wrapped(x), wrapped(xp)
    order, turn = argsort(xp), as_tensor(period, xp.dtype)
    xp, fp = xp[order], fp[order]
    return x, concatenate([xp[-1:] - turn, xp, xp[:1] + turn]), concatenate([fp[-1:], fp, fp[:1]])


def _interpolated(x: Tensor, xp: Tensor, fp: Tensor) -> Tensor:
    if fp.dtype.kind == "c":
        return record("complex", [_interpolated(x, xp, part) for part in (fp.real, fp.imag)])
    if x.dtype.kind == "f":
        return record("interp", [x, xp, fp])
    # Integers are subtracted before they are rounded.
    upper = searchsorted(xp, x, "right")
    x0, x1, f0, f1 = (take(t, at, mode="clip") for t in (xp, fp) for at in (upper - 1, upper))
    width = where(x1 == x0, math.inf, difference(x1, x0, fp.dtype))
    return between(f0, f1, difference(x, x0, fp.dtype) / width, difference(x1, x, fp.dtype) / width)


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
    x, xp, fp = as_tensor(x), of_rank("interp", xp, 1), of_rank("interp", fp, 1)
    real = result_type(x, xp, fp, default_float()).real
    fp = as_tensor(fp, result_type(fp, real))
    message = f"interp: needs equally many xp and fp, at least one; got {xp.shape} and {fp.shape}"
    count = operand(xp.size)
    fp = checked(fp, (count != operand(fp.size)) | (count == 0), ValueError, message)
    if period is not None:
        (x, xp, fp), left, right = _periodic(x, xp, fp, period), None, None
    if x.dtype.kind not in "iu" or xp.dtype.kind not in "iu":
        x, xp = as_tensor(x, real), as_tensor(xp, real)
    result = _interpolated(x, xp, fp)
    if left is not None:
        result = where(x < xp[0], as_tensor(left, fp.dtype), result)
    if right is not None:
        result = where(x > xp[-1], as_tensor(right, fp.dtype), result)
    return finished(result, name)
