"""Averages, covariances, and the reductions that skip NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base.types import DTypeLike, default_float, int32
from .._graph.promotion import as_tensor, result_type
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import axis_indices, checked, finished, of_rank, operand, widened
from ._numerics import root, scaled, shifted_floats
from .creation import full_like, ones_like
from .diagonals import diagonal
from .elementwise import clip, complex, maximum, sqrt
from .joining import atleast_2d
from .logic import isnan, where
from .reduction import argmax, argmin, max, mean, min, prod, sum
from .scans import cumprod, cumsum
from .shapes import broadcast_to, concatenate, expand_dims, moveaxis

__all__ = [
    "average",
    "corrcoef",
    "cov",
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "ptp",
]


def ptp(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The maximum less the minimum."""
    return finished(max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims), name)


def _weights_like(weights: Tensor, x: Tensor, axis: Axes) -> Tensor:
    axes = axis_indices("average", axis, x.ndim)
    if weights.ndim == x.ndim:
        axes = list(range(x.ndim))
    message = f"average: weights of shape {weights.shape} do not suit shape {x.shape}"
    checked(weights, weights.ndim != len(axes), ValueError, message)
    for extent, along in zip(weights.shape, axes, strict=True):
        weights = checked(weights, operand(extent) != operand(x.shape[along]), ValueError, message)
    lined_up = expand_dims(weights, range(len(axes), x.ndim))
    return broadcast_to(moveaxis(lined_up, range(len(axes)), axes), x.shape)


def average(
    a: TensorLike,
    axis: Axes = None,
    weights: TensorLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
    name: str | None = None,
) -> Any:
    """The weighted mean, and the sum of the weights too if `returned`."""
    if weights is None:
        result = mean(a, axis, keepdims=keepdims, name=name)
        total = sum(ones_like(a, int32), axis, keepdims=keepdims).astype(result.dtype)
    else:
        x = as_tensor(
            a, result_type(a, weights, default_float()) if result_type(a).kind in "biu" else None
        )
        (x, w), dtype = widened(x, _weights_like(as_tensor(weights), x, axis))
        w, unit = scaled(w, axis, bound=4)
        total = sum(w, axis, keepdims=keepdims)
        total = checked(total, total == 0, ValueError, "average: the weights sum to zero")
        result = finished(sum(x * w, axis, keepdims=keepdims) / total, name, dtype)
        total = as_tensor(total * max(unit, axis, keepdims=keepdims), dtype)
    return (result, total) if returned else result


def _variables(m: TensorLike, y: TensorLike | None, rowvar: bool) -> Tensor:
    """One in each row, in a type as wide as NumPy's, and perhaps each moved by a constant."""
    given = [of_rank("cov", x, 1, 2) for x in (m, y) if x is not None]
    dtype = result_type(*given, default_float())
    return concatenate([shifted_floats(atleast_2d(x if rowvar else x.T), 1, dtype) for x in given])


def _centred(x: Tensor, find_mean: Callable[[Tensor], Tensor]) -> Tensor:
    """The second step takes off what the first mean's rounding left."""
    x = x - find_mean(x)
    return x - find_mean(x)


def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The covariance matrix of variables in rows, or in columns unless `rowvar`."""
    x = _variables(m, y, rowvar)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = _centred(x, lambda x: mean(x, 1, keepdims=True))
        count = as_tensor(x.shape[1] - ddof, x.dtype.real)
    else:
        f, a = (as_tensor(1 if w is None else w, x.dtype.real) for w in (fweights, aweights))
        a = scaled(a, None, bound=4)[0]  # only their ratios count
        w = checked(f * a, (f < 0) | (a < 0), ValueError, "cov: a weight is negative")
        centred = _centred(x, lambda x: average(x, 1, w, keepdims=True))
        weighted, count = centred * w, w.sum() - ddof * (w * a).sum() / w.sum()
    return finished((centred @ weighted.T.conj() / maximum(count, 0)).squeeze(), name)


def corrcoef(
    x: TensorLike, y: TensorLike | None = None, rowvar: bool = True, *, name: str | None = None
) -> Tensor:
    """Pearson's correlation coefficients of the variables, which are as in `cov`."""
    rows = scaled(_variables(x, y, rowvar), 1)[0]
    covariance = cov(rows).reshape(rows.shape[0], rows.shape[0])
    spread = sqrt(diagonal(covariance).real)
    ratio = (covariance / spread[:, None] / spread).squeeze()
    if ratio.dtype.kind == "c":
        return complex(clip(ratio.real, -1, 1), clip(ratio.imag, -1, 1), name=name)
    return clip(ratio, -1, 1, name=name)


