"""Repeating, reversing, rolling and regrouping elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from .._base.shapes import described
from .._graph.promotion import _holds_tensors, as_tensor
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import (
    as_size,
    axis_index,
    axis_indices,
    checked,
    counting,
    extent_of,
    finished,
    larger,
    of_rank,
    operand,
    size_for,
    sliced,
)
from .creation import zeros
from .gather import take
from .reduction import _listed
from .scans import cumsum
from .shapes import (
    Sizes,
    _sizes,
    broadcast_to,
    concatenate,
    expand_dims,
    moveaxis,
    ravel,
    reshape,
    stack,
    swapaxes,
    transpose,
)

__all__ = [
    "batch_to_space",
    "depth_to_space",
    "flip",
    "fliplr",
    "flipud",
    "repeat",
    "resize",
    "roll",
    "rot90",
    "sliding_window_view",
    "space_to_batch",
    "space_to_depth",
    "tile",
]

Layout: TypeAlias = Literal["NCHW", "NHWC"]

# Windows up to this long are stacked slices, which fuse; longer ones are gathered.
_SHORT_WINDOW = 16


def flip(m: TensorLike, axis: Axes = None, *, name: str | None = None) -> Tensor:
    """Reversed along these axes, or along all."""
    return record("flip", [as_tensor(m)], name, axes=_listed(axis))


def flipud(m: TensorLike, *, name: str | None = None) -> Tensor:
    """Reversed along the first axis."""
    return flip(m, 0, name=name)


def fliplr(m: TensorLike, *, name: str | None = None) -> Tensor:
    """Reversed along the second axis."""
    return flip(m, 1, name=name)


def rot90(
    m: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1), *, name: str | None = None
) -> Tensor:
    """Turned `k` times by a right angle, from the first of `axes` towards the second."""
    first, second = axis_indices("rot90", axes, as_tensor(m).ndim)
    flipped = flip(m, [[], [second], [first, second], [first]][k % 4])
    return finished(swapaxes(flipped, first, second) if k % 2 else flipped, name)


def _rolled(x: Tensor, shift: Any, axis: int) -> Tensor:
    extent = extent_of("roll", x, axis)
    if isinstance(shift, Tensor):
        return take(x, counting(extent) - as_tensor(shift, "int64") % extent, axis, mode="wrap")
    cut = -as_size(shift) % larger(extent, 1)
    return concatenate([sliced(x, axis, cut), sliced(x, axis, 0, cut)], axis)


def roll(a: TensorLike, shift: Sizes, axis: Axes = None, *, name: str | None = None) -> Tensor:
    """Shifted along axes, or in flat order; what leaves one end enters the other."""
    x, shifts, axes = as_tensor(a), _sizes(shift), _listed(axis)
    if axes is None:
        return reshape(roll(ravel(x), shifts, 0), x.shape, name=name)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: {len(shifts)} shifts do not suit {len(axes)} axes")
    for i in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        x = _rolled(x, shifts[i % len(shifts)], axes[i % len(axes)])
    return finished(x, name)


def tile(A: TensorLike, reps: Sizes, *, name: str | None = None) -> Tensor:
    """The whole tensor, repeated so many times along each of the last axes."""
    x, repeats = as_tensor(A), _sizes(reps)
    x = x[(None,) * (len(repeats) - x.ndim)]
    return record("tile", [x], name, repeats=[1] * (x.ndim - len(repeats)) + repeats)


def resize(a: TensorLike, new_shape: Sizes, *, name: str | None = None) -> Tensor:
    """The elements in flat order, repeated or cut short to fill a shape. See also `interpolate`."""
    x, shape = ravel(a), zeros(new_shape).shape
    x = concatenate([x, zeros(larger(1 - x.size, 0), x.dtype)])  # nothing gives zeros
    return reshape(take(x, counting(math.prod(shape)), mode="wrap"), shape, name=name)


def _repeat_sources(repeats: Tensor, extent: int, size: int | None) -> Tensor:
    """For each element of the result, the position that it repeats."""
    counts = broadcast_to(of_rank("repeat", repeats, 1), [extent])
    if counts.dtype.kind not in "biu":
        raise TypeError(f"repeat: counts are integers, not {counts.dtype}")
    counts = checked(counts, counts < 0, ValueError, "repeat: a count is negative")
    size = size_for(
        "repeat", size, repeats.sum() if described(repeats.shape[0]) > 1 else counts.sum()
    )
    ends = cumsum(counts, dtype="int64")
    return cumsum(zeros(size + 1, "int32").at[ends].add(1, mode="clip")[:-1], dtype="int32")


def repeat(
    a: TensorLike,
    repeats: TensorLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Each element repeated along an axis, or in flat order.

    A tensor of counts needs `size`, the result's extent: it is cut short, or padded with the last
    element.
    """
    x = ravel(a) if axis is None else as_tensor(a)
    axis = axis_index("repeat", axis or 0, x.ndim)
    given: Any = as_tensor(repeats) if _holds_tensors(repeats) else np.asarray(repeats)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if given.ndim == 0 and size is None:
        count = as_size(given)
        spread = broadcast_to(expand_dims(x, axis + 1), [*before, extent, count, *after])
        return reshape(spread, [*before, extent * count, *after], name=name)
    if isinstance(given, np.ndarray) and size is None:
        if given.size == 1:
            return repeat(x, given.item(), axis, name=name)
        if (given < 0).any():
            raise ValueError("repeat: a count is negative")
        size = int(given.sum())
    counts = as_tensor(given)
    sources = _repeat_sources(counts if counts.ndim else counts[None], extent, size)
    return take(x, sources, axis, mode="clip", name=name)


