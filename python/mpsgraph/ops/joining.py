"""Splitting tensors, and the ways of joining them that `concatenate` and `stack` underlie."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._base.types import DTypeLike
from .._graph.promotion import _holds_tensors, as_tensor
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._compose import checked, extent_of, finished, is_known, operand, repeats, sliced, smaller
from .gather import take
from .shapes import broadcast_to, concatenate, moveaxis, ravel

__all__ = [
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block",
    "column_stack",
    "delete",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "insert",
    "split",
    "unstack",
    "vsplit",
    "vstack",
]


def _at_least(rank: int, x: TensorLike) -> Tensor:
    x = as_tensor(x)
    if rank == 3 and x.ndim in (1, 2):
        x = x[..., None]
    return x[(None,) * (rank - x.ndim)]


def _each_at_least(rank: int, arys: Sequence[TensorLike], name: str | None) -> Any:
    results = tuple(finished(_at_least(rank, x), name) for x in arys)
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: TensorLike, name: str | None = None) -> Any:
    """Each operand with at least one axis."""
    return _each_at_least(1, arys, name)


def atleast_2d(*arys: TensorLike, name: str | None = None) -> Any:
    """Each operand with at least two axes; a vector becomes a row."""
    return _each_at_least(2, arys, name)


def atleast_3d(*arys: TensorLike, name: str | None = None) -> Any:
    """Each operand with at least three axes: (N,) as (1, N, 1), and (M, N) as (M, N, 1)."""
    return _each_at_least(3, arys, name)


def hstack(
    tup: Iterable[TensorLike], *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Joined along the second axis, or along the only one."""
    parts = [_at_least(1, x) for x in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype, name=name)


