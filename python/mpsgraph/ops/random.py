"""The functions of `mpsgraph.random`."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.types import (
    DType,
    DTypeLike,
    as_dtype,
    float32,
    float64,
    int64,
    is_double,
    uint64,
)
from .._graph.promotion import as_tensor, promote_inexact
from .._graph.record import loose_tensors, record
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor, TensorLike
from ._compose import checked
from ._numerics import in_64_bits, unrounded
from .elementwise import astype, cos, floor, log, log1p, maximum, sqrt, view
from .logic import isfinite, where
from .reduction import argmax
from .shapes import Sizes, _sizes, broadcast_arrays, broadcast_to, moveaxis

if TYPE_CHECKING:
    from .._graph.graph import Graph

__all__ = ["bernoulli", "categorical", "dropout", "normal", "randint", "uniform"]

# Odd, so that adding or multiplying by it never merges two keys.
_KEY_STEP = 0x5851F42D4C957F2D


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _next_state(graph: Graph) -> Tensor:
    """A key that no other draw of the graph has, and the number of the run."""
    if graph._random_state is None:
        seed = int.from_bytes(os.urandom(8)) if graph._seed is None else graph._seed
        name = "random_state"
        while name in graph._variables:
            name += "_"
        variable = graph.variable(np.array([_signed(seed), 0]), name=name)
        advance = record("assign", [variable, variable + np.array([0, 1])], unconditional=True)
        graph._random_state = record("after", [variable, advance])._value
    graph._draw_count += 1
    state = Tensor(graph, graph._random_state, ("int64", [2]))
    return state + np.array([_signed(graph._draw_count * _KEY_STEP), 0])


def _unit(size: Sizes, graph: Graph | None = None) -> Tensor:
    """float32 in [0, 1), in steps of 2^-24."""
    state = loose_tensors([("int64", [2])], _next_state)[0] if graph is None else _next_state(graph)
    for scope in OPEN_SCOPES.get():
        if scope.iteration:
            state = state * np.array([_KEY_STEP, 1]) + scope.iteration() * np.array([1, 0])
    return record("random_uniform", [state], shape=_sizes(size))


def _unit_of(dtype: DType, size: Sizes, graph: Graph | None) -> Tensor:
    """In [0, 1), in float32 or, with all 53 bits random, in float64."""
    if not dtype.is_double:
        return _unit(size, graph)
    high, middle, low = (astype(_unit(size, graph), dtype) for _ in range(3))
    return high + middle * 2.0**-24 + floor(low * 2**5) * 2.0**-53


def _float_type(op: str, dtype: DTypeLike | None, *parameters: TensorLike) -> DType:
    if dtype is None:
        return float64 if is_double(parameters) else float32
    if (kind := as_dtype(dtype)).kind != "f":
        raise TypeError(f"{op}: draws floats, not {kind}")
    return kind


def _parameters(
    dtype: DType, size: Sizes | None, *values: TensorLike
) -> tuple[Sizes, list[Tensor]]:
    """The shape to draw, and the parameters in that shape, with 32 bits or more."""
    tensors = [as_tensor(value, dtype.compute) for value in values]
    size = broadcast_arrays(*tensors)[0].shape if size is None else _sizes(size)
    return size, [broadcast_to(tensor, size) for tensor in tensors]


def uniform(
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    size: Sizes | None = None,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Uniform in [low, high). `shape` is another name for `size`."""
    kind = _float_type("uniform", dtype, low, high)
    size, (low, high) = _parameters(kind, size if shape is None else shape, low, high)
    unit = _unit_of(kind, size, graph)
    if kind is not kind.compute:
        unit = floor(unit * 2**kind.digits) / 2**kind.digits
    # In halves, since `high - low` may overflow.
    values = astype((low / 2 + (high / 2 - low / 2) * unit) * 2, kind)
    # Rounding can reach `high`. The lowest value gets those, as rounding gave it only half a share.
    return where(values == astype(high, kind), astype(low, kind), values, name=name)


