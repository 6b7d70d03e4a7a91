"""The orders that values are stored in, as small programs that every device can run."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._base.types import DType

LAYOUTS = ("NCHW", "NHWC", "NC4HW4")
MAX_CACHED_CONVERSIONS = 128


class _Value(NamedTuple):
    """A value of a native graph. Data lies below tensors, so it records its few ops itself."""

    graph: _core.Graph
    key: int
    shape: list[int]

    @staticmethod
    def of(graph: _core.Graph, op: str, inputs: list[int], **attrs: Any) -> _Value:
        key, [(_, shape)] = graph.add(op, inputs, attrs, [], (op, "", ""))
        return _Value(graph, key, shape or [])

    def reshape(self, shape: Sequence[int]) -> _Value:
        return self.of(self.graph, "reshape", [self.key], shape=list(shape))

    def transpose(self, axes: Sequence[int]) -> _Value:
        return self.of(self.graph, "transpose", [self.key], axes=list(axes))

    def resized(self, axis: int, extent: int) -> _Value:
        """With one axis cut short, or padded with zeros."""
        attrs: dict[str, Any]
        if extent <= self.shape[axis]:
            attrs = {"axes": [axis], "starts": [0], "stops": [extent], "steps": [1]}
            return self.of(self.graph, "index", [self.key], **attrs)
        after = [extent - n if i == axis else 0 for i, n in enumerate(self.shape)]
        attrs = {"before": [0] * len(after), "after": after, "mode": "constant", "value": 0.0}
        return self.of(self.graph, "pad", [self.key], **attrs)


class Arrangement(NamedTuple):
    """Values of `shape`, seen as `axes`, with the channel axis cut into slices of `lanes`.

    `order` permutes the axes after that cut. The result lies in `rows`, `pitch` elements apart.
    """

    shape: tuple[int, ...]
    dtype: DType
    axes: tuple[int, ...]
    channel_axis: int
    lanes: int
    order: tuple[int, ...]
    rows: int = 1
    pitch: int | None = None

    @property
    def sliced(self) -> tuple[int, ...]:
        """The axes, with the channels as slices and lanes."""
        at = self.channel_axis
        return (*self.axes[:at], -(-self.axes[at] // self.lanes), self.lanes, *self.axes[at + 1 :])

    @property
    def row_size(self) -> int:
        """The elements in a row, without its padding."""
        return math.prod(self.sliced) // self.rows

    @property
    def stored_size(self) -> int:
        """The elements in memory, with all padding."""
        return self.rows * (self.pitch or self.row_size)

    def pack(self, values: _Value) -> _Value:
        """The memory for these values. Padding is zero."""
        at = self.channel_axis
        padded = values.reshape(self.axes).resized(at, self.sliced[at] * self.lanes)
        rows = padded.reshape(self.sliced).transpose(self.order).reshape([self.rows, self.row_size])
        return rows.resized(1, self.pitch or self.row_size).reshape([self.stored_size])

    def unpack(self, memory: _Value) -> _Value:
        """The values in this memory."""
        at, sliced = self.channel_axis, self.sliced
        rows = memory.reshape([self.rows, self.pitch or self.row_size]).resized(1, self.row_size)
        ordered = rows.reshape([sliced[axis] for axis in self.order])
        back = ordered.transpose([self.order.index(axis) for axis in range(len(sliced))])
        padded = back.reshape([*sliced[:at], sliced[at] * self.lanes, *sliced[at + 2 :]])
        return padded.resized(at, self.axes[at]).reshape(self.shape)

    def over(self, memory: _core.Array) -> _core.Array:
        """Flat memory as an array that feeds, outs and copies treat as its values."""
        return _core.packed(memory, *_conversions(self))

    def packed(self, values: _core.Array, context: _core.Context) -> _core.Array:
        """A packed copy of the values on that device."""
        return self.over(_conversions(self)[0].apply(context, values))


def _conversion(
    shape: tuple[int, ...], dtype: DType, convert: Callable[[_Value], _Value]
) -> _core.Conversion:
    graph = _core.Graph()
    source = _Value.of(graph, "placeholder", [], dtype=dtype.name, shape=list(shape))
    return _core.Conversion(_core.Program(graph, [source.key], [convert(source).key], []))


@functools.lru_cache(MAX_CACHED_CONVERSIONS)
def _conversions(arrangement: Arrangement) -> tuple[_core.Conversion, _core.Conversion]:
    return (
        _conversion(arrangement.shape, arrangement.dtype, arrangement.pack),
        _conversion((arrangement.stored_size,), arrangement.dtype, arrangement.unpack),
    )


@functools.lru_cache(MAX_CACHED_CONVERSIONS)
def channel_move(shape: tuple[int, ...], dtype: DType, to_last: bool) -> _core.Conversion:
    """From NCHW to NHWC, or back, at any rank."""
    last = len(shape) - 1
    order = (0, *range(2, last + 1), 1) if to_last else (0, last, *range(1, last))
    return _conversion(shape, dtype, lambda x: x.transpose(order))


def forget_conversions() -> None:
    """Drops the compiled conversions that no data is using."""
    _conversions.cache_clear()
    channel_move.cache_clear()


def check_layout(layout: str, shape: tuple[int, ...]) -> None:
    """Raises unless data of this shape can have that layout."""
    if layout not in LAYOUTS:
        raise ValueError(f"there is no layout {layout!r}; there are {', '.join(LAYOUTS)}")
    if layout != "NCHW" and len(shape) < 2:
        raise ValueError(f"{layout} needs a batch and a channel axis, but the shape is {shape}")


def nc4hw4(shape: tuple[int, ...], dtype: DType) -> Arrangement:
    """Slice-major: slices, batch, the spatial axes, lanes."""
    check_layout("NC4HW4", shape)
    return Arrangement(shape, dtype, (*shape[:2], math.prod(shape[2:])), 1, 4, (1, 0, 3, 2))
