"""The functions of `mpsgraph.random`."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

import numpy as np

from .._base.types import DType, DTypeLike, as_dtype, bfloat16, float32, int64
from .._graph.promotion import as_tensor, promote_inexact
from .._graph.record import loose_tensors, record
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor, TensorLike
from .elementwise import astype, cos, floor, log, log1p, maximum, sqrt
from .logic import where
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
        while name in graph.variables:
            name += "_"
        variable = graph.variable(np.array([_signed(seed), 0]), name=name)
        advance = record("assign", [variable, variable + np.array([0, 1])], unconditional=True)
        graph._random_state = record("after", [variable, advance])
    graph._draw_count += 1
    return graph._random_state + np.array([_signed(graph._draw_count * _KEY_STEP), 0])


def _unit(size: Sizes, graph: Graph | None = None) -> Tensor:
    """float32 in [0, 1), in steps of 2^-24."""
    state = loose_tensors([("int64", [2])], _next_state)[0] if graph is None else _next_state(graph)
    for scope in OPEN_SCOPES.get():
        if scope.iteration:
            state = state * np.array([_KEY_STEP, 1]) + scope.iteration() * np.array([1, 0])
    return record("random_uniform", [state], shape=_sizes(size))


def _float_type(op: str, dtype: DTypeLike) -> DType:
    if (kind := as_dtype(dtype)).kind != "f":
        raise TypeError(f"{op}: draws floats, not {kind}")
    return kind


def _parameters(size: Sizes | None, *values: TensorLike) -> tuple[Sizes, list[Tensor]]:
    """The shape to draw, and the float32 parameters in that shape."""
    tensors = [as_tensor(value, float32) for value in values]
    size = broadcast_arrays(*tensors)[0].shape if size is None else _sizes(size)
    return size, [broadcast_to(tensor, size) for tensor in tensors]


def uniform(
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    size: Sizes | None = None,
    dtype: DTypeLike = float32,
    *,
    shape: Sizes | None = None,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Uniform in [low, high). `shape` is another name for `size`."""
    kind = _float_type("uniform", dtype)
    size, (low, high) = _parameters(size if shape is None else shape, low, high)
    unit = _unit(size, graph)
    if kind is not float32:
        steps = 2**8 if kind is bfloat16 else 2**11  # so that none rounds up to 1
        unit = floor(unit * steps) / steps
    return astype(low + (high - low) * unit, kind, name=name)


def normal(
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    size: Sizes | None = None,
    dtype: DTypeLike = float32,
    *,
    shape: Sizes | None = None,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Normal, with mean `loc` and deviation `scale`. `shape` is another name for `size`."""
    kind = _float_type("normal", dtype)
    size, (loc, scale) = _parameters(size if shape is None else shape, loc, scale)
    standard = sqrt(-2 * log1p(-_unit(size, graph))) * cos(2 * math.pi * _unit(size, graph))
    return astype(loc + scale * standard, kind, name=name)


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
    if type(low) is int and type(high) is int and low >= high:
        raise ValueError(f"randint: low must be under high, but they are {low} and {high}")
    first, end = broadcast_arrays(as_tensor(low, int64), as_tensor(high, int64))
    size = first.shape if size is None else _sizes(size)
    high_bits, middle_bits, low_bits = (astype(_unit(size, graph) * 2**21, int64) for _ in range(3))
    bits = high_bits << 42 | middle_bits << 21 | low_bits
    return astype(broadcast_to(first + bits % (end - first), size), dtype, name=name)


def bernoulli(
    p: TensorLike = 0.5,
    size: Sizes | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """True with probability `p`."""
    size, (p,) = _parameters(size, p)
    return record("less", [_unit(size, graph), p], name)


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
    scores = moveaxis(as_tensor(logits, float32), axis, -1)
    if size is not None:
        scores = broadcast_to(scores, [*_sizes(size), scores.shape[-1]])
    gumbel = -log(-log(maximum(_unit(scores.shape, graph), 2.0**-25)))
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
    return where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0, name=name)