def normal(
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    size: Sizes | None = None,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Normal, with mean `loc` and deviation `scale`. `shape` is another name for `size`."""
    kind = _float_type("normal", dtype, loc, scale)
    size, (loc, scale) = _parameters(kind, size if shape is None else shape, loc, scale)
    radius = sqrt(-2 * log1p(-_unit_of(kind, size, graph)))
    standard = radius * cos(2 * math.pi * _unit_of(kind, size, graph))
    return astype(loc + scale * standard, kind, name=name)


def _below(span: Tensor, size: Sizes, graph: Graph | None) -> Tensor:
    """uint64 from 0 up to and with `span`."""
    digits = [astype(astype(_unit(size, graph) * 2**24, int64), uint64) for _ in range(3)]
    bits = digits[0] >> 3 << 42 | digits[1] >> 3 << 21 | digits[2] >> 3
    # A remainder would favour the start of a wide range. So that is multiplied by a fraction, a
    # digit at a time.
    high, low, product = span >> 24, (span & 2**24 - 1) + 1, as_tensor(0, uint64)
    for digit in reversed(digits):
        product = high * digit + (product >> 24) + ((low * digit + (product & 2**24 - 1)) >> 24)
    return where(span < 2**32, bits % (span + 1), product)


def _bits_of(bound: TensorLike, less: int = 0) -> Tensor:
    """An integer, less another, as the bits of a uint64."""
    if type(bound) is int:
        return as_tensor((bound - less) % 2**64, uint64)
    return view(in_64_bits(as_tensor(bound)), uint64) - less


def randint(
    low: TensorLike,
    high: TensorLike | None = None,
    size: Sizes | None = None,
    dtype: DTypeLike = int64,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Integers in [low, high), or in [0, low) without `high`."""
    low, high = (0, low) if high is None else (low, high)
    kind = as_dtype(dtype)
    least, end = (0, 2) if kind.kind == "b" else (-(2**63), 2**63)
    if kind.kind in "iu":
        least, end = int(np.iinfo(kind.dtype).min), int(np.iinfo(kind.dtype).max) + 1
    bounds: list[Any] = [b if type(b) is int else unrounded(b) for b in (low, high)]
    is_bad = (bounds[0] >= bounds[1]) | (bounds[0] < least) | (bounds[1] > end)
    message = f"randint: low must be under high, and both within the range of {kind}"
    first, last = broadcast_arrays(_bits_of(low), _bits_of(high, 1))
    first = checked(
        first, is_bad if isinstance(is_bad, Tensor) else bool(np.any(is_bad)), ValueError, message
    )
    size = first.shape if size is None else _sizes(size)
    values = view(first + _below(last - first, size, graph), uint64 if kind.kind == "u" else int64)
    return astype(broadcast_to(values, size), kind, name=name)


def bernoulli(
    p: TensorLike = 0.5,
    size: Sizes | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """True with probability `p`."""
    size, (p,) = _parameters(_float_type("bernoulli", None, p), size, p)
    return record("less", [_unit_of(p.dtype, size, graph), p], name)


def categorical(
    logits: TensorLike,
    axis: int = -1,
    size: Sizes | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """int64 positions along `axis`, with the probabilities `softmax(logits, axis)`.

    The result has the other axes' shape, or `size`, to which that must broadcast.
    """
    scores = moveaxis(as_tensor(logits, _float_type("categorical", None, logits)), axis, -1)
    # Beside large logits the noise would be rounded away.
    peak = scores.max(-1, keepdims=True)
    scores = scores - where(isfinite(peak), peak, 0)
    if size is not None:
        scores = broadcast_to(scores, [*_sizes(size), scores.shape[-1]])
    unit = _unit_of(scores.dtype, scores.shape, graph)
    gumbel = -log(-log(maximum(unit, 2.0 ** -(unit.dtype.digits + 1))))
    return argmax(scores + gumbel, -1, name=name)


def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, *, name: str | None = None
) -> Tensor:
    """Zeroes each element with probability `p`, and scales the rest by `1 / (1 - p)`."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p is a probability, from 0 to 1, not {p}")
    (x,) = promote_inexact(input)
    if not training or p == 0:
        return astype(x, x.dtype, name=name)
    kept = _unit(x.shape) >= p
    scaled = as_tensor(x, x.dtype.compute) * (1 / (1 - p) if p < 1 else 0.0)
    return where(kept, as_tensor(scaled, x.dtype), 0, name=name)
