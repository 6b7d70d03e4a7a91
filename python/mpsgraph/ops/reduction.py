"""Reductions. `axis` is None for all axes, one axis, or several."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.types import DType, DTypeLike, bool_, int64, uint64
from .._graph.promotion import as_condition, as_tensor, promote_inexact
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import finished
from ._numerics import in_64_bits, shifted_floats
from .elementwise import fmod

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def _listed(axis: Axes) -> list[int] | None:
    return None if axis is None else list(axis) if isinstance(axis, Iterable) else [axis]


def _is_axis_of_scalar(a: Tensor, axis: Axes) -> bool:
    """NumPy lets a scalar be reduced along its first or last axis."""
    return a._type[1] == [] and type(axis) is int and axis in (0, -1)


def _reduce(
    op: str, a: Tensor, axis: Axes, keepdims: bool, name: str | None, **attrs: Any
) -> Tensor:
    if _is_axis_of_scalar(a, axis):
        axis = None
    return record(op, [a], name, axes=_listed(axis), drop=not keepdims, **attrs)


def _identity(combine: str, dtype: DType) -> Tensor:
    """The value that `combine` ignores."""
    if combine in ("add", "multiply") or dtype is bool_:
        return as_tensor(int(combine in ("multiply", "minimum")), dtype)
    limits = np.iinfo(dtype.dtype) if dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    return as_tensor(low if combine == "maximum" else high, dtype)


_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def _fold(
    combine: str,
    a: Tensor,
    axis: Axes,
    keepdims: bool,
    initial: TensorLike | None,
    where: TensorLike,
    name: str | None,
) -> Tensor:
    """Combines `initial` and the elements for which `where` is true."""
    op = _REDUCTIONS[combine]
    if initial is None and where is not True and op in ("max", "min"):
        raise ValueError(f"{op}: has no identity, so where= needs initial=")
    if where is not True:
        a = record("where", [as_condition(where), a, _identity(combine, a.dtype)])
    if a.dtype is bool_ and op in ("sum", "prod"):
        op = "any" if op == "sum" else "all"
    if initial is None:
        return _reduce(op, a, axis, keepdims, name)
    start = as_tensor(initial, a.dtype)
    result = record(combine, [_reduce(op, a, axis, keepdims, None, may_be_empty=True), start])
    return record("where", [as_tensor(a.size) == 0, start, result], name)


def _accumulated(a: TensorLike, dtype: DTypeLike | None) -> Tensor:
    """The operand in the type that NumPy sums it in: small integers widen."""
    a = as_tensor(a)
    widened = {"b": int64, "i": int64, "u": uint64}.get(a.dtype.kind)
    return as_tensor(a, widened if dtype is None else dtype)


def sum(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """The sum. Bool and integers are summed in 64 bits unless `dtype` is given."""
    return _fold("add", _accumulated(a, dtype), axis, keepdims, initial, where, name)


def prod(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """The product. Bool and integers are multiplied in 64 bits unless `dtype` is given."""
    return _fold("multiply", _accumulated(a, dtype), axis, keepdims, initial, where, name)


def max(
    a: TensorLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """The largest element; NaN if any is."""
    return _fold("maximum", as_tensor(a), axis, keepdims, initial, where, name)


def min(
    a: TensorLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """The smallest element; NaN if any is."""
    return _fold("minimum", as_tensor(a), axis, keepdims, initial, where, name)


amax, amin = max, min


def any(
    a: TensorLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """Whether any element is true."""
    return _fold("add", as_condition(a), axis, keepdims, None, where, name)


def all(
    a: TensorLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """Whether every element is true."""
    return _fold("multiply", as_condition(a), axis, keepdims, None, where, name)


def mean(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
    name: str | None = None,
) -> Tensor:
    """The mean. Bool and integers give a float, unless `dtype` is an integer type."""
    x = as_tensor(a, dtype)
    is_whole = dtype is not None and x.dtype.kind in "iu"
    (x,) = [x] if is_whole else promote_inexact(x)
    if where is True and not is_whole:
        return as_tensor(_reduce("mean", x, axis, keepdims, name), dtype)
    count = sum(record("broadcast_like", [as_condition(where), x]), axis, keepdims=keepdims)
    total = sum(x, axis, x.dtype.compute, keepdims=keepdims, where=where)
    if not is_whole:
        return finished(
            total / as_tensor(count, total.dtype.real), name, x.dtype if dtype is None else dtype
        )
    total = in_64_bits(total)
    count = as_tensor(count, total.dtype)
    return finished((total - fmod(total, count)) // count, name, dtype)  # rounded towards zero


def var(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
    name: str | None = None,
) -> Tensor:
    """The variance about the mean, divided by the count less `ddof` (or `correction`)."""
    ddof = float(ddof if correction is None else correction)
    return _reduce("var", shifted_floats(a, axis, dtype), axis, keepdims, name, ddof=ddof)


def std(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
    name: str | None = None,
) -> Tensor:
    """The square root of `var`."""
    ddof = float(ddof if correction is None else correction)
    return _reduce("std", shifted_floats(a, axis, dtype), axis, keepdims, name, ddof=ddof)


def _position(op: str, a: Tensor, axis: int | None, keepdims: bool, name: str | None) -> Tensor:
    if axis is not None and not _is_axis_of_scalar(a, axis):
        return record(op, [a], name, axis=axis, drop=not keepdims)
    flat = record(op, [record("reshape", [a], shape=[-1])], name, axis=0, drop=True)
    return record("reshape", [flat], name, shape=[1] * a.ndim) if keepdims else flat


def argmax(
    a: TensorLike, axis: int | None = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The int64 position of the first largest element, or of the first NaN."""
    return _position("argmax", as_tensor(a), axis, keepdims, name)


def argmin(
    a: TensorLike, axis: int | None = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The int64 position of the first smallest element, or of the first NaN."""
    return _position("argmin", as_tensor(a), axis, keepdims, name)
