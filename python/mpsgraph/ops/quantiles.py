"""Medians and quantiles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.shapes import described
from .._base.types import float32, int64
from .._graph.promotion import _holds_tensors, as_tensor
from .._graph.tensor import Axes, Tensor, TensorLike
from . import elementwise
from ._compose import axis_indices, checked, finished, is_known, widened
from .creation import full_like
from .gather import take_along_axis
from .logic import isnan, where
from .shapes import concatenate, expand_dims, moveaxis, reshape
from .sorting import sort

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# Hyndman and Fan's alpha and beta, for the methods that interpolate.
_PLOTTING_POSITIONS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf")


def _place(xp: Any, q: Any, count: Any, method: str) -> Any:
    """The quantiles' positions among the sorted elements, computed with NumPy or with tensors."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return q * (count + (1 - alpha - beta)) + (alpha - 1)
    if method == "inverted_cdf":
        return xp.ceil(q * count - 1)
    if method == "averaged_inverted_cdf":
        return (xp.ceil(q * count - 1) + xp.floor(q * count)) / 2
    place = q * (count - 1)
    if method == "midpoint":
        return (xp.floor(place) + xp.ceil(place)) / 2
    if method not in _PICKING:
        raise ValueError(f"quantile: there is no method {method!r}")
    return {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}[method](place)


def _neighbours(q: Any, count: Any, method: str) -> tuple[Tensor, Tensor, Tensor]:
    """The positions below and above each quantile, and how far it is from the one below."""
    # Constants are placed in float64, which stays exact for any count.
    xp: Any = np if is_known(q, count) else elementwise
    if xp is not np:
        q, count = as_tensor(q, float32), as_tensor(count, float32)
    place = xp.clip(_place(xp, q, count, method), 0, xp.clip(count - 1, 0, None))
    below = xp.floor(place)
    return as_tensor(below, int64), as_tensor(xp.ceil(place), int64), as_tensor(place - below)


def _fractions(q: Any, scale: int) -> Any:
    message = f"quantiles must be between 0 and {scale}"
    if _holds_tensors(q):
        q = as_tensor(q, float32)
        return checked(q, ~((q >= 0) & (q <= scale)), ValueError, message) / scale
    q = np.asarray(q, np.float64)
    if not np.all((q >= 0) & (q <= scale)):
        raise ValueError(f"{message}, not {q}")
    return q / scale


def _quantile(
    a: TensorLike, q: Any, axis: Axes, method: str, keepdims: bool, skips_nan: bool
) -> Tensor:
    given = as_tensor(a)
    (x,), dtype = ([given], given.dtype) if method in _PICKING else widened(given)
    axes = axis_indices("quantile", axis, x.ndim)
    kept = [n for i, n in enumerate(x.shape) if i not in axes]
    length = math.prod(x.shape[i] for i in axes)
    rows = sort(reshape(moveaxis(x, axes, range(-len(axes), 0)), [*kept, length]))
    if x.dtype.kind == "f" and described(length) <= 0:
        # What an empty row gives.
        rows = concatenate([rows, full_like(rows, math.nan, shape=[*kept, 1])], -1)
    count = (~isnan(rows)).sum(-1, keepdims=True) if skips_nan else length
    below, above, part = _neighbours(q.reshape([1] * len(kept) + [q.size]), count, method)
    low, high = (take_along_axis(rows, at, mode="clip") for at in (below, above))
    if method not in _PICKING:
        between = where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
        low = where(below == above, low, where(isnan(between), low + high, between))
    if not skips_nan and x.dtype.kind == "f":
        last = take_along_axis(rows, reshape(length - 1, [1] * rows.ndim), mode="clip")
        low = where(isnan(last), last, low)
    result = reshape(moveaxis(low, -1, 0), [*q.shape, *kept])
    return as_tensor(expand_dims(result, [q.ndim + i for i in axes]) if keepdims else result, dtype)


def quantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """The values below which fractions `q` lie; NaN if any element is. The axes of `q` lead."""
    return finished(_quantile(a, _fractions(q, 1), axis, method, keepdims, False), name)


def percentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`quantile` of `q / 100`."""
    return finished(_quantile(a, _fractions(q, 100), axis, method, keepdims, False), name)


def median(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The middle element, or the mean of the middle two; NaN if any element is."""
    return quantile(a, 0.5, axis, keepdims=keepdims, name=name)


def nanquantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return finished(_quantile(a, _fractions(q, 1), axis, method, keepdims, True), name)


def nanpercentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`percentile` of the elements that are not NaN."""
    return finished(_quantile(a, _fractions(q, 100), axis, method, keepdims, True), name)


def nanmedian(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """`median` of the elements that are not NaN."""
    return nanquantile(a, 0.5, axis, keepdims=keepdims, name=name)