def vstack(
    tup: Iterable[TensorLike], *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Joined along the first axis, with vectors as rows."""
    return concatenate([_at_least(2, x) for x in tup], 0, dtype=dtype, name=name)


def dstack(tup: Iterable[TensorLike], *, name: str | None = None) -> Tensor:
    """Joined along the third axis, after `atleast_3d`."""
    return concatenate([_at_least(3, x) for x in tup], 2, name=name)


def column_stack(tup: Iterable[TensorLike], *, name: str | None = None) -> Tensor:
    """Joined along the second axis, with vectors as columns."""
    parts = [_at_least(1, x) for x in tup]
    return concatenate([x[:, None] if x.ndim == 1 else x for x in parts], 1, name=name)


def block(arrays: Any, *, name: str | None = None) -> Tensor:
    """Nested lists of blocks, joined from the last axis outwards."""

    def leaves(item: Any, depth: int) -> list[tuple[int, int]]:
        if not isinstance(item, list):
            return [(depth, as_tensor(item).ndim)]
        return [leaf for part in item for leaf in leaves(part, depth + 1)]

    def joined(item: Any, levels: int) -> Tensor:
        if levels == 0:
            return as_tensor(item)[(None,) * (rank - as_tensor(item).ndim)]
        return concatenate([joined(part, levels - 1) for part in item], -levels)

    found = leaves(arrays, 0)
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("block: needs blocks that are all nested equally deep")
    rank = max(map(max, found))
    return finished(joined(arrays, found[0][0]), name)


def append(
    arr: TensorLike, values: TensorLike, axis: int | None = None, *, name: str | None = None
) -> Tensor:
    """`concatenate([arr, values], axis)`."""
    return concatenate([arr, values], axis, name=name)


def _constant_places(op: str, obj: Any, extent: int) -> Any:
    if _holds_tensors(obj) or not is_known(extent):
        raise TypeError(f"{op}: several positions must be constants, on an axis of known extent")
    return obj


def delete(
    arr: TensorLike, obj: Any, axis: int | None = None, *, name: str | None = None
) -> Tensor:
    """Without the elements at an integer, or at a constant slice, list or mask, along an axis."""
    x, axis = (ravel(arr), 0) if axis is None else (as_tensor(arr), axis)
    extent = extent_of("delete", x, axis)
    if isinstance(obj, int | np.integer):
        at = _position("delete", obj, extent, extent)
        return concatenate([sliced(x, axis, 0, at), sliced(x, axis, at + 1)], axis, name=name)
    obj = _constant_places("delete", obj, extent)
    return take(x, np.delete(np.arange(extent), obj), axis, name=name)


def _position(op: str, index: Any, extent: int, limit: int) -> Any:
    index = operand(index) if isinstance(index, int) else int(index)
    at = index + (index < 0) * operand(extent)
    message = f"{op}: the position is out of range"
    return checked(at, (at < 0) | (at >= operand(limit)), IndexError, message)


def insert(
    arr: TensorLike,
    obj: Any,
    values: TensorLike,
    axis: int | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """With `values` before an integer position, or before each of several constant ones."""
    x, axis = (ravel(arr), 0) if axis is None else (as_tensor(arr), axis)
    extent, new = extent_of("insert", x, axis), as_tensor(values, x.dtype)
    new, shape = new[(None,) * (x.ndim - new.ndim)], list(x.shape)
    if isinstance(obj, int | np.integer):
        at, new = _position("insert", obj, extent, extent + 1), moveaxis(new, 0, axis)
        shape[axis] = new.shape[axis]
        parts = [sliced(x, axis, 0, at), broadcast_to(new, shape), sliced(x, axis, at)]
        return concatenate(parts, axis, name=name)
    obj = _constant_places("insert", obj, extent)
    count = len(range(extent)[obj]) if isinstance(obj, slice) else np.size(obj)
    shape[axis] = count = new.shape[axis] if count == 1 else count
    order = np.insert(np.arange(extent), obj, np.arange(extent, extent + count))
    return take(concatenate([x, broadcast_to(new, shape)], axis), order, axis, name=name)


def array_split(
    ary: TensorLike, indices_or_sections: Any, axis: int = 0, *, name: str | None = None
) -> list[Tensor]:
    """Cut at these positions, or into this many parts, of which the first may be one longer."""
    x = as_tensor(ary)
    if isinstance(indices_or_sections, Iterable) and getattr(indices_or_sections, "ndim", 1) > 0:
        cuts = list(indices_or_sections)
    elif (count := repeats("split", "the number of parts", indices_or_sections)) > 0:
        length, longer = divmod(extent_of("split", x, axis), count)
        cuts = [length * i + smaller(i, longer) for i in range(1, count)]
    else:
        raise ValueError("split: the number of parts must be at least 1")
    bounds = itertools.pairwise([None, *cuts, None])
    return [finished(sliced(x, axis, start, stop), name) for start, stop in bounds]


def split(
    ary: TensorLike, indices_or_sections: Any, axis: int = 0, *, name: str | None = None
) -> list[Tensor]:
    """Cut at these positions, or into this many equal parts."""
    x, count = as_tensor(ary), indices_or_sections
    if isinstance(count, int | np.integer) and is_known(count) and count > 0:
        is_uneven = operand(extent_of("split", x, axis) % int(count)) != 0
        message = f"split: axis {axis} of shape {x.shape} has no {count} equal parts"
        x = checked(x, is_uneven, ValueError, message)
    return array_split(x, count, axis, name=name)


def hsplit(ary: TensorLike, indices_or_sections: Any, *, name: str | None = None) -> list[Tensor]:
    """`split` along the second axis, or along the only one."""
    return split(ary, indices_or_sections, int(as_tensor(ary).ndim > 1), name=name)


def vsplit(ary: TensorLike, indices_or_sections: Any, *, name: str | None = None) -> list[Tensor]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections, 0, name=name)


def dsplit(ary: TensorLike, indices_or_sections: Any, *, name: str | None = None) -> list[Tensor]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2, name=name)


def unstack(x: TensorLike, /, *, axis: int = 0, name: str | None = None) -> tuple[Tensor, ...]:
    """The slices along an axis, whose extent must be known."""
    x = as_tensor(x)
    count = repeats("unstack", f"axis {axis} of shape {x.shape}", extent_of("unstack", x, axis))
    return tuple(record("select", [x], name, axis=axis, index=i) for i in range(count))
