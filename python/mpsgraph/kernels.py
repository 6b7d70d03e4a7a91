"""Ready-made custom kernels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import ops
from ._base.shapes import TensorSpec
from ._base.types import widened_by
from ._graph.graph import Graph
from ._graph.promotion import promote, result_type
from ._graph.tensor import Tensor
from ._kernels.kernel import Kernel, as_data, device_for
from ._runtime import feeding
from ._runtime.device import DeviceLike
from ._runtime.queues import Queue

__all__ = ["pack"]

# Of Metal's 31 bindings, the axis, the output and the table of shapes take three (B98).
_MOST_INPUTS = 28

# An input is one layer of the output, or a stack of `step` layers; the last may have fewer.
_PACK = """
uint inner = 1;
for (int i = axis + 1; i < out_ndim; ++i) inner *= uint(out_shape[i]);
const uint layers = uint(out_shape[axis]);
const uint step = x0_ndim == out_ndim ? uint(x0_shape[axis]) : 1u;
const uint layer = gid / inner % layers, source = layer / step;
const uint left = layers - source * step, held = left < step ? left : step;
const uint at = (gid / inner / layers * held + layer % step) * inner + gid % inner;
switch (source) {
"""


def _pack_on_cpu(*inputs: NDArray[Any], axis: np.int32, out: NDArray[Any]) -> None:
    layers, start = np.moveaxis(out, axis, 0), 0
    for x in inputs:
        part = np.moveaxis(x, axis, 0) if x.ndim == out.ndim else x[np.newaxis]
        layers[start : start + len(part)] = part
        start += len(part)


@functools.cache
def _pack_kernel(count: int) -> Kernel:
    body = _PACK + "".join(f"  case {i}: out[gid] = x{i}[at]; break;\n" for i in range(count)) + "}"
    return Kernel("pack", [f"x{i}" for i in range(count)], ["out"], body, body, _pack_on_cpu)


def _pack(inputs: list[Any], axis: int, like: Tensor, last: dict[str, Any], **each: Any) -> Any:
    """Packs in rounds, since one kernel can bind only so many inputs."""
    shape = like.shape

    def join(group: list[tuple[Any, int]], **options: Any) -> tuple[Any, int]:
        parts, layers = [part for part, _ in group], sum(count for _, count in group)
        spec = TensorSpec((*shape[:axis], layers, *shape[axis + 1 :]), like.dtype)
        return _pack_kernel(len(parts))(
            *parts, axis=axis, out_specs=spec, **each, **options
        ), layers

    parts = [(x, 1) for x in inputs]
    while len(parts) > _MOST_INPUTS:
        parts = [join(parts[i : i + _MOST_INPUTS]) for i in range(0, len(parts), _MOST_INPUTS)]
    return join(parts, **last)[0]


def pack(
    inputs: Iterable[Any],
    axis: int = 0,
    *,
    out: Any = None,
    queue: Queue | None = None,
    device: DeviceLike = None,
) -> Any:
    """`np.stack` as a hand-written kernel: a graph node for tensors, and run at once for data."""
    inputs = list(inputs)
    if not inputs:
        raise ValueError("pack needs at least one input")
    last = {"out": out}
    if any(isinstance(x, Tensor) for x in inputs):
        inputs = promote(*inputs)
        like = ops.stack(inputs, axis)
        if any(x.shape.is_dynamic for x in inputs):
            # The stack is never computed, but asking its size has each run's shapes checked.
            last["grid"] = ops.prod(ops.shape(like))
    else:
        with widened_by(inputs):
            inputs = [as_data(x, "an input of pack") for x in inputs]
        device = device_for([*inputs, out], queue, device)
        dtype, graph = result_type(*(x.dtype for x in inputs)), Graph()
        like = ops.stack([graph.placeholder(x.shape, dtype) for x in inputs], axis)
        inputs = [feeding.as_feed(x, dtype, "an input of pack") for x in inputs]
    return _pack(inputs, operator.index(axis) % like.ndim, like, last, queue=queue, device=device)
