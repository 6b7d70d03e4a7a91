"""New tensors. They belong to `graph`, or else to whichever graph comes to use them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._base.limits import MAX_RANK
from .._base.types import DType, DTypeLike, as_dtype, default_float, int64
from .._graph.promotion import _holds_tensors, as_tensor, result_type
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._compose import as_size, checked, counting, finished, is_known, larger, operand
from ._numerics import difference, log_ratio, whole_steps
from .elementwise import ceil, exp, floor, log, power, sign
from .logic import isfinite, where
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


def _or_float(dtype: DTypeLike | None) -> DType:
    return default_float() if dtype is None else as_dtype(dtype)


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


def _range_length(start: Any, stop: Any, step: Any, dtype: DType) -> int:
    symbolic = [result_type(bound).kind for bound in (start, stop) if not is_known(bound)]
    if not is_known(step) or "f" in symbolic:
        span = difference(as_tensor(stop), as_tensor(start), dtype)
        return larger(as_size(as_tensor(ceil(span / as_tensor(step, dtype)), int64)), 0)
    (first, early), (last, late) = (
        (as_size(bound), 0.0) if result_type(bound).kind != "f" else (0, float(bound))
        for bound in (start, stop)
    )
    attrs = {"span": last - first, "offset": late - early, "step": float(step)}
    return as_size(record("range_length", [], **attrs))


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
        kind = _or_float(dtype)
        exact = np.arange(start, stop, step, dtype=kind.dtype if kind.kind in "iu" else np.float64)
        return _made(as_tensor(exact, kind), None, graph, name)
    kind = result_type(start, stop, step, default_float())
    values = as_tensor(counting(_range_length(start, stop, step, kind)), kind) * as_tensor(
        step, kind
    ) + as_tensor(start, kind)
    return _made(values, dtype, graph, name)


def _spaced(
    start: TensorLike, stop: TensorLike, num: int, endpoint: bool, is_integer: bool
) -> tuple[Tensor, Tensor]:
    dtype = result_type(start, stop, 0.0)
    wide, gaps = dtype.compute, larger(num - 1 if endpoint else num, 1)
    are_integers = all(result_type(end).kind in "iu" for end in (start, stop))
    first, last = broadcast_arrays(
        *(as_tensor(x, None if are_integers else wide) for x in (start, stop))
    )
    turns = counting(num, 0, first.ndim + 1, int64)
    span, has_step = difference(last, first, wide), operand(num) > int(endpoint)
    if is_integer and are_integers and not dtype.is_double:
        values = whole_steps(first, last, turns, gaps)
        return values, as_tensor(where(has_step, span / gaps, math.nan), dtype)
    first, last = as_tensor(first, wide), as_tensor(last, wide)
    # Ends so far apart that their difference overflows are halved for the while.
    unit = 2 - as_tensor(isfinite(span), wide.real)
    step = where(isfinite(span), span, last / 2 - first / 2) / gaps
    values = (first / unit + as_tensor(turns, wide.real) * step) * unit
    values = where(turns == gaps, last, values)
    values = floor(values) if is_integer else as_tensor(values, dtype)
    return values, as_tensor(where(has_step, step * unit, math.nan), dtype)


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
        values, step = _spaced(start, stop, num, endpoint, is_integer)
    else:
        exact, spacing = np.linspace(ends[0], ends[1], num, endpoint, retstep=True)
        values, step = (
            as_tensor(np.floor(exact) if is_integer else exact, dtype),
            as_tensor(spacing),
        )
    values = _made(moveaxis(values, 0, axis), dtype, graph, name)
    return (values, _made(step, None, graph, None)) if retstep else values


def _from_numpy(space: Callable[..., Any], *arguments: Any, dtype: DTypeLike | None) -> Tensor:
    """For constants, since a power would magnify the rounding of a float32 exponent."""
    counting(as_size(arguments[2]))  # refuses a count that is negative or past the limit
    with np.errstate(all="ignore"):
        return as_tensor(space(*arguments), dtype)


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
    if _holds_tensors([start, stop, num, base]):
        kind = result_type(start, stop, base, 0.0) if dtype is None else as_dtype(dtype)
        first, last = (as_tensor(x, result_type(start, stop, 0.0).compute) for x in (start, stop))
        return _made(
            power(base, linspace(first, last, num, endpoint, axis=axis)), kind, graph, name
        )
    values = _from_numpy(np.logspace, start, stop, num, endpoint, base, None, axis, dtype=dtype)
    return _made(values, None, graph, name)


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
    if not _holds_tensors([start, stop, num]):
        values = _from_numpy(np.geomspace, start, stop, num, endpoint, None, axis, dtype=dtype)
        return _made(values, None, graph, name)
    kind = result_type(start, stop, default_float())
    first, last = broadcast_arrays(as_tensor(start, kind), as_tensor(stop, kind))
    first = checked(first, (first == 0) | (last == 0), ValueError, "geomspace: an end is zero")
    turn = sign(first)
    growth = log(last / first) if kind.kind == "c" else log_ratio(last * turn, first * turn)
    shares = linspace(as_tensor(0, kind.real), 1, num, endpoint)[(..., *[None] * first.ndim)]
    # From the nearer end, so that both ends are exact and no factor overflows.
    is_early = shares <= 0.5
    factors = exp(where(is_early, shares, shares - 1) * growth)
    return _made(moveaxis(where(is_early, first, last) * factors, 0, axis), dtype, graph, name)


def _diagonal_numbers(rows: int, columns: int | None) -> Tensor:
    return counting(rows if columns is None else columns, 1, 2) - counting(rows, 0, 2)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Ones on diagonal `k`, and zeros elsewhere."""
    return _made(_diagonal_numbers(N, M) == k, _or_float(dtype), graph, name)


def identity(
    n: int, dtype: DTypeLike | None = None, *, graph: Graph | None = None, name: str | None = None
) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype, graph=graph, name=name)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    graph: Graph | None = None,
    name: str | None = None,
) -> Tensor:
    """Ones on and below diagonal `k`, and zeros above."""
    return _made(_diagonal_numbers(N, M) <= k, _or_float(dtype), graph, name)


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
