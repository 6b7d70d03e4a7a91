"""Running totals and differences.

A running total with `exclusive` leaves each element out of its own result, and one with `reverse`
runs from the end. Without an axis, the tensor is flattened.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.types import DType, DTypeLike, bool_, int64, uint8
from .._graph.promotion import as_tensor, result_type
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import axis_index, axis_indices, checked, finished, operand, repeats, sliced
from ._numerics import difference, unrounded
from .elementwise import ceil, sign
from .logic import where
from .reduction import _accumulated, _identity, sum
from .shapes import broadcast_to, concatenate, ravel, reshape

__all__ = [
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "ediff1d",
    "gradient",
    "trapezoid",
    "unwrap",
]


def _slab(value: Any, like: Tensor, axis: int) -> Tensor:
    """The value in the shape of one slice along the axis."""
    shape = list(like.shape)
    shape[axis_index("concatenate", axis, like.ndim)] = 1
    return broadcast_to(value, shape)


def _scan(
    combine: str, x: Tensor, axis: int | None, exclusive: bool, reverse: bool, name: str | None
) -> Tensor:
    if x.dtype is bool_:
        how = "maximum" if combine in ("add", "maximum") else "minimum"
        return finished(
            _scan(how, as_tensor(x, uint8), axis, exclusive, reverse, None), name, bool_
        )
    x, axis = ravel(x) if axis is None or x.shape.rank == 0 else x, axis or 0
    if reverse:
        x = record("flip", [x], axes=[axis])
    x = record("scan", [x], axis=axis, combine=combine)
    if exclusive:
        first = _slab(_identity(combine, x.dtype), x, axis)
        x = sliced(concatenate([first, x], axis), axis, 0, -1)
    return finished(record("flip", [x], axes=[axis]) if reverse else x, name)


def cumsum(
    a: TensorLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The running sum. Bool and integers are summed in 64 bits unless `dtype` is given."""
    return _scan("add", _accumulated(a, dtype), axis, exclusive, reverse, name)


