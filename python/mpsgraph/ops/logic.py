"""Comparisons, tests, logical and bitwise ops, and selection."""

from __future__ import annotations

from typing import overload

import numpy as np

from .._base.types import uint8
from .._graph.promotion import as_condition, promote, promote_for
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._comparing import compare
from .elementwise import _binary, _unary, abs, astype

__all__ = [
    "bitwise_and",
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "right_shift",
    "signbit",
    "where",
]

bitwise_and = _binary("bitwise_and", "The bits set in both.")
bitwise_or = _binary("bitwise_or", "The bits set in either.")
bitwise_xor = _binary("bitwise_xor", "The bits set in exactly one.")
left_shift = bitwise_left_shift = _binary("left_shift", "Shifted left by `x2` bits.")
right_shift = bitwise_right_shift = _binary("right_shift", "Shifted right by `x2` bits.")
invert = bitwise_not = bitwise_invert = _unary("invert", "Every bit flipped; `not` for bool.")
isnan = _unary("isnan", "Whether it is NaN.")
isinf = _unary("isinf", "Whether it is infinite.")
isfinite = _unary("isfinite", "Whether it is neither NaN nor infinite.")
signbit = _unary("signbit", "Whether the sign bit is set, as it is for -0.0.")


def equal(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x1 == x2`."""
    return compare("equal", x1, x2, name)


def not_equal(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x1 != x2`."""
    return compare("not_equal", x1, x2, name)


def less(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x1 < x2`."""
    return compare("less", x1, x2, name)


def less_equal(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x1 <= x2`."""
    return compare("less_equal", x1, x2, name)


def greater(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x1 > x2`."""
    return compare("less", x2, x1, name)


def greater_equal(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x1 >= x2`."""
    return compare("less_equal", x2, x1, name)


def logical_and(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Whether both are true."""
    return bitwise_and(as_condition(x1), as_condition(x2), name=name)


def logical_or(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Whether either is true."""
    return bitwise_or(as_condition(x1), as_condition(x2), name=name)


def logical_xor(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Whether exactly one is true."""
    return bitwise_xor(as_condition(x1), as_condition(x2), name=name)


def logical_not(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Whether it is false."""
    return invert(as_condition(x), name=name)


def bitwise_count(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The number of set bits in `abs(x)`, as uint8."""
    (x,) = promote_for(np.bitwise_count, x)
    return astype(record("population_count", [abs(x)]), uint8, name=name)


@overload
def where(
    condition: TensorLike, x: TensorLike, y: TensorLike, *, name: str | None = None
) -> Tensor: ...
@overload
def where(
    condition: TensorLike, *, size: int | None = None, name: str | None = None
) -> tuple[Tensor, ...]: ...
def where(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    *,
    size: int | None = None,
    name: str | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`x` where the condition holds, else `y`. With neither, `nonzero(condition, size=size)`."""
    if x is None and y is None:
        return as_condition(condition).nonzero(size=size, name=name)
    if x is None or y is None or size is not None:
        raise ValueError("where: takes both x and y, or neither and perhaps a size")
    return record("where", [as_condition(condition), *promote(x, y)], name)
