"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.limits import MAX_RANK
from .._base.types import DTypeLike, float32, int64
from .._graph.promotion import as_tensor, result_type
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._compose import counting, finished, is_known, larger, of_rank, smaller
from .creation import eye, tri
from .logic import where
from .reduction import sum
from .scans import cumprod
from .shapes import broadcast_to, moveaxis, ravel, reshape

__all__ = [
    "band_part",
    "diag",
    "diag_indices",
    "diagflat",
    "diagonal",
    "trace",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "vander",
]


def diagonal(
    a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, *, name: str | None = None
) -> Tensor:
    """The elements `offset` above the diagonal of two axes, along a new last axis."""
    x = moveaxis(a, [axis1, axis2], [-2, -1])
    *batch, rows, columns = x.shape
    row, column = larger(-offset, 0), larger(offset, 0)
    count = larger(smaller(rows - row, columns - column), 0)
    start, step = row * columns + column, columns + 1
    flat = reshape(x, [*batch, rows * columns])
    return finished(flat[..., start : start + count * step : step], name)


def trace(
    a: TensorLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The sum of `diagonal`."""
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype, name=name)


def diag(v: TensorLike, k: int = 0, *, name: str | None = None) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector there."""
    x = of_rank("diag", v, 1, 2)
    if x.ndim == 2:
        return diagonal(x, k, name=name)
    columns = record(
        "pad", [x], before=[larger(k, 0)], after=[larger(-k, 0)], mode="constant", value=0.0
    )
    return where(eye(columns.size, k=k, dtype="bool"), columns, as_tensor(0, x.dtype), name=name)


def diagflat(v: TensorLike, k: int = 0, *, name: str | None = None) -> Tensor:
    """The matrix that has the flattened operand on diagonal `k`."""
    return diag(ravel(v), k, name=name)


def diag_indices(n: int, ndim: int = 2, *, name: str | None = None) -> tuple[Tensor, ...]:
    """The index that selects the main diagonal."""
    if ndim > MAX_RANK:
        raise ValueError(f"diag_indices: ndim is {ndim}, past the limit of {MAX_RANK} on a rank")
    return tuple(finished(counting(n), name, "int64") for _ in range(ndim))


def _triangle_indices(
    find: Callable[..., Any], n: int, k: int, m: int | None, name: str | None
) -> tuple[Tensor, ...]:
    if not is_known(n, k, m):
        raise TypeError(f"{find.__name__}: the extents must be known; use mg.tri as a mask")
    tri(n, m, dtype="bool")  # refuses extents past the limits
    return tuple(finished(as_tensor(coordinates), name) for coordinates in find(n, k, m))


def tril_indices(
    n: int, k: int = 0, m: int | None = None, *, name: str | None = None
) -> tuple[Tensor, ...]:
    """The index that selects what `tril` keeps of an (n, m) matrix."""
    return _triangle_indices(np.tril_indices, n, k, m, name)


def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, name: str | None = None
) -> tuple[Tensor, ...]:
    """The index that selects what `triu` keeps of an (n, m) matrix."""
    return _triangle_indices(np.triu_indices, n, k, m, name)


def vander(
    x: TensorLike, N: int | None = None, increasing: bool = False, *, name: str | None = None
) -> Tensor:
    """The first `N` powers of a vector, as columns, the highest first unless `increasing`."""
    x = of_rank("vander", x, 1)
    wide = result_type(x, int64)
    x = x if x.dtype.kind == "u" and wide is float32 else as_tensor(x, wide)  # uint64 stays exact
    columns = broadcast_to(x[:, None], [x.size, x.size if N is None else N])
    powers = cumprod(columns, 1, exclusive=True)
    return finished(powers if increasing else powers[:, ::-1], name)


def band_part(x: TensorLike, lower: int, upper: int, *, name: str | None = None) -> Tensor:
    """Zero but for the diagonal and so many below and above it. A negative count keeps all."""
    return record("band_part", [as_tensor(x)], name, lower=lower, upper=upper)


def _matrices(m: TensorLike) -> Tensor:
    x = as_tensor(m)
    return broadcast_to(x, [x.size, x.size]) if x.shape.rank == 1 else x


def tril(m: TensorLike, k: int = 0, *, name: str | None = None) -> Tensor:
    """Zero above diagonal `k` of the last two axes."""
    x = _matrices(m)
    if is_known(k) and k >= 0:
        return band_part(x, -1, k, name=name)
    return where(
        tri(x.shape[-2], x.shape[-1], k=k, dtype="bool"), x, as_tensor(0, x.dtype), name=name
    )


def triu(m: TensorLike, k: int = 0, *, name: str | None = None) -> Tensor:
    """Zero below diagonal `k` of the last two axes."""
    x = _matrices(m)
    if is_known(k) and k <= 0:
        return band_part(x, -k, -1, name=name)
    return where(
        tri(x.shape[-2], x.shape[-1], k=k - 1, dtype="bool"), as_tensor(0, x.dtype), x, name=name
    )
