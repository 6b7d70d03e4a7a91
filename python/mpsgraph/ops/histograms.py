"""Counting elements into bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.shapes import described
from .._base.types import DType, bfloat16, default_float, int32, int64, uint8
from .._graph.promotion import _holds_tensors, as_tensor, promote, result_type
from .._graph.tensor import Tensor, TensorLike
from ._compose import (
    as_size,
    checked,
    counting,
    finished,
    larger,
    of_rank,
    operand,
    size_for,
)
from ._indexing import as_indices
from ._numerics import difference, in_64_bits, unrounded, whole_steps, would_round
from .creation import full, linspace, meshgrid, zeros
from .elementwise import minimum, view
from .logic import equal, greater, isfinite, less_equal, where
from .searching import searchsorted
from .shapes import concatenate, ravel, reshape

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def _totals(bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    """The weight in each of `count` bins, unrounded. Those numbered past them are dropped."""
    if weights is None:
        return as_tensor(zeros(count + 1, int32).at[bins].add(1, mode="clip")[:-1], int64)
    message = f"weights of shape {weights.shape} do not suit elements of shape {bins.shape}"
    weights = checked(weights, operand(weights.size) != operand(bins.size), ValueError, message)
    wide = as_tensor(weights, weights.dtype.compute)
    return zeros(count + 1, wide.dtype).at[bins].add(wide, mode="clip")[:-1]


def bincount(
    x: TensorLike,
    /,
    weights: TensorLike | None = None,
    minlength: int = 0,
    *,
    size: int | None = None,
    name: str | None = None,
) -> Tensor:
    """How often each of 0, 1, ... occurs, or their total weights.

    Larger values than `size` holds are dropped. With only `minlength`, they raise ValueError.
    """
    bins = of_rank("bincount", as_indices(x), 1)
    if bins.dtype.kind not in "biu":
        raise TypeError(f"bincount: counts integers, not {bins.dtype}")
    bins = as_tensor(bins, int32) if bins.dtype.kind == "b" else bins
    bad, message = bins < 0, "bincount: a value is negative"
    if size is None and bins.graph is not None and described(minlength) != 0:
        size, bad = minlength, bad | (bins >= minlength)
        message += ", or is not below minlength; give the result's length as size="
    needed = concatenate([[-1], as_tensor(bins, int64)]).max() + 1
    count = larger(size_for("bincount", size, needed), as_size(minlength))
    bins = checked(bins, bad, ValueError, message)
    if weights is None:
        return finished(_totals(bins, count, None), name)
    given, dtype = as_tensor(weights), result_type(weights, default_float()).real
    # Integers of up to 32 bits add up exactly in 64.
    is_whole = given.dtype.kind in "biu" and given.dtype.itemsize <= 4
    return finished(
        _totals(bins, count, as_tensor(given, int64 if is_whole else dtype)), name, dtype
    )


class _Bins(NamedTuple):
    """The bins of one axis."""

    edges: Tensor  # for the caller
    bounds: Any  # for the elements, as a tensor or an ndarray; `edges` may be rounded from them
    widths: Tensor
    is_point: Any = False  # whether integer bounds are all one number, which is in the middle bin
    range: Any = None  # of integers, if the bounds are only its nearest floats


def _given_bins(bins: Any) -> _Bins:
    edges, bounds = of_rank("histogram", bins, 1), unrounded(bins)
    message = "histogram: the edges must increase"
    edges = checked(edges, (bounds[1:] < bounds[:-1]).any(), ValueError, message)
    dtype = result_type(edges, 0.0).compute
    if isinstance(bounds, Tensor):
        return _Bins(edges, edges, difference(edges[1:], edges[:-1], dtype))
    return _Bins(edges, bounds, as_tensor(np.diff(bounds.astype(object)).astype(float), dtype))


def _equal_bins(x: Tensor, count: int, low: Any, high: Any, dtype: DType) -> _Bins:
    message = "histogram: needs at least one bin, over a finite range that increases"
    if not _holds_tensors([count, low, high]):
        if count < 1 or not -math.inf < low <= high < math.inf:
            raise ValueError(message)
        counting(count + 1)  # refuses a count past the limit
        low, high = (float(low), float(high)) if low < high else (low - 0.5, high + 0.5)
        return _given_bins(np.linspace(low, high, count + 1))._replace(
            edges=linspace(low, high, count + 1, dtype=dtype)
        )
    first, last = as_tensor(low, dtype), as_tensor(high, dtype)
    is_point, is_bad = equal(low, high), (operand(count) < 1) | greater(low, high)
    is_bad = is_bad | ~(isfinite(first) & isfinite(last))
    margin = as_tensor(is_point, dtype) / 2
    edges = checked(linspace(first - margin, last + margin, count + 1), is_bad, ValueError, message)
    if dtype.is_double or any(result_type(t).kind not in "iu" for t in (x, low, high)):
        return _given_bins(edges)
    # Float32 would move the edges past integers, so each bin starts at its first integer.
    first, last = promote(*(in_64_bits(t) if isinstance(t, Tensor) else t for t in (low, high)))
    steps = whole_steps(first, last, counting(count + 1, dtype=int64), larger(count, 1), up=True)
    bounds = checked(view(steps, first.dtype), is_bad, ValueError, message)
    width = (difference(last, first, dtype) + 2 * margin) / count
    return _Bins(edges, bounds, full(count, width), is_point)


def _bins(a: TensorLike, bins: Any, range: Sequence[Any] | None, follows_data: bool) -> _Bins:
    """With `follows_data`, edges are rounded to a float element's type, as `np.histogram` does."""
    if isinstance(bins, str):
        raise TypeError(f"histogram: the number of {bins!r} bins depends on the data; give one")
    if as_tensor(bins).ndim > 0:
        return _given_bins(bins)
    x = ravel(a)
    x = as_tensor(x, uint8) if x.dtype.kind == "b" else x
    if range is None:
        some = concatenate([x, as_tensor([0, 1], x.dtype)])[: x.size + 2 * (operand(x.size) == 0)]
        range = some.min(), some.max()
    low, high = range
    dtype = result_type(low, high, x if follows_data else 0.0, 0.0)
    if dtype is bfloat16 or not default_float().is_double:
        dtype = dtype.compute  # edges of 16 bits run together, so they are only for NumPy's sake
    found = _equal_bins(x, as_size(bins), low, high, dtype)
    if dtype.is_double and would_round(x, dtype):
        return found._replace(range=range)
    return _given_bins(found.edges) if follows_data and x.dtype.kind == "f" else found


