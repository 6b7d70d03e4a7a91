"""New tensors. They belong to `graph`, or else to whichever graph comes to use them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._base.limits import MAX_RANK
from .._base.types import DTypeLike, as_dtype, float32, int64
from .._graph.promotion import _holds_tensors, as_tensor, promote, result_type
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._compose import as_size, checked, counting, finished, is_known, larger, operand
from .elementwise import ceil, floor, log, power
from .logic import where
from .shapes import Sizes, _sizes, broadcast_arrays, broadcast_to, moveaxis, reshape, stack

if TYPE_CHECKING:
    from .._graph.graph import Graph

__all__ = [
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "geomspace",
    "identity",
    "indices",
    "ix_",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]


def _made(x: Tensor, dtype: DTypeLike | None, graph: Graph | None, name: str | None) -> Tensor:
    return finished(x if graph is None else graph._adopt(x), name, dtype)


def asarray(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """A tensor of an array, a number or nested lists, which may hold tensors."""
    x = as_tensor(a, dtype)
    return x if graph is None and name is None else _made(x, None, graph, name)


ascontiguousarray = asanyarray = asarray


def array(
    object: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    ndmin: int = 0,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Like `asarray`, but always a new tensor, with at least `ndmin` axes."""
    x = as_tensor(object, dtype)
    if ndmin > MAX_RANK:
        raise ValueError(f"array: ndmin is {ndmin}, past the limit of {MAX_RANK} on a rank")
    return _made(x[(None,) * (ndmin - x.ndim)] if ndmin else x, None, graph, name)


