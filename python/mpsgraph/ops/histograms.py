"""Counting elements into bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base.shapes import described
from .._base.types import float32, int32, int64
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor, TensorLike
from ._compose import as_size, checked, finished, larger, of_rank, operand, size_for, widened
from ._indexing import as_indices
from .creation import linspace, meshgrid, zeros
from .elementwise import minimum
from .logic import where
from .scans import diff
from .searching import searchsorted
from .shapes import concatenate, ravel, reshape

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def _totals(bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    """The weight in each of `count` bins. Those numbered `count` or more are dropped."""
    if weights is None:
        return as_tensor(zeros(count + 1, int32).at[bins].add(1, mode="clip")[:-1], int64)
    message = f"weights of shape {weights.shape} do not suit elements of shape {bins.shape}"
    weights = checked(weights, operand(weights.size) != operand(bins.size), ValueError, message)
    wide = as_tensor(weights, float32) if weights.dtype.kind == "f" else weights
    totals = zeros(count + 1, wide.dtype).at[bins].add(wide, mode="clip")
    return as_tensor(totals[:-1], weights.dtype)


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
    weights = None if weights is None else as_tensor(weights, float32)
    return finished(_totals(checked(bins, bad, ValueError, message), count, weights), name)


def histogram_bin_edges(
    a: TensorLike, bins: Any = 10, range: Sequence[Any] | None = None, *, name: str | None = None
) -> Tensor:
    """The edges of `histogram`: `bins` itself, or that many equal bins over a range."""
    if isinstance(bins, str):
        raise TypeError(f"histogram: the number of {bins!r} bins depends on the data; give one")
    if as_tensor(bins).ndim > 0:
        edges = of_rank("histogram", bins, 1)
        message = "histogram: the edges must increase"
        return finished(checked(edges, edges[1:] < edges[:-1], ValueError, message), name)
    (x,), _ = widened(ravel(a))
    if range is None:
        some = concatenate([x, [0.0, 1.0]])[: x.size + 2 * (operand(x.size) == 0)]
        range = some.min(), some.max()
    low, high = range
    message = "histogram: needs at least one bin, over a finite range that increases"
    is_bad = (operand(bins) < 1) | (low > high) | ((high - low) * 0 != 0)
    margin = (low == high) * 0.5
    edges = linspace(low - margin, high + margin, as_size(bins) + 1)
    return finished(checked(edges, is_bad, ValueError, message), name)


def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool = False,
    weights: TensorLike | None = None,
    *,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The float32 histogram of (N, D) points, or of D vectors, and each axis's edges."""
    if not isinstance(sample, list | tuple):
        points = of_rank("histogramdd", sample, 1, 2)
        sample = [points] if points.ndim == 1 else list(points.T)
    each = [bins] * len(sample) if isinstance(bins, int) else bins
    edges = [
        histogram_bin_edges(column, count, limits)
        for column, count, limits in zip(sample, each, range or [None] * len(sample), strict=True)
    ]
    return finished(_histogram(sample, edges, density, weights), name, float32), edges


def _histogram(
    columns: Sequence[TensorLike], edges: list[Tensor], density: bool, weights: TensorLike | None
) -> Tensor:
    shape = [line.size - 1 for line in edges]
    cell, is_inside = as_tensor(0), as_tensor(True)
    for column, line, count in zip(map(ravel, columns), edges, shape, strict=True):
        cell = cell * count + minimum(searchsorted(line, column, "right") - 1, count - 1)
        is_inside = is_inside & (column >= line[0]) & (column <= line[-1])
    cells = math.prod(shape)
    flat = _totals(
        where(is_inside, cell, cells), cells, None if weights is None else ravel(weights)
    )
    if not density:
        return reshape(flat, shape)
    result = reshape(flat / flat.sum(), shape)
    for widths in meshgrid(*map(diff, edges), sparse=True, indexing="ij"):
        result = result / widths
    return result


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
    edges = histogram_bin_edges(a, bins, range)
    return finished(_histogram([a], [edges], density, weights), name), edges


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