def sliding_window_view(
    x: TensorLike, window_shape: Sizes, axis: Axes = None, *, name: str | None = None
) -> Tensor:
    """Every window of this shape, along new last axes. Unlike NumPy's, it is not a view."""
    x, lengths = as_tensor(x), [as_size(length) for length in _sizes(window_shape)]
    given = _listed(axis)
    axes = range(x.ndim) if given is None else [axis_index("window", a, x.ndim) for a in given]
    if len(axes) != len(lengths):
        raise ValueError(f"sliding_window_view: {len(lengths)} lengths for {len(axes)} axes")
    for along, length in zip(axes, lengths, strict=True):
        count = x.shape[along] - length + 1
        message = f"sliding_window_view: a window of {length} does not fit shape {x.shape}"
        x = checked(x, operand(count) < 1, ValueError, message)
        if 0 < described(length) <= _SHORT_WINDOW:
            x = stack([sliced(x, along, i, i + count) for i in range(length)], -1)
        else:
            windows = take(x, counting(count, 0, 2) + counting(length, 1, 2), along, mode="clip")
            x = moveaxis(windows, along + 1, -1)
    return finished(x, name)


def _regrouped(op: str, x: TensorLike, source: str, target: str, block: Any, layout: str) -> Tensor:
    """Splits the four axes as `source` says and merges them as `target` does.

    Both are in NCHW order, and i and j are the offsets in a block.
    """
    x, sides = of_rank(op, x, 4), _sizes(block) * (2 if len(_sizes(block)) == 1 else 1)
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f"{op}: layout is 'NCHW' or 'NHWC', not {layout!r}")
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"{op}: a block has one or two sides of at least 1, not {block}")
    sources, targets = ([g.split()["NCHW".index(a)] for a in layout] for g in (source, target))
    extents = dict(zip("ij", sides, strict=True))

    def product(letters: str) -> int:
        return 1 if not letters else extents[letters[0]] * product(letters[1:])

    for group, extent in zip(sources, x.shape, strict=True):
        divisor = product("".join(letter for letter in group if letter in "ij"))
        message = f"{op}: shape {x.shape} does not divide into blocks of {block}"
        x = checked(x, operand(extent % divisor) != 0, ValueError, message)
        extents[group.strip("ij")] = extent // divisor
    letters = "".join(sources)
    x = reshape(x, [extents[letter] for letter in letters])
    x = transpose(x, [letters.index(letter) for letter in "".join(targets)])
    return reshape(x, [product(group) for group in targets])


def _deep(op: str, mode: str) -> str:
    if mode not in ("DCR", "CRD"):
        raise ValueError(f"{op}: mode is 'DCR' or 'CRD', not {mode!r}")
    return "n ijc h w" if mode == "DCR" else "n cij h w"


def space_to_depth(
    x: TensorLike,
    block: int | Sequence[int],
    *,
    mode: Literal["DCR", "CRD"] = "DCR",
    layout: Layout = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Moves each block of pixels into the channels: outside them, or inside with "CRD"."""
    op = "space_to_depth"
    return finished(_regrouped(op, x, "n c hi wj", _deep(op, mode), block, layout), name)


def depth_to_space(
    x: TensorLike,
    block: int | Sequence[int],
    *,
    mode: Literal["DCR", "CRD"] = "DCR",
    layout: Layout = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Undoes `space_to_depth`."""
    op = "depth_to_space"
    return finished(_regrouped(op, x, _deep(op, mode), "n c hi wj", block, layout), name)


def space_to_batch(
    x: TensorLike, block: int | Sequence[int], *, layout: Layout = "NCHW", name: str | None = None
) -> Tensor:
    """Makes one batch of each position in a block of pixels, and joins the batches."""
    return finished(_regrouped("space_to_batch", x, "n c hi wj", "ijn c h w", block, layout), name)


def batch_to_space(
    x: TensorLike, block: int | Sequence[int], *, layout: Layout = "NCHW", name: str | None = None
) -> Tensor:
    """Undoes `space_to_batch`."""
    return finished(_regrouped("batch_to_space", x, "ijn c h w", "n c hi wj", block, layout), name)
