"""Where an array's elements lie in its storage, and how they are read and written there.

A storage is dense and in C order. A window on it is an offset and strides, counted in elements. A
root is an ndarray of the storage's shape, which may have gaps.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from .. import ops
from .._graph.tensor import Tensor

Ints: TypeAlias = tuple[int, ...]
# Overlapping windows of up to this many elements are read as slices, which fuse with what follows.
_MAX_STACKED = 32


class Window(NamedTuple):
    """The elements of a storage that an array has."""

    offset: int
    shape: Ints
    strides: Ints


def dense_strides(shape: Sequence[int]) -> Ints:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _unravelled(offset: int, shape: Sequence[int]) -> list[int]:
    return [offset // step % n for step, n in zip(dense_strides(shape), shape, strict=True)]


def _merged(axes: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Extents and strides, with each run of axes that steps evenly as one."""
    merged: list[tuple[int, int]] = []
    for n, stride in axes:
        if merged and merged[-1][1] == n * stride:
            n *= merged.pop()[0]
        merged.append((n, stride))
    return merged


def reshaped_strides(shape: Ints, strides: Ints, new_shape: Ints) -> Ints | None:
    """None where NumPy's reshape makes a copy."""
    if 0 in shape:
        return dense_strides(new_shape)
    runs = _merged([axis for axis in zip(shape, strides, strict=True) if axis[0] > 1])
    found, left, stride = [], 1, 1
    for n in reversed(new_shape):
        if left == 1 and n > 1:
            left, stride = runs.pop()
        if left % n:
            return None
        found.append(stride)
        left, stride = left // n, stride * n
    return tuple(reversed(found))


def overlap(window: Window) -> float:
    """How many elements it has for each that it spans, apart from axes that it broadcasts."""
    axes = [(n, abs(s)) for n, s in zip(window.shape, window.strides, strict=True) if s]
    if 0 in window.shape:
        return 0
    return math.prod(n for n, _ in axes) / (1 + sum((n - 1) * stride for n, stride in axes))


def with_strides(shape: Ints, dtype: np.dtype[Any], strides: Ints | None) -> NDArray[Any]:
    """Fresh memory, which costs nothing until it is touched. Strides are in bytes."""
    if strides is None:
        return np.empty(shape, dtype)
    spans = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, spans)) + dtype.itemsize, np.uint8)
    return np.ndarray(shape, dtype, memory, -sum(min(span, 0) for span in spans), strides)


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def windowed(root: NDArray[Any], window: Window) -> NDArray[Any]:
    """That view of the root."""
    offset, shape, strides = window
    if 0 in shape:
        return np.empty(shape, root.dtype)
    if root.flags.c_contiguous:
        return as_strided(root.reshape(-1)[offset:], shape, [s * root.itemsize for s in strides])

    def place(position: int) -> int:
        return sum(map(operator.mul, _unravelled(position, root.shape), root.strides))

    first = root[tuple(slice(i, i + 1) for i in _unravelled(offset, root.shape))]
    return as_strided(first, shape, [place(offset + s) - place(offset) for s in strides])


def located(view: NDArray[Any], root: NDArray[Any]) -> Window | None:
    """The window that gives this view of the root, if there is one."""
    if view.dtype != root.dtype:
        return None
    if not view.size:
        return Window(0, view.shape, dense_strides(view.shape))
    axes = [(root.itemsize, root.size, 1)]
    if not root.flags.c_contiguous:
        axes = sorted(zip(root.strides, root.shape, dense_strides(root.shape), strict=True))[::-1]

    def position(place: int) -> int | None:
        found = 0
        for stride, n, step in axes:
            index, place = divmod(place, stride) if n > 1 and stride else (0, place)
            if not 0 <= index < n:
                return None
            found += index * step
        return None if place else found

    start = address(view) - address(root)
    if (offset := position(start)) is None:
        return None
    strides, low, high = [], offset, offset
    for n, stride, unit in zip(view.shape, view.strides, dense_strides(view.shape), strict=True):
        second = position(start + stride) if n > 1 else offset + unit
        if second is None:
            return None
        span = (n - 1) * (second - offset)
        if position(start + (n - 1) * stride) != offset + span:
            return None
        strides.append(second - offset)
        low, high = low + min(span, 0), high + max(span, 0)
    return Window(offset, view.shape, tuple(strides)) if low >= 0 and high < root.size else None


class Arrangement:
    """How an ndarray lies in its memory, from which a storage for its like is made."""

    def __init__(self, like: NDArray[Any]) -> None:
        self._key, self._order = (slice(None),) * like.ndim, tuple(range(like.ndim))
        if not like.flags.c_contiguous:
            self._key = tuple(
                slice(None, None, 1 if s > 0 else -1) if s else slice(1) for s in like.strides
            )
            self._order = tuple(sorted(self._order, key=lambda axis: -abs(like.strides[axis])))
        root = like[self._key].transpose(self._order) if like.ndim else like
        self.spacing = None if root.flags.c_contiguous else root.strides
        self.window = None if like.flags.c_contiguous else located(like, root)
        if self.window is None and not like.flags.c_contiguous:  # it overlaps itself
            self._key, self._order = (slice(None),) * like.ndim, tuple(range(like.ndim))
            self.spacing = None

    def root(self, x: Any) -> Any:
        """An ndarray or a tensor of that shape, as the storage holds it."""
        return x if self.window is None else x[self._key].transpose(self._order)


