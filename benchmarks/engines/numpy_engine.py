"""NumPy: a peer, and the reference for all but MiniLM."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .. import models, programs
from ..workloads import Workload
from . import Call, Engine

Array = NDArray[Any]


def _windows(x: Array, size: int, stride: int, fill: float) -> Array:
    edge = (size // 2, size // 2)
    padded = np.pad(x, ((0, 0), edge, edge, (0, 0)), constant_values=fill)
    return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]


class Ops:
    tanh, exp, linalg = np.tanh, np.exp, np.linalg

    def __init__(self, weights: models.Weights) -> None:
        self.weights = dict(weights)

    def softmax(self, x: Array) -> Array:
        return programs.softmax_written_out(self, x)

    def stack(self, arrays: tuple[Array, ...]) -> Array:
        return np.stack(arrays, axis=-1)

    def from_nchw(self, x: Array) -> Array:
        return x.transpose(0, 2, 3, 1)

    def conv(self, x: Array, name: str, stride: int) -> Array:
        kernel = self.weights[f"{name}_weight"]
        windows = _windows(x, kernel.shape[-1], stride, 0)
        return np.tensordot(windows, kernel, ((3, 4, 5), (1, 2, 3))) + self.weights[f"{name}_bias"]

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def max_pool(self, x: Array) -> Array:
        return _windows(x, 3, 2, -np.inf).max(axis=(4, 5))

    def average(self, x: Array) -> Array:
        return x.mean(axis=(1, 2))

    def linear(self, x: Array, name: str) -> Array:
        return x @ self.weights[f"{name}_weight"].T + self.weights[f"{name}_bias"]


class NumPy(Engine):
    version = np.__version__

    def program(self, workload: Workload, arguments: list[Any], weights: models.Weights) -> Call:
        return partial(workload.function, Ops(weights), *arguments)

    def kernel(self, workload: Workload, arguments: list[Any]) -> Call:
        return partial(workload.function, *arguments)

    def arrays(self, workload: Workload, arguments: list[Any]) -> Call:
        return partial(workload.function, np, *arguments)
