"""Makes small updates of a large array in its own memory, where a program would copy all of it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._graph.record import OUTPUT_STRIDE
from .._runtime.data import TensorData
from ._tape import Tape

# Making one patch takes about as long as copying this much.
_BYTES_PER_PATCH = 128 << 10
# The patches may cover one part in this many.
_SHARE = 4


class Patches(NamedTuple):
    """A value that is the placeholder `feed` with each of `values` stored at its key."""

    feed: int
    keys: list[tuple[slice, ...]]
    values: list[int]

    def apply(self, data: TensorData, values: list[NDArray[Any]]) -> None:
        memory = np.asarray(data.wait(readers=True))
        for key, value in zip(self.keys, values, strict=True):
            memory[key] = value


def patches_of(tape: Tape, value: int) -> Patches | None:
    """None unless the value is a few updates of host-visible data that only the tape holds."""
    if tape.device.kind == "cuda":
        return None
    keys: list[tuple[slice, ...]] = []
    values, size = [], 0
    while value < OUTPUT_STRIDE and (node := tape._nodes.node(value)).op == "index_update":
        whole, attrs = tape.tensor(value), node.attrs
        if node.sizes or (len(keys) + 1) * _BYTES_PER_PATCH > whole.nbytes:
            return None
        key = [slice(None)] * whole.ndim
        for axis, *bounds in zip(
            *map(attrs.get, ("axes", "starts", "stops", "steps")), strict=True
        ):
            key[axis] = slice(*bounds)
        size += math.prod(len(range(n)[part]) for n, part in zip(whole.shape, key, strict=True))
        if size * _SHARE > whole.size:
            return None
        value, part = node.inputs
        keys.append(tuple(key))
        values.append(part)
    if not keys or value in tape.slots or not tape.alone_holds(value):
        return None
    data = tape.feeds[value]
    is_ours = data._is_on_host and data._is_sole_user and not data.readonly
    if not is_ours or data.dtype is not tape.tensor(value).dtype:
        return None
    return Patches(value, keys[::-1], values[::-1])