class _Slices(NamedTuple):
    """A window as one slice for each axis of the storage, once that has the shape `frame`."""

    frame: Ints
    key: tuple[slice, ...]
    counts: Ints
    order: Ints  # the frame's axes, in the window's order


def _slices_in(frame: Ints, offset: int, axes: Sequence[tuple[int, int]]) -> _Slices | None:
    units, starts = dense_strides(frame), _unravelled(offset, frame)
    key, counts, owners = [slice(i, i + 1) for i in starts], [1] * len(frame), []
    for n, stride in axes:
        axis = next(axis for axis, unit in enumerate(units) if unit <= abs(stride))
        step, rest = divmod(stride, units[axis])
        last = starts[axis] + (n - 1) * step
        if rest or axis in owners or not 0 <= last < frame[axis]:
            return None
        stop = last + (1 if step > 0 else -1)
        key[axis], counts[axis] = slice(starts[axis], None if stop < 0 else stop, step), n
        owners.append(axis)
    for axis, n in enumerate(frame):
        if counts[axis] == n and key[axis].start == 0:
            key[axis] = slice(None)
    places = iter(owners)
    order = tuple(next(places) if axis in owners else axis for axis in range(len(frame)))
    return _Slices(frame, tuple(key), tuple(counts), order)


def _slices(whole: Ints, window: Window) -> _Slices | None:
    axes = [(n, s) for n, s in zip(window.shape, window.strides, strict=True) if n > 1 and s]
    found = _slices_in(whole, window.offset, axes) or _slices_in(
        whole, window.offset, _merged(axes)
    )
    if found is not None:
        return found
    # The storage may have been reshaped first, to a shape that the strides give away.
    frame, left = [], math.prod(whole)
    for stride in sorted((abs(stride) for _, stride in axes), reverse=True)[:-1]:
        frame.append(left // math.gcd(left, stride))
        left //= frame[-1]
    return _slices_in((*frame, left), window.offset, axes)


def _shaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor if tensor._type[1] == list(shape) else tensor.reshape(shape)


def spread(value: Tensor, shape: Ints) -> Tensor:
    """The value in the shape of what it is assigned to. It may have spare leading axes of 1."""
    given = tuple(value.shape)
    while len(given) > len(shape) and given[0] == 1:
        given = given[1:]
    return (
        _shaped(value, given) if given == shape else ops.broadcast_to(_shaped(value, given), shape)
    )


def _permuted(tensor: Tensor, order: Sequence[int]) -> Tensor:
    return tensor if list(order) == sorted(order) else tensor.transpose(order)


def _positions(window: Window) -> Tensor:
    grids = ops.indices(window.shape, "int32", sparse=True)
    steps = (grid * stride for grid, stride in zip(grids, window.strides, strict=True))
    return ops.asarray(sum(steps, window.offset))


def get(whole: Tensor, window: Window) -> Tensor:
    """The window's elements of a storage's tensor."""
    offset, shape, strides = window
    if 0 in shape:
        return ops.zeros(shape, whole.dtype)
    if (found := _slices(tuple(whole.shape), window)) is not None:
        part = _permuted(_shaped(whole, found.frame)[found.key], found.order)
        distinct = tuple(n if stride else 1 for n, stride in zip(shape, strides, strict=True))
        part = _shaped(part, distinct)
        return part if distinct == shape else ops.broadcast_to(part, shape)
    repeated = [i for i, s in enumerate(strides) if shape[i] > 1 and s in strides[:i]]
    if not repeated or math.prod(shape[axis] for axis in repeated) > _MAX_STACKED:
        return ops.take(whole.ravel(), _positions(window), mode="clip")
    axis = repeated[-1]
    rest = shape[:axis] + shape[axis + 1 :], strides[:axis] + strides[axis + 1 :]
    parts = [get(whole, Window(offset + i * strides[axis], *rest)) for i in range(shape[axis])]
    return ops.stack(parts, axis)


def put(whole: Tensor, window: Window, part: Tensor) -> Tensor:
    """A storage's tensor, with `part` in the window."""
    shape = tuple(whole.shape)
    if 0 in window.shape:
        return whole
    found = _slices(shape, window)
    if found is None or math.prod(found.counts) != part.size:
        return whole.ravel().at[_positions(window).ravel()].set(part.ravel()).reshape(shape)
    part = _shaped(part, [found.counts[axis] for axis in found.order])
    part = _permuted(part, np.argsort(found.order).tolist())
    if found.counts == found.frame:
        return _shaped(part[found.key], shape)
    return _shaped(_shaped(whole, found.frame).at[found.key].set(part), shape)
