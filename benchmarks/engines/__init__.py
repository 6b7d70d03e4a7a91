"""The libraries that race. Each module imports its own, so only its own process loads it."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import models
from ..workloads import OURS, Workload

Call = Callable[[], Any]

_CLASSES = {
    OURS: ("mpsgraph", "Ours"),
    "numpy": ("numpy", "NumPy"),
    "numba": ("numba", "Numba"),
    "torch": ("torch", "Eager"),
    "torch-compile": ("torch", "Compiled"),
    "torch-graphs": ("torch", "Captured"),
    "jax": ("jax", "Jax"),
    "onnxruntime": ("onnxruntime", "OnnxRuntime"),
    "mlx": ("mlx", "Mlx"),
    "cupy": ("cupy", "CuPy"),
}


class Engine:
    """A library on a device.

    It has a method for each kind of workload that it runs. That takes the workload and its
    arguments, and gives a call that returns only when the result is finished.
    """

    version: str

    def __init__(self, device: str, folder: Path) -> None:
        self.device = device
        self.folder = folder

    def place(self, array: NDArray[Any]) -> Any:
        """The array as data resident on the GPU."""
        raise NotImplementedError

    def fetch(self, result: Any) -> NDArray[Any]:
        """A result as an array, for checking."""
        return np.asarray(result)

    def program(self, workload: Workload, arguments: list[Any], weights: models.Weights) -> Call:
        """A call of one of `programs`."""
        raise NotImplementedError

    def resnet18(self, workload: Workload, arguments: list[Any]) -> Call:
        with np.load(self.folder / models.RESNET_FOLDED) as weights:
            return self.program(workload, arguments, weights)

    def prepare(self, workload: Workload, arguments: list[Any]) -> Call:
        if workload.kind == "program":
            return self.program(workload, arguments, {})
        return getattr(self, workload.kind)(workload, arguments)


def open_engine(name: str, device: str, folder: Path) -> Engine:
    """Import an engine's library and open the device."""
    module, engine = _CLASSES[name]
    return getattr(import_module(f"{__name__}.{module}_engine"), engine)(device, folder)
