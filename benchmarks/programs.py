"""What is timed, written once over `ops`, which each engine supplies in its own library."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def add(ops: Any, a: Any, b: Any) -> Any:
    return a + b


def chain(ops: Any, x: Any) -> Any:
    """Twelve elementwise ops: GELU's tanh form, a scale, a residual and a shift."""
    inner = 0.79788456 * (x + 0.044715 * x * x * x)
    return 0.5 * x * (1.0 + ops.tanh(inner)) * 1.5 + x - 0.25


def softmax(ops: Any, x: Any) -> Any:
    return ops.softmax(x)


def softmax_written_out(ops: Any, x: Any) -> Any:
    powers = ops.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def recurrence(ops: Any, xs: Any, weight: Any) -> Any:
    """The last state of `h = tanh(weight * h + x)`, and the gradients of the states' sum.

    It is written out by hand, as the reference for `scanned_recurrence`.
    """
    w, states, slopes = float(weight[0]), [0.0], [0.0]
    for x in xs.tolist():
        states.append(math.tanh(w * states[-1] + x))
    for h in states[:0:-1]:
        slopes.append((1 + w * slopes[-1]) * (1 - h * h))
    by_xs = np.array(slopes[:0:-1])
    return np.array(states[-1:]), by_xs, np.array([by_xs @ np.array(states[:-1])])


def scanned_recurrence(ops: Any, xs: Any, weight: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = ops.tanh(weight * h + x)
        return h, h

    last, states = ops.scan(step, weight * 0, xs)
    return last, *ops.gradients(states.sum(), [xs, weight])


def matmul(ops: Any, a: Any, b: Any) -> Any:
    return a @ b


def stack(ops: Any, *arrays: Any) -> Any:
    return ops.stack(arrays)


def deep(ops: Any, x: Any, layers: int) -> Any:
    """Four ops a layer, one of them a reduction."""
    for _ in range(layers):
        x = ops.tanh(x - x.max(axis=-1, keepdims=True) * 0.5)
    return x


def resnet18(ops: Any, images: Any) -> Any:
    """The network of examples/resnet18.py, on the weights that `models.fold` makes."""
    x = ops.relu(ops.conv(ops.from_nchw(images), "conv1", 2))
    x = ops.max_pool(x)
    for stage in (1, 2, 3, 4):
        for block in (0, 1):
            name = f"layer{stage}_{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            y = ops.conv(ops.relu(ops.conv(x, f"{name}_conv1", stride)), f"{name}_conv2", 1)
            if stride > 1:
                x = ops.conv(x, f"{name}_downsample_0", stride)
            x = ops.relu(y + x)
    return ops.linear(ops.average(x), "fc")
