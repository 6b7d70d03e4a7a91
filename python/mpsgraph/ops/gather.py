"""Reading and writing elements by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from .._base.shapes import described
from .._base.types import int64
from .._graph.promotion import as_condition, as_tensor, promote
from .._graph.record import record
from .._graph.tensor import IndexMode, Tensor, TensorLike
from ._compose import checked, counting, extent_of, finished, smaller
from ._indexing import as_indices, with_item
from .logic import where
from .scans import cumsum
from .shapes import Sizes, _sizes, broadcast_arrays, moveaxis, ravel, reshape, stack

__all__ = [
    "choose",
    "dynamic_slice",
    "dynamic_update_slice",
    "fill_diagonal",
    "gather_nd",
    "place",
    "put",
    "put_along_axis",
    "putmask",
    "ravel_multi_index",
    "scatter",
    "scatter_nd",
    "take",
    "take_along_axis",
    "unravel_index",
]
Combine: TypeAlias = Literal["set", "add", "multiply", "minimum", "maximum"]


def _indices(op: str, indices: TensorLike, source: Tensor, axis: int, mode: str) -> Tensor:
    return as_indices(indices, extent_of(op, source, axis) if mode == "raise" else -1, axis)


def _assignable(op: str, a: Any) -> Tensor:
    if not isinstance(a, Tensor):
        raise TypeError(f"{op}: assigns to a tensor, not to {type(a).__name__}")
    return a


def take(
    a: TensorLike,
    indices: TensorLike,
    axis: int | None = None,
    *,
    mode: IndexMode = "raise",
    name: str | None = None,
) -> Tensor:
    """The elements at `indices` along an axis, or of the flattened tensor.

    Negative indices count from the end. One out of range makes the run raise IndexError, unless
    `mode` is "clip" (to the first or last element) or "wrap".
    """
    source = ravel(a) if axis is None else as_tensor(a)
    at = _indices("take", indices, source, axis or 0, mode)
    return record("take", [source, at], name, axis=axis or 0, mode=mode)


def take_along_axis(
    arr: TensorLike,
    indices: TensorLike,
    axis: int | None = -1,
    *,
    mode: IndexMode = "raise",
    name: str | None = None,
) -> Tensor:
    """Each row's elements at that row's `indices`, which have the tensor's rank."""
    source = ravel(arr) if axis is None else as_tensor(arr)
    at = _indices("take_along_axis", indices, source, axis or 0, mode)
    return record("take_along_axis", [source, at], name, axis=axis or 0, mode=mode)


def scatter(
    a: TensorLike,
    indices: TensorLike,
    values: TensorLike,
    axis: int = -1,
    *,
    combine: Combine = "set",
    mode: IndexMode = "raise",
    name: str | None = None,
) -> Tensor:
    """A copy with `values` at the places that `take_along_axis` reads.

    With repeated indices, "set" keeps the last value and the other ways to `combine` use them all.
    """
    a = as_tensor(a)
    inputs = [a, _indices("scatter", indices, a, axis, mode), as_tensor(values, a.dtype)]
    return record(
        "scatter_along_axis", inputs, name, axis=axis, combine=combine, mode=mode, last_wins=True
    )


def put_along_axis(
    arr: Tensor,
    indices: TensorLike,
    values: TensorLike,
    axis: int | None,
    *,
    mode: IndexMode = "raise",
    name: str | None = None,
) -> Tensor:
    """`scatter` as an item assignment to `arr`. Also returns the new value."""
    source = _assignable("put_along_axis", arr)
    if axis is None:
        flat = scatter(ravel(source), indices, values, 0, mode=mode)
        arr._become(reshape(flat, source.shape, name=name))
    else:
        arr._become(scatter(source, indices, values, axis, mode=mode, name=name))
    return finished(arr, name)


def _cycled(values: TensorLike, like: Tensor, positions: Tensor) -> Tensor:
    return take(as_tensor(values, like.dtype), positions, mode="wrap")


def put(
    a: Tensor, ind: TensorLike, v: TensorLike, mode: IndexMode = "raise", *, name: str | None = None
) -> Tensor:
    """Assigns `v`, repeated as needed, at flat indices. Also returns the new value."""
    at = ravel(_indices("put", ind, ravel(_assignable("put", a)), 0, mode))
    return put_along_axis(a, at, _cycled(v, a, counting(at.size)), None, mode=mode, name=name)


def putmask(a: Tensor, mask: TensorLike, values: TensorLike, *, name: str | None = None) -> Tensor:
    """Assigns element n of `values`, repeated as needed, to each flat position n in the mask."""
    spread = _cycled(values, a, reshape(counting(_assignable("putmask", a).size), a.shape))
    a._become(where(reshape(mask, a.shape), spread, a))
    return finished(a, name)


def place(arr: Tensor, mask: TensorLike, vals: TensorLike, *, name: str | None = None) -> Tensor:
    """Assigns `vals` in turn, repeated as needed, where the mask is true."""
    turns = cumsum(as_condition(mask), dtype="int32") - 1
    return putmask(arr, mask, _cycled(vals, _assignable("place", arr), turns), name=name)


