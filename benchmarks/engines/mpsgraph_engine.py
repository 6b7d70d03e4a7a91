"""mpsgraph, with its default options."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg

from .. import models, training
from ..workloads import Workload
from . import Call, Engine

OPS = SimpleNamespace(
    tanh=mg.tanh,
    exp=mg.exp,
    softmax=partial(mg.softmax, axis=-1),
    stack=partial(mg.stack, axis=-1),
    linalg=mg.linalg,
    scan=mg.scan,
    gradients=mg.gradients,
)


class Ours(Engine):
    version = mg.__version__

    def __init__(self, device: str, folder: Path) -> None:
        super().__init__(device, folder)
        mg.Device(device)

    def place(self, array: NDArray[Any]) -> Any:
        return mg.TensorData(array, device=self.device, copy=True)

    def _call(self, executable: mg.Executable, arguments: list[Any]) -> Call:
        if self.device != "cpu":
            return partial(executable, *arguments)
        asarray, bound = np.asarray, partial(executable, *arguments)
        return lambda: asarray(bound())

    def program(self, workload: Workload, arguments: list[Any], weights: models.Weights) -> Call:
        graph = mg.Graph()
        feeds = [graph.placeholder(tuple(x.shape), x.dtype) for x in arguments]
        result = (workload.our_function or workload.function)(OPS, *feeds)
        executable = graph.compile(feeds, result, device=self.device)
        if isinstance(result, tuple) and self.device == "cpu":
            return lambda: [np.asarray(part) for part in executable(*arguments)]
        return self._call(executable, arguments)

    def resnet18(self, workload: Workload, arguments: list[Any]) -> Call:
        from examples import resnet18

        (images,) = arguments
        with np.load(self.folder / models.RESNET_WEIGHTS) as weights:
            network = resnet18.compile_network(weights, images.dtype, images.shape[0], self.device)
        return self._call(network, arguments)

    def onnx(self, workload: Workload, arguments: list[Any]) -> Call:
        import mpsgraph.onnx

        session = mpsgraph.onnx.load(self.folder / f"{workload.name}.onnx", device=self.device)
        names = [value.name for value in session.get_inputs()]
        return partial(session.run, None, dict(zip(names, arguments, strict=True)))

    def zoo(self, workload: Workload, arguments: list[Any]) -> Call:
        import mpsgraph.onnx

        if self.device == "cpu":
            return self.onnx(workload, arguments)
        session = mpsgraph.onnx.load(self.folder / f"{workload.name}.onnx", device=self.device)
        return partial(session.compile(), *arguments)

    def serving(self, workload: Workload, arguments: list[Any]) -> Call:
        import mpsgraph.onnx

        path = self.folder / f"{workload.name}.onnx"
        return lambda: workload.function(mpsgraph.onnx.load(path, device=self.device))

    def training(self, workload: Workload, arguments: list[Any]) -> Call:
        graph, dtype = mg.Graph(), training.MODELS[self.device][workload.name].dtype
        net = training.Layers(
            mg,
            lambda array, is_trained: graph.variable(array),
            lambda x: x.astype(dtype),
            lambda x: x.astype(mg.float32),
        )
        feeds = [graph.placeholder(tuple(x.shape), x.dtype) for x in arguments]
        loss = workload.function(net, *feeds)
        updates = mg.optim.Adam(training.LEARNING_RATE).minimize(loss, net.trained)
        step = graph.compile(feeds, loss, operations=updates, device=self.device)
        return training.checked(lambda: float(step(*arguments)))

    def chat(self, workload: Workload, arguments: list[Any]) -> Call:
        return arguments[0].our_step(self.device)

    def kernel(self, workload: Workload, arguments: list[Any]) -> Call:
        return partial(mg.jit(workload.function, device=self.device), *arguments)

    def arrays(self, workload: Workload, arguments: list[Any]) -> Call:
        import mpsgraph.numpy as xp

        arrays = [xp.asarray(x, device=self.device) for x in arguments]
        # Either way of reading computes the result. On a GPU, DLPack leaves it there.
        read = np.asarray if self.device == "cpu" else xp.ndarray.__dlpack__

        def call() -> Any:
            result = workload.function(xp, *arrays)
            read(result)
            return result

        return call
