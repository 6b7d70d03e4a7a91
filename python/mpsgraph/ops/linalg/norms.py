"""Norms of vectors and of matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any

from numpy.linalg import LinAlgError

from ..._base.types import DType
from ..._graph.promotion import as_tensor
from ..._graph.record import record
from ..._graph.tensor import Axes, Tensor, TensorLike
from .._compose import axis_indices, checked, operand, widened
from ..logic import isnan, where
from ..shapes import expand_dims, moveaxis
from .factors import result, svdvals

__all__ = ["cond", "matrix_norm", "norm", "vector_norm"]


def _vector_norm(x: Tensor, axis: Axes, order: float) -> Tensor:
    if order == math.inf:
        return abs(x).max(axis, keepdims=True, initial=0)
    if order == -math.inf:
        return abs(x).min(axis, keepdims=True)
    if order == 0:
        return as_tensor(x != 0, x.dtype.real).sum(axis, keepdims=True)
    if order == 1:
        return abs(x).sum(axis, keepdims=True)
    axes = [axis] if hasattr(axis, "__index__") else axis
    return record("vector_norm", [x], order=float(order), axes=axes)


def _matrix_norm(x: Tensor, axes: list[int], order: Any) -> Tensor:
    if order in (None, "fro", "f"):
        return _vector_norm(x, axes, 2)
    if order in (2, -2, "nuc"):
        values = svdvals(moveaxis(x, axes, [-2, -1]))
        total = _vector_norm(values, -1, 1 if order == "nuc" else order * math.inf)
        return expand_dims(total[..., 0], axes)
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"norm: a matrix has no norm of order {order!r}")
    summed, compared = axes if abs(order) == 1 else reversed(axes)
    return _vector_norm(abs(x).sum(summed, keepdims=True), compared, order * math.inf)


def _norm_result(
    total: Tensor, axis: Axes, keepdims: bool, dtype: DType, name: str | None
) -> Tensor:
    if not keepdims:
        total = total.reshape(()) if axis is None else total.squeeze(axis)
    return result(total, dtype, name)


def vector_norm(
    x: TensorLike,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    ord: float = 2,
    name: str | None = None,
) -> Tensor:
    """The norm of the elements on these axes, taken as one vector."""
    if isinstance(ord, str):
        raise ValueError(f"norm: a vector has no norm of order {ord!r}")
    (x,), dtype = widened(as_tensor(x))
    return _norm_result(_vector_norm(x, axis, ord), axis, keepdims, dtype, name)


def norm(
    x: TensorLike,
    ord: Any = None,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """The norm of vectors on one axis or of matrices on two; by default, of all the elements."""
    if ord is None and (axis is None or isinstance(axis, int)):
        return vector_norm(x, axis=axis, keepdims=keepdims, name=name)
    axes = axis_indices("norm", axis, as_tensor(x).ndim)
    if len(axes) == 1:
        return vector_norm(
            x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord, name=name
        )
    if len(axes) != 2:
        raise ValueError(f"norm: takes one axis or two, not {len(axes)}")
    (x,), dtype = widened(as_tensor(x))
    return _norm_result(_matrix_norm(x, axes, ord), axes, keepdims, dtype, name)


def matrix_norm(
    x: TensorLike, /, *, keepdims: bool = False, ord: Any = "fro", name: str | None = None
) -> Tensor:
    """The norm of each matrix."""
    return norm(x, ord, (-2, -1), keepdims, name=name)


def cond(x: TensorLike, p: Any = None, *, name: str | None = None) -> Tensor:
    """The norm of order `p`, 2 by default, times that of the inverse. Infinite if singular."""
    (x,), dtype = widened(as_tensor(x))
    if p in (None, 2, -2):
        values = svdvals(x)
        ends = values[..., :1].sum(-1), values[..., -1:].sum(-1)
        ratio = ends[1] / ends[0] if p == -2 else ends[0] / ends[1]
    else:
        inverse = record("inverse", [x])
        ratio = matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
    is_empty = operand(x.shape[-2] * x.shape[-1]) == 0
    ratio = checked(ratio, is_empty, LinAlgError, "cond: an empty matrix has no condition number")
    return result(where(isnan(ratio) & ~isnan(x).any((-2, -1)), math.inf, ratio), dtype, name)