def copy(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The same value, which item assignment to `a` leaves alone."""
    return finished(as_tensor(a), name)


def full(
    shape: Sizes,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """`fill_value`, broadcast to a shape."""
    value = as_tensor(fill_value, dtype)
    return record("broadcast_to", [value], name, graph=graph, shape=_sizes(shape))


def zeros(
    shape: Sizes,
    dtype: DTypeLike | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, of float32 by default."""
    return full(shape, 0.0, dtype, graph=graph, name=name)


def ones(
    shape: Sizes,
    dtype: DTypeLike | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Ones, of float32 by default."""
    return full(shape, 1.0, dtype, graph=graph, name=name)


def full_like(
    a: TensorLike,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """`fill_value` in the shape and type of `a`, unless they are given."""
    a = as_tensor(a)
    value = as_tensor(fill_value, a.dtype if dtype is None else dtype)
    if shape is None and a.shape.rank is None:
        return record("broadcast_like", [value, a], name)
    return full(a.shape if shape is None else shape, value, graph=a.graph, name=name)


def zeros_like(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros in the shape and type of `a`, unless they are given."""
    return full_like(a, 0, dtype, shape=shape, name=name)


def ones_like(
    a: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    name: str | None = None,
) -> Tensor:
    """Ones in the shape and type of `a`, unless they are given."""
    return full_like(a, 1, dtype, shape=shape, name=name)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """From `start` up to but without `stop`. The bounds may be symbolic sizes or scalar tensors."""
    start, stop, step = (0, start, step) if stop is None else (start, stop, step)
    step = 1 if step is None else step
    if is_known(step) and step == 0:
        raise ValueError("arange: the step cannot be zero")
    if result_type(start, stop, step).kind != "f":
        start, stop, step = as_size(start), as_size(stop), as_size(step)
        turns = counting(larger(-((start - stop) // step), 0), dtype=int64)
        turns = checked(turns, operand(step) == 0, ValueError, "arange: the step cannot be zero")
        is_plain = is_known(start, step) and (start, step) == (0, 1)
        return _made(turns if is_plain else turns * step + start, dtype, graph, name)
    if is_known(start, stop, step):
        count = max(math.ceil((float(stop) - float(start)) / float(step)), 0)
        counting(count)  # refuses a count past the limit
        kind = float32 if dtype is None else as_dtype(dtype)
        values = np.arange(start, stop, step, dtype=kind.dtype if kind.kind in "iu" else np.float64)
        return _made(as_tensor(values, kind), None, graph, name)
    start, stop, step = (as_tensor(value, float32) for value in (start, stop, step))
    count = larger(as_size(as_tensor(ceil((stop - start) / step), int64)), 0)
    return _made(as_tensor(counting(count), float32) * step + start, dtype, graph, name)


def _spaced(start: TensorLike, stop: TensorLike, num: int, endpoint: bool) -> tuple[Tensor, Tensor]:
    dtype = result_type(start, stop, float32)
    first, last = broadcast_arrays(as_tensor(start, dtype), as_tensor(stop, dtype))
    gaps = num - 1 if endpoint else num
    turns = counting(num, 0, first.ndim + 1)
    values = first + as_tensor(turns, float32) * ((last - first) / larger(gaps, 1))
    if endpoint:
        values = where(turns == larger(gaps, 1), last, values)
    return values, where(operand(gaps) > 0, (last - first) / larger(gaps, 1), math.nan)


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Any:
    """`num` evenly spaced values, and their spacing too if `retstep`."""
    ends: list[Any] = [start, stop]
    num, is_integer = as_size(num), dtype is not None and as_dtype(dtype).kind in "iu"
    counting(num)  # refuses a count that is negative or past the limit
    if _holds_tensors([*ends, num]):
        values, step = _spaced(start, stop, num, endpoint)
        values = floor(values) if is_integer else values
    else:
        exact, spacing = np.linspace(ends[0], ends[1], num, endpoint, retstep=True)
        values, step = (
            as_tensor(np.floor(exact) if is_integer else exact, dtype),
            as_tensor(spacing),
        )
    values = _made(moveaxis(values, 0, axis), dtype, graph, name)
    return (values, _made(step, None, graph, None)) if retstep else values


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """`base` to the power of `linspace`."""
    values = power(base, linspace(start, stop, num, endpoint, axis=axis))
    return _made(values, dtype, graph, name)


def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """A geometric progression from `start` to `stop`."""
    first, last = promote(as_tensor(start, result_type(start, float32)), stop)
    ratios = logspace(0.0, log(last / first), num, endpoint, math.e)
    return _made(moveaxis(first * ratios, 0, axis), dtype, graph, name)


def _diagonal_numbers(rows: int, columns: int | None) -> Tensor:
    return counting(rows if columns is None else columns, 1, 2) - counting(rows, 0, 2)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float32,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Ones on diagonal `k`, and zeros elsewhere."""
    return _made(_diagonal_numbers(N, M) == k, dtype, graph, name)


def identity(
    n: int, dtype: DTypeLike | None = None, *, graph: Graph | None = None, name: str | None = None
) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=float32 if dtype is None else dtype, graph=graph, name=name)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float32,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Ones on and below diagonal `k`, and zeros above."""
    return _made(_diagonal_numbers(N, M) <= k, dtype, graph, name)


def meshgrid(
    *xi: TensorLike,
    copy: bool = True,
    sparse: bool = False,
    indexing: Literal["xy", "ij"] = "xy",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Each vector spread over the grid that they span. With "xy" the first two axes swap."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = []
    for vector, axis in zip(map(as_tensor, xi), axes, strict=True):
        lines.append(reshape(vector, [vector.size if i == axis else 1 for i in range(len(xi))]))
    return tuple(finished(x, name) for x in (lines if sparse else broadcast_arrays(*lines)))


def ix_(*args: TensorLike, name: str | None = None) -> tuple[Tensor, ...]:
    """Integer vectors, shaped so that indexing with them selects their cross product."""
    masks = [not _holds_tensors(arg) and np.asarray(arg).dtype == np.bool_ for arg in args]
    vectors: list[Any] = list(args)
    vectors = [np.flatnonzero(v) if mask else v for v, mask in zip(vectors, masks, strict=True)]
    if any(as_tensor(vector).dtype.kind == "b" for vector in vectors):
        raise TypeError("ix_: the size depends on the data; use mg.flatnonzero(mask, size=...)")
    return meshgrid(*vectors, sparse=True, indexing="ij", name=name)


def indices(
    dimensions: Sizes,
    dtype: DTypeLike = int64,
    sparse: bool = False,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Any:
    """Each element's coordinates, along a new first axis; a tuple of lines if `sparse`."""
    shape = _sizes(dimensions)
    lines = [as_tensor(counting(n, axis, len(shape)), dtype) for axis, n in enumerate(shape)]
    if sparse:
        return tuple(_made(line, None, graph, name) for line in lines)
    grid = stack([broadcast_to(line, shape) for line in lines]) if lines else zeros(0, dtype)
    return _made(grid, None, graph, name)