def cumprod(
    a: TensorLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The running product. Bool and integers are multiplied in 64 bits unless `dtype` is given."""
    return _scan("multiply", _accumulated(a, dtype), axis, exclusive, reverse, name)


def cummax(
    a: TensorLike,
    axis: int | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The running maximum, as `np.maximum.accumulate` gives it."""
    return _scan("maximum", as_tensor(a), axis, exclusive, reverse, name)


def cummin(
    a: TensorLike,
    axis: int | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The running minimum, as `np.minimum.accumulate` gives it."""
    return _scan("minimum", as_tensor(a), axis, exclusive, reverse, name)


def _cumulative(combine: str, x: Tensor, axis: int | None, include_initial: bool) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ValueError(f"a running total of shape {x.shape} needs an axis")
    totals = _scan(combine, x, axis, False, False, None)
    if not include_initial:
        return totals
    first = _slab(_identity(combine, x.dtype), totals, axis or 0)
    return concatenate([first, totals], axis or 0)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    name: str | None = None,
) -> Tensor:
    """`cumsum`, with a leading 0 if `include_initial`."""
    return finished(_cumulative("add", _accumulated(x, dtype), axis, include_initial), name)


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    name: str | None = None,
) -> Tensor:
    """`cumprod`, with a leading 1 if `include_initial`."""
    return finished(_cumulative("multiply", _accumulated(x, dtype), axis, include_initial), name)


def diff(
    a: TensorLike,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The differences of neighbours, `n` times over. For bool, whether they differ."""
    x = as_tensor(a)
    if repeats("diff", "the order", n) < 0:
        raise ValueError(f"diff: the order must not be negative, but is {n}")
    if n > 0:
        parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([_slab(p, x, axis) if p.shape.rank == 0 else p for p in parts], axis)
    for _ in range(n):
        later, earlier = sliced(x, axis, 1), sliced(x, axis, 0, -1)
        x = later != earlier if x.dtype is bool_ else later - earlier
    return finished(x, name)


def ediff1d(
    ary: TensorLike,
    to_end: TensorLike | None = None,
    to_begin: TensorLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`diff` of the flattened tensor, with values before and after it."""
    steps = diff(ravel(ary))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, None, dtype=steps.dtype, name=name)


def unwrap(
    p: TensorLike,
    discont: float | None = None,
    axis: int = -1,
    *,
    period: float = 2 * math.pi,
    name: str | None = None,
) -> Tensor:
    """With whole periods added, so that no step exceeds `discont` or half a period."""
    given = as_tensor(p)
    dtype = result_type(given, period)
    x = as_tensor(given, dtype.compute if dtype.kind in "fc" else int64)
    steps = diff(x, 1, axis, prepend=sliced(x, axis, 0, 1))
    if dtype.kind in "fc":
        turns = sign(steps) * ceil(abs(steps) / period - 0.5)
    else:
        turns = sign(steps) * ((abs(steps) + (period - 1) // 2) // period)
    is_kept = 2 * abs(steps) < period if discont is None else abs(steps) < discont
    return finished(x - cumsum(where(is_kept, 0, turns), axis) * period, name, dtype)


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return reshape(vector, [vector.size if i == axis % rank else 1 for i in range(rank)])


def _steps(x: Tensor, axis: int, dtype: DType, apart: int = 1) -> Tensor:
    x = as_tensor(x, dtype) if x.dtype.kind in "fc" else x
    return difference(sliced(x, axis, apart), sliced(x, axis, 0, -apart), dtype)


def _gaps(coordinates: Any, dtype: DType) -> Tensor:
    """The differences along a vector, taken before anything is rounded."""
    x = unrounded(coordinates)
    if isinstance(x, np.ndarray) and x.dtype == np.float64:
        return as_tensor(np.diff(x), dtype)
    x = as_tensor(x)
    return as_tensor(_steps(x, 0, x.dtype.compute if x.dtype.kind == "f" else dtype), dtype)


def _derivative(f: Tensor, given: Any, axis: int, edge_order: int, dtype: DType) -> Tensor:
    """The slopes between neighbours, blended as a parabola through three points does."""
    count = f.shape[axis]
    message = f"gradient: axis {axis} of shape {f.shape} needs at least {edge_order + 1} elements"
    f = checked(f, operand(count) <= edge_order, ValueError, message)
    spacing = as_tensor(given, dtype.real)
    is_uniform = spacing.ndim == 0
    if not is_uniform:
        message = f"gradient: coordinates of shape {spacing.shape} do not suit axis {axis}"
        is_wrong = spacing.ndim > 1 or operand(spacing.size) != operand(count)
        f = checked(f, is_wrong, ValueError, message)
        spacing = _along(_gaps(given, dtype.real), axis, f.ndim)

    def gap(start: int, stop: int | None) -> Tensor:
        return spacing if is_uniform else sliced(spacing, axis, start, stop)

    def slope(start: int, stop: int | None) -> Tensor:
        return sliced(_steps(f, axis, dtype), axis, start, stop) / gap(start, stop)

    def edge(outer: tuple[int, int | None], inner: tuple[int, int | None]) -> Tensor:
        if edge_order == 1:
            return slope(*outer)
        weight = gap(*outer) / (gap(*outer) + gap(*inner))
        return slope(*outer) + (slope(*outer) - slope(*inner)) * weight

    if is_uniform:
        middle = _steps(f, axis, dtype, 2) / (2 * spacing)
    else:
        left, right = gap(0, -1), gap(1, None)
        middle = slope(0, -1) * (right / (left + right)) + slope(1, None) * (left / (left + right))
    return concatenate([edge((0, 1), (1, 2)), middle, edge((-1, None), (-2, -1))], axis)


def gradient(
    f: TensorLike,
    *varargs: TensorLike,
    axis: Axes = None,
    edge_order: int = 1,
    name: str | None = None,
) -> Any:
    """NumPy's finite differences: one tensor per axis. For derivatives, see `gradients`.

    `varargs` are one spacing, or a spacing or the coordinates for each axis.
    """
    x = as_tensor(f)
    dtype = result_type(x, 0.0)
    axes = axis_indices("gradient", axis, x.ndim)
    spacings = list(varargs or [1.0])
    if len(spacings) == 1 and as_tensor(spacings[0], dtype.real).ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings do not suit {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order is 1 or 2, not {edge_order}")
    results = tuple(
        finished(_derivative(x, spacing, along, edge_order, dtype.compute), name, dtype)
        for spacing, along in zip(spacings, axes, strict=True)
    )
    return results[0] if len(results) == 1 else results


def trapezoid(
    y: TensorLike,
    x: TensorLike | None = None,
    dx: TensorLike = 1.0,
    axis: int = -1,
    *,
    name: str | None = None,
) -> Tensor:
    """The integral by the trapezoidal rule, over points `x` or points `dx` apart."""
    y = as_tensor(y)
    dtype = result_type(y, dx if x is None else as_tensor(x), 0.0)
    y = as_tensor(y, wide := dtype.compute)
    if x is None:
        widths = as_tensor(dx, wide)
    elif as_tensor(x).ndim == 1:
        widths = _along(_gaps(x, wide), axis, y.ndim)
    else:
        widths = _steps(as_tensor(x), axis, wide)
    areas = (sliced(y, axis, 1) + sliced(y, axis, 0, -1)) * widths / 2
    return finished(sum(areas, axis), name, dtype)
