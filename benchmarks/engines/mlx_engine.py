"""MLX, under `mx.compile` but for the programs on arrays."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn
import numpy as np
from numpy.typing import NDArray

from .. import models
from ..workloads import Workload
from . import Call, Engine, numpy_engine


class Ops(numpy_engine.Ops):
    tanh = staticmethod(mx.tanh)

    def softmax(self, x: mx.array) -> mx.array:
        return mx.softmax(x, axis=-1)

    def stack(self, arrays: tuple[mx.array, ...]) -> mx.array:
        return mx.stack(list(arrays), axis=-1)

    def conv(self, x: mx.array, name: str, stride: int) -> mx.array:
        kernel = self.weights[f"{name}_weight"]
        return mx.conv2d(x, kernel, stride, kernel.shape[1] // 2) + self.weights[f"{name}_bias"]

    def relu(self, x: mx.array) -> mx.array:
        return mx.maximum(x, 0)

    def max_pool(self, x: mx.array) -> mx.array:
        return mlx.nn.MaxPool2d(3, 2, 1)(x)


class Mlx(Engine):
    version = mx.__version__

    def __init__(self, device: str, folder: Path) -> None:
        super().__init__(device, folder)
        mx.set_default_device(mx.cpu if device == "cpu" else mx.gpu)

    def place(self, array: NDArray[Any]) -> mx.array:
        placed = mx.array(array.astype(np.float32, order="C")).astype(getattr(mx, array.dtype.name))
        mx.eval(placed)
        return placed

    def fetch(self, result: mx.array) -> NDArray[Any]:
        return np.array(result.astype(mx.float32))

    def program(self, workload: Workload, arguments: list[Any], weights: models.Weights) -> Call:
        placed = {
            name: self.place(w.transpose(0, 2, 3, 1) if w.ndim == 4 else w).astype(
                arguments[0].dtype
            )
            for name, w in weights.items()
        }
        mx.eval(placed)
        compiled = mx.compile(partial(workload.function, Ops(placed)))

        def call() -> mx.array:
            result = compiled(*arguments)
            mx.eval(result)
            return result

        return call

    def arrays(self, workload: Workload, arguments: list[Any]) -> Call:
        arrays = [mx.array(x) for x in arguments]

        def call() -> mx.array:
            result = workload.function(mx, *arrays)
            mx.eval(result)
            return result

        return call