def fill_diagonal(a: Tensor, val: TensorLike, *, name: str | None = None) -> Tensor:
    """Assigns `val`, repeated as needed, where all coordinates are equal."""
    if _assignable("fill_diagonal", a).ndim < 2 or (
        a.ndim > 2 and len({*map(described, a.shape)} - {-1}) > 1
    ):
        raise ValueError(f"fill_diagonal: needs a matrix or equal extents, not shape {a.shape}")
    at = counting(smaller(a.shape[0], a.shape[1]))
    a._become(with_item(a, (at,) * a.ndim, _cycled(val, a, at)))
    return finished(a, name)


def _coordinates(op: str, indices: TensorLike) -> tuple[Tensor, ...]:
    points = moveaxis(as_indices(indices), -1, 0)
    if described(points.shape[0]) <= 0:
        raise ValueError(f"{op}: the last extent of the indices must be known and at least 1")
    return tuple(points)


def gather_nd(
    a: TensorLike, indices: TensorLike, *, mode: IndexMode = "raise", name: str | None = None
) -> Tensor:
    """`a[i, j, ...]`, where the last axis of `indices` holds `i, j, ...`."""
    return record("gather_nd", [as_tensor(a), *_coordinates("gather_nd", indices)], name, mode=mode)


def scatter_nd(
    a: TensorLike,
    indices: TensorLike,
    values: TensorLike,
    *,
    combine: Combine = "set",
    mode: IndexMode = "raise",
    name: str | None = None,
) -> Tensor:
    """A copy with `values` at the places that `gather_nd` reads, combined as in `scatter`."""
    a = as_tensor(a)
    inputs = [a, as_tensor(values, a.dtype), *_coordinates("scatter_nd", indices)]
    return record("scatter_nd", inputs, name, combine=combine, mode=mode, last_wins=True)


def choose(
    a: TensorLike, choices: Any, mode: IndexMode = "raise", *, name: str | None = None
) -> Tensor:
    """Each element from the choice that `a` names there."""
    at, *options = broadcast_arrays(a, *promote(*choices))
    at = as_tensor(at, int64) if at.dtype.kind == "b" else at
    if mode == "raise":
        at = checked(at, at < 0, IndexError, "choose: an index is negative")
    return finished(take_along_axis(stack(options), at[None], 0, mode=mode)[0], name)


def dynamic_slice(
    operand: TensorLike, start_indices: Sizes, slice_sizes: Sizes, *, name: str | None = None
) -> Tensor:
    """A window of a fixed shape whose place may change from run to run, or in a loop.

    As in `jax.lax`, a negative start counts from the end, and each is clamped so the window fits.
    """
    inputs = [as_tensor(value) for value in (operand, *_sizes(start_indices))]
    return record("dynamic_slice", inputs, name, shape=_sizes(slice_sizes))


def dynamic_update_slice(
    operand: TensorLike, update: TensorLike, start_indices: Sizes, *, name: str | None = None
) -> Tensor:
    """A copy with `update` in the window that `dynamic_slice` reads."""
    x = as_tensor(operand)
    starts = [as_tensor(start) for start in _sizes(start_indices)]
    return record("dynamic_update_slice", [x, as_tensor(update, x.dtype), *starts], name)


def unravel_index(
    indices: TensorLike, shape: Sizes, *, name: str | None = None
) -> tuple[Tensor, ...]:
    """The coordinates of flat indices, in C order."""
    rest, coordinates = as_indices(indices), []
    if rest.dtype.kind not in "iu":
        raise TypeError(f"unravel_index: indices are integers, not {rest.dtype}")
    rest = as_tensor(rest, int64)
    outside = (rest < 0) | (rest >= math.prod(_sizes(shape)))
    rest = checked(rest, outside, ValueError, "unravel_index: an index is out of range")
    for extent in reversed(_sizes(shape)):
        coordinates.append(finished(rest % extent, name))
        rest = rest // extent
    return tuple(reversed(coordinates))


def ravel_multi_index(
    multi_index: Sequence[TensorLike] | Tensor,
    dims: Sizes,
    mode: IndexMode = "raise",
    *,
    name: str | None = None,
) -> Tensor:
    """The flat indices of coordinates, in C order."""
    extents, flat = _sizes(dims), as_tensor(0)
    if len(multi_index) != len(extents):
        raise ValueError(f"ravel_multi_index: needs {len(extents)} coordinates")
    for axis, (given, extent) in enumerate(zip(multi_index, extents, strict=True)):
        at = as_indices(given)
        if mode == "raise":
            message = "ravel_multi_index: a coordinate is out of range"
            at = checked(at, (at < 0) | (at >= extent), ValueError, message)
        how = "clip" if mode == "raise" else mode
        flat = flat * extent + record("wrap_index", [at], extent=extent, mode=how, axis=axis)
    return finished(flat, name)