def histogram_bin_edges(
    a: TensorLike, bins: Any = 10, range: Sequence[Any] | None = None, *, name: str | None = None
) -> Tensor:
    """The edges of `histogram`: `bins` itself, or that many equal bins over a range."""
    return finished(_bins(a, bins, range, True).edges, name)


def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool = False,
    weights: TensorLike | None = None,
    *,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram, in floats, of (N, D) points or of D vectors, and each axis's edges."""
    if not isinstance(sample, list | tuple) or not any(as_tensor(v).ndim for v in sample[:1]):
        points = of_rank("histogramdd", sample, 1, 2)
        sample = [points] if points.ndim == 1 else list(points.T)
    elif default_float().is_double:  # NumPy gives the vectors, and so the edges, one type
        sample = promote(*map(as_tensor, sample))
    each = [bins] * len(sample) if isinstance(bins, int) else bins
    axes = [
        _bins(column, count, limits, False)
        for column, count, limits in zip(sample, each, range or [None] * len(sample), strict=True)
    ]
    if weights is not None:
        weights = as_tensor(weights, default_float())
    totals = finished(_histogram(sample, axes, density, weights), name, default_float())
    return totals, [axis.edges for axis in axes]


def _histogram(
    columns: Sequence[TensorLike], axes: list[_Bins], density: bool, weights: TensorLike | None
) -> Tensor:
    shape = [axis.edges.size - 1 for axis in axes]
    cell, is_inside = as_tensor(0), as_tensor(True)
    for given, axis, count in zip(columns, axes, shape, strict=True):
        column = unrounded(given).ravel()
        low, high = (axis.bounds[:1], axis.bounds[-1:]) if axis.range is None else axis.range
        is_inside = is_inside & less_equal(low, column) & less_equal(column, high)
        if axis.range is not None:  # as in NumPy, the elements are rounded as the bounds were
            column = as_tensor(column, axis.edges.dtype)
        at = minimum(searchsorted(axis.bounds, column, "right") - 1, count - 1)
        cell = cell * count + (
            at if axis.is_point is False else where(axis.is_point, count // 2, at)
        )
    cells = math.prod(shape)
    weights = None if weights is None else ravel(weights)
    flat = _totals(where(is_inside, cell, cells), cells, weights)
    if not density:
        return reshape(as_tensor(flat, None if weights is None else weights.dtype), shape)
    result = reshape(flat / flat.sum(), shape)
    for widths in meshgrid(*(axis.widths for axis in axes), sparse=True, indexing="ij"):
        result = result / widths
    return as_tensor(result, result_type(result, default_float()))


def histogram(
    a: TensorLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool = False,
    weights: TensorLike | None = None,
    *,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The count, weight or density in each bin, and the edges. The last bin has both its edges."""
    axis = _bins(a, bins, range, True)
    return finished(_histogram([a], [axis], density, weights), name), axis.edges


def histogram2d(
    x: TensorLike,
    y: TensorLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool = False,
    weights: TensorLike | None = None,
    *,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`histogramdd` of two coordinates, and their edges."""
    each = bins if isinstance(bins, int) or len(bins) == 2 else [bins, bins]
    counts, edges = histogramdd([x, y], each, range, density, weights, name=name)
    return counts, edges[0], edges[1]
