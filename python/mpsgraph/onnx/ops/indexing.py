"""Gathers, scatters and selection by value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ... import ops
from ..._base.shapes import described
from ..._base.types import int64
from ..._graph.promotion import as_tensor
from ..._graph.tensor import Tensor
from ...ops._compose import sliced
from ._call import Call, along, converts, fixed
from .packed import Dequantized

_COMBINATIONS = {
    None: "set",
    "none": "set",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


def _coordinates(shape: Any, axis: int) -> Tensor:
    return ops.broadcast_to(along(ops.arange(shape[axis]), axis, len(shape)), shape)


@converts("Gather")
def _gather(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    if isinstance(x, Dequantized) and call["axis"] in (0, -2) and indices.shape.rank is not None:
        return x.rows(indices)
    return ops.take(x, indices, call["axis"])


@converts("GatherElements")
def _gather_elements(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    for axis in range(x.ndim):
        if axis != call["axis"] % x.ndim:
            x = sliced(x, axis, 0, indices.shape[axis])
    return ops.take_along_axis(x, indices, call["axis"])


@converts("GatherND")
def _gather_nd(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    shape = (*indices.shape[:-1], 1)
    batches = [_coordinates(shape, axis) for axis in range(call["batch_dims"] or 0)]
    return ops.gather_nd(x, ops.concatenate([*batches, indices], -1))


def _scattered(call: Call, x: Tensor, updates: Tensor, scatter: Callable[..., Tensor]) -> Tensor:
    if call["reduction"] != "mean":
        return scatter(x, updates, call.choose("reduction", _COMBINATIONS))
    wide = x.dtype.compute if x.dtype.kind == "f" else int64
    total = scatter(x.astype(wide), updates.astype(wide), "add")
    count = scatter(ops.ones_like(total), ops.ones_like(updates, wide), "add")
    return (total // count if wide is int64 else total / count).astype(x.dtype)


@converts("ScatterND")
def _scatter_nd(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scattered(
        call, x, updates, lambda a, b, how: ops.scatter_nd(a, indices, b, combine=how)
    )


@converts("ScatterElements", "Scatter")
def _scatter_elements(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    places = [_coordinates(indices.shape, axis) for axis in range(x.ndim)]
    places[call["axis"]] = indices
    return _scatter_nd(call, x, ops.stack(places, -1), updates)


@converts("TensorScatter")
def _update_cache(
    call: Call, cache: Tensor, update: Tensor, starts: Tensor | None = None
) -> Tensor:
    axis = call["axis"]
    positions = _coordinates(update.shape, axis) + (
        0 if starts is None else along(starts, 0, cache.ndim)
    )
    mode = call.choose("mode", {"linear": "raise", "circular": "wrap"})
    return ops.scatter(cache, positions, update, axis, mode=mode)


@converts("OneHot")
def _one_hot(call: Call, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    (count,) = call.sizes(depth.astype("int64"))
    chosen = ops.expand_dims(indices.astype("int64"), call["axis"])
    classes = along(ops.arange(count), call["axis"], chosen.ndim)
    return ops.where((chosen == classes) | (chosen + count == classes), values[1], values[0])


@converts("NonZero")
def _non_zero(call: Call, x: Tensor) -> Tensor:
    (count,) = call.sizes(ops.count_nonzero(x))
    return ops.argwhere(ops.atleast_1d(x), size=count).T[: x.ndim]


@converts("Compress")
def _compress(call: Call, x: Tensor, condition: Tensor) -> Tensor:
    (count,) = call.sizes(ops.count_nonzero(condition))
    return ops.compress(condition, x, call["axis"], size=count)


@converts("ReverseSequence")
def _reverse_sequence(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    return reversed_within(x, lengths, call["time_axis"], call["batch_axis"])


def reversed_within(x: Tensor, lengths: Tensor, time_axis: int, batch_axis: int) -> Tensor:
    """Each sequence with its first `lengths` steps reversed."""
    steps = along(ops.arange(x.shape[time_axis]), time_axis, x.ndim)
    ends = along(lengths, batch_axis, x.ndim)
    return ops.take_along_axis(x, ops.where(steps < ends, ends - 1 - steps, steps), time_axis)


@converts("NonMaxSuppression")
def _suppress(call: Call, boxes: Tensor, scores: Tensor, *settings: Tensor | None) -> Tensor:
    given = [
        None if t is None or described(t.size) == 0 else call.value(t).item()
        for t in (*settings, None, None, None)
    ]
    limit, overlap, least = min(given[0] or 0, *fixed(boxes.shape[1])), given[1] or 0.0, given[2]
    if call["center_point_box"]:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = ops.concatenate([centres - halves, centres + halves], -1)
    select = functools.partial(
        ops.nms, iou_threshold=overlap, size=max(limit, 0), score_threshold=least
    )
    batches, labels = fixed(*scores.shape[:2])
    call.reserve(batches * labels)
    rows = [
        ops.stack(
            ops.broadcast_arrays(batch, label, select(boxes[batch], scores[batch, label])), -1
        )
        for batch in range(batches)
        for label in range(labels)
    ]
    found = ops.concatenate(rows) if rows else as_tensor([], "int64").reshape(0, 3)
    (count,) = call.sizes(ops.count_nonzero(found[:, 2] >= 0))
    return ops.compress(found[:, 2] >= 0, found, 0, size=count)
