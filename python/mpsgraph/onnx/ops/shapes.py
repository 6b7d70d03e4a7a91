"""Constants, shapes and rearrangement."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ... import ops
from ..._base.shapes import described
from ..._base.types import int64
from ..._graph.promotion import as_tensor
from ..._graph.record import checked, record
from ..._graph.tensor import Tensor
from ...ops._compose import as_size, is_known, larger, operand, sliced
from .._integers import Integers
from .._types import dtype_of
from ._call import Call, converts


@converts("Constant")
def _constant(call: Call) -> Tensor:
    ((kind, value),) = call.attrs.items()
    return as_tensor(value, None if kind == "value" else "int64" if "int" in kind else "float32")


@converts("ConstantOfShape")
def _filled(call: Call, shape: Tensor) -> Tensor:
    value = as_tensor(0.0) if call["value"] is None else call["value"].reshape(())
    return ops.broadcast_to(value, call.sizes(shape))


@converts("EyeLike")
def _eye(call: Call, x: Tensor) -> Tensor:
    rows, columns = x.shape
    return ops.eye(rows, columns, call["k"], dtype_of(call["dtype"]) if call["dtype"] else x.dtype)


def _whole_number(call: Call, x: Tensor) -> Any:
    """A scalar as an integer or an extent, if it is known to be one."""
    if isinstance(x, Integers):
        return x.items.item()
    value = call.value_if_known(x) if x.graph is None else None
    is_whole = value is not None and abs(value.item()) < 2**24 and value.item() % 1 == 0
    return int(value.item()) if value is not None and is_whole else None


@converts("Range")
def _range(call: Call, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    dtype = start.dtype.compute if start.dtype.kind == "f" else int64
    bounds = [_whole_number(call, t) for t in (start, limit, delta)]
    if all(n is not None for n in bounds) and is_known(bounds[2]) and bounds[2] == 1:
        is_from_zero = is_known(bounds[0]) and bounds[0] == 0
        steps = ops.arange(larger(bounds[1] if is_from_zero else bounds[1] - bounds[0], 0))
        steps = steps.astype(dtype)
        return (steps if is_from_zero else start.reshape(()) + steps).astype(start.dtype)
    first, last, step = (t.reshape(()).astype(dtype) for t in (start, limit, delta))
    if (
        dtype is int64
        and all(n is not None and is_known(n) for n in bounds[::2])
        and bounds[::2] == [0, 1]
    ):
        count = last
    elif dtype is int64:
        count = -((first - last) // step)
    elif dtype.is_double:
        count = ops.ceil((last - first) / step)
    else:
        # ONNX Runtime divides in float64, where a quotient just above a whole number stays so.
        rest = ops.fmod(last - first, step)
        count = ops.rint((last - first - rest) / step) + (ops.sign(rest) == ops.sign(step))
    (length,) = call.sizes(ops.maximum(count.astype("int64"), 0))
    return (first + ops.arange(length).astype(dtype) * step).astype(start.dtype)


@converts("Shape")
def _shape(call: Call, x: Tensor) -> Tensor:
    part = slice(call["start"], call["end"])
    if x.shape.rank is None or not is_known(*x.shape[part]):
        return ops.shape(x)[part]
    return as_tensor(np.array(x.shape[part], np.int64))


@converts("Size")
def _size(call: Call, x: Tensor) -> Tensor:
    return as_tensor(x.size)


def _is_extent_of(size: Any, x: Tensor, axis: int) -> bool:
    source = size.source
    return bool(
        source and x.graph is not None and (source[0]._value, source[1]) == (x._value, axis)
    )


@converts("Reshape")
def _reshape(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    sizes = call.sizes(shape)
    # An extent of 0 copies the input's.
    for axis, size in enumerate([] if call["allowzero"] else sizes):
        if not is_known(size) and axis < (x.shape.rank or 0):
            if not _is_extent_of(size, x, axis):
                sizes[axis] = as_size(ops.where(operand(size) == 0, x.shape[axis], size))
        elif described(size) == 0:
            sizes[axis] = x.shape[axis]
    # Beside an empty batch that is copied, -1 stands for what it would with any other batch.
    if -1 in map(described, sizes) and is_known(*sizes) and is_known(x.size) and 0 in sizes:
        given = math.prod(size for size in sizes if size > 0)
        sizes[sizes.index(-1)] = math.prod(filter(None, x.shape)) // given
    return x.reshape(sizes)


@converts("Flatten")
def _flatten(call: Call, x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[: call["axis"]]), math.prod(x.shape[call["axis"] :]))


@converts("Squeeze")
def _squeeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return ops.squeeze(x, call.integers(axes, "axes") or None)


@converts("Unsqueeze")
def _unsqueeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return ops.expand_dims(x, call.integers(axes, "axes"))


@converts("Transpose")
def _transpose(call: Call, x: Tensor) -> Tensor:
    return ops.transpose(x, call["perm"])


@converts("Expand")
def _expand(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    return record("broadcast_like", [x, ops.broadcast_to(False, call.sizes(shape))])


@converts("Tile")
def _tile(call: Call, x: Tensor, repeats: Tensor) -> Tensor:
    return ops.tile(x, call.sizes(repeats))


@converts("Concat")
def _concatenate(call: Call, *parts: Tensor) -> Tensor:
    return ops.concatenate(parts, call["axis"])


@converts("Split")
def _split(call: Call, x: Tensor, split: Tensor | None = None) -> list[Tensor]:
    axis, count = call["axis"], call.output_count
    extent = x.shape[axis]
    lengths = call.sizes(split, "split") or [(extent + count - 1) // count] * count
    if split is not None or call["split"]:
        message = f"the parts {lengths} do not add up to {extent}"
        x = checked(x, operand(sum(lengths)) != operand(extent), ValueError, message)
    bounds = [0, *itertools.accumulate(lengths)]
    return [sliced(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]


@converts("Slice")
def _slice(
    call: Call,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    first, last = call.sizes(starts, "starts"), call.sizes(ends, "ends")
    chosen = call.integers(axes, "axes") or range(len(first))
    strides = call.sizes(steps) or [1] * len(first)
    for axis, start, stop, step in zip(chosen, first, last, strides, strict=True):
        # Unlike Python, ONNX moves a start from before the first element onto it.
        if not is_known(step) or step < 0:
            is_before = (operand(start) < operand(-x.shape[axis])) & (operand(step) < 0)
            if is_known(is_before):
                start = 0 if is_before else start
            else:
                start = as_size(ops.where(is_before, 0, start))
        x = sliced(x, axis, start, stop, step)
    return x


@converts("Pad")
def _pad(
    call: Call,
    x: Tensor,
    pads: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    amounts = call.sizes(pads, "pads")
    chosen = range(x.ndim) if axes is None else call.integers(axes)
    widths: list[Any] = [(0, 0)] * x.ndim
    crops = {}
    for axis, before, after in zip(
        chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True
    ):
        widths[axis] = larger(before, 0), larger(after, 0)
        if not all(n >= 0 if is_known(n) else n.is_size for n in (before, after)):
            crops[axis] = larger(-before, 0), larger(-after, 0)

    def cropped(x: Tensor) -> Tensor:
        for axis, (front, back) in crops.items():
            x = sliced(x, axis, front, x.shape[axis] - back)
        return x

    if call["mode"] != "constant":
        return ops.pad(cropped(x), widths, call["mode"])
    fill = call["value"] or 0 if value is None or described(value.size) == 0 else value.reshape(())
    return cropped(ops.pad(x, widths, constant_values=fill))


@converts("Trilu")
def _triangle(call: Call, x: Tensor, k: Tensor | None = None) -> Tensor:
    offsets = ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]
    diagonal = 0 if k is None else k.reshape(())
    kept = offsets >= diagonal if call["upper"] else offsets <= diagonal
    return ops.where(kept, x, as_tensor(0, x.dtype))


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(call: Call, x: Tensor) -> Tensor:
    move = ops.depth_to_space if call.op == "DepthToSpace" else ops.space_to_depth
    return move(x, call["blocksize"], mode=call["mode"] or "DCR")