def _without_nan(a: TensorLike, value: float) -> Tensor:
    x = as_tensor(a)
    return where(isnan(x), value, x) if x.dtype.kind in "fc" else x


def nansum(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`sum`, with NaN as 0."""
    return sum(_without_nan(a, 0), axis, dtype, keepdims=keepdims, name=name)


def nanprod(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`prod`, with NaN as 1."""
    return prod(_without_nan(a, 1), axis, dtype, keepdims=keepdims, name=name)


def nancumsum(
    a: TensorLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`cumsum`, with NaN as 0."""
    return cumsum(_without_nan(a, 0), axis, dtype, name=name)


def nancumprod(
    a: TensorLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`cumprod`, with NaN as 1."""
    return cumprod(_without_nan(a, 1), axis, dtype, name=name)


def _nan_if_all_are(result: Tensor, a: TensorLike, axis: Axes, keepdims: bool) -> Tensor:
    if result.dtype.kind != "f":
        return result
    return where(isnan(a).all(axis, keepdims=keepdims), full_like(result, math.nan), result)


def nanmax(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The largest element that is not NaN, or NaN if there is none."""
    largest = max(_without_nan(a, -math.inf), axis, keepdims=keepdims)
    return finished(_nan_if_all_are(largest, a, axis, keepdims), name)


def nanmin(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The smallest element that is not NaN, or NaN if there is none."""
    smallest = min(_without_nan(a, math.inf), axis, keepdims=keepdims)
    return finished(_nan_if_all_are(smallest, a, axis, keepdims), name)


def nanargmax(
    a: TensorLike, axis: int | None = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """`argmax`, skipping NaN. The run raises ValueError if there is nothing else."""
    at = argmax(_without_nan(a, -math.inf), axis, keepdims=keepdims)
    return finished(checked(at, isnan(a).all(axis), ValueError, "nanargmax: all are NaN"), name)


def nanargmin(
    a: TensorLike, axis: int | None = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """`argmin`, skipping NaN. The run raises ValueError if there is nothing else."""
    at = argmin(_without_nan(a, math.inf), axis, keepdims=keepdims)
    return finished(checked(at, isnan(a).all(axis), ValueError, "nanargmin: all are NaN"), name)


def _count(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    return as_tensor(sum(~isnan(x), axis, int32, keepdims=keepdims), x.dtype.real)


def nanmean(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of the elements that are not NaN."""
    (x,), dtype = widened(as_tensor(a, dtype))
    return finished(nansum(x, axis, keepdims=keepdims) / _count(x, axis, keepdims), name, dtype)


def _nan_variance(x: Tensor, axis: Axes, ddof: float, keepdims: bool) -> Tensor:
    centred = where(isnan(x), 0, _centred(x, lambda x: nanmean(x, axis, keepdims=True)))
    count = _count(x, axis, keepdims) - ddof
    total = sum((centred * centred.conj()).real, axis, keepdims=keepdims)
    return where(count > 0, total / count, math.nan)


def nanvar(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """The variance of the elements that are not NaN."""
    (x,), dtype = widened(shifted_floats(a, axis, dtype))
    return finished(_nan_variance(x, axis, ddof, keepdims), name, dtype.real)


def nanstd(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """The square root of `nanvar`."""
    (x,), dtype = widened(shifted_floats(a, axis, dtype))
    unit = scaled(_without_nan(x, 0), axis)[1]
    spread = root(_nan_variance(x * (1 / unit), axis, ddof, keepdims))
    return finished(spread * max(unit, axis, keepdims=keepdims), name, dtype.real)
