"""PyTorch: eager, compiled, and compiled and then captured as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .. import models, training, zoo
from ..workloads import Workload
from . import Call, Engine, torch_kernels


class Ops:
    linalg = torch.linalg

    def __init__(self, weights: Any, layout: torch.memory_format = torch.contiguous_format) -> None:
        self.weights = weights
        self.layout = layout

    def tanh(self, x: Tensor) -> Tensor:
        return torch.tanh(x)

    def softmax(self, x: Tensor) -> Tensor:
        return torch.softmax(x, -1)

    def stack(self, arrays: tuple[Tensor, ...]) -> Tensor:
        return torch.stack(arrays, -1)

    def from_nchw(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=self.layout)

    def conv(self, x: Tensor, name: str, stride: int) -> Tensor:
        kernel = self.weights[f"{name}_weight"]
        return F.conv2d(x, kernel, self.weights[f"{name}_bias"], stride, kernel.shape[-1] // 2)

    def relu(self, x: Tensor) -> Tensor:
        return torch.relu_(x)

    def max_pool(self, x: Tensor) -> Tensor:
        return F.max_pool2d(x, 3, 2, 1)

    def average(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))

    def linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self.weights[f"{name}_weight"], self.weights[f"{name}_bias"])


class Module(torch.nn.Module):
    """A program whose weights are parameters, so that the compiler may freeze and pack them."""

    def __init__(self, function: Callable[..., Tensor], ops: Ops) -> None:
        super().__init__()
        self.function = function
        self.layout = ops.layout
        self.weights = torch.nn.ParameterDict(
            {name: torch.nn.Parameter(w, requires_grad=False) for name, w in ops.weights.items()}
        )

    def forward(self, *arguments: Tensor) -> Tensor:
        return self.function(Ops(self.weights, self.layout), *arguments)


class Eager(Engine):
    version = str(torch.__version__)

    def __init__(self, device: str, folder: Path) -> None:
        super().__init__(device, folder)
        self.place_name = "mps" if device == "metal" else device
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.empty(1, device=self.place_name)

    def place(self, array: NDArray[Any]) -> Tensor:
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(self.place_name)
        return torch.from_numpy(array).to(self.place_name)

    def fetch(self, result: Any) -> NDArray[Any]:
        if self.device == "cpu" or isinstance(result, np.ndarray):
            return result
        return (
            (result.float() if result.is_floating_point() and result.itemsize < 4 else result)
            .cpu()
            .numpy()
        )

    def function(self, workload: Workload, ops: Ops, arguments: list[Any]) -> Callable[..., Tensor]:
        return partial(workload.function, ops)

    def _ops(self, weights: models.Weights, dtype: torch.dtype) -> Ops:
        # cuDNN's kernels for channels last need tensor cores, which true float32 cannot use.
        is_last = self.device == "cpu" or (self.device == "cuda" and dtype != torch.float32)
        layout = torch.channels_last if is_last else torch.contiguous_format
        placed = {name: self.place(w).to(dtype) for name, w in weights.items()}
        for name, w in placed.items():
            placed[name] = w.contiguous(memory_format=layout) if w.ndim == 4 else w
        return Ops(placed, layout)

    def program(self, workload: Workload, arguments: list[Any], weights: models.Weights) -> Call:
        if self.device == "cpu":
            function = self.function(workload, self._ops(weights, torch.float32), arguments)
            return lambda: function(*map(torch.from_numpy, arguments)).numpy()

        function = self.function(workload, self._ops(weights, arguments[0].dtype), arguments)
        return self._awaited(function, arguments)

    def module(self, model: torch.nn.Module, arguments: list[Any]) -> Callable[..., Tensor]:
        return model

    def zoo(self, workload: Workload, arguments: list[Any]) -> Call:
        """With channels last, which is its fastest. Given tokens, it computes in float16."""
        from .. import zoo_models

        model = zoo_models.build(workload.name.removeprefix(zoo.PREFIX))
        dtype = arguments[0].dtype if arguments[0].is_floating_point() else torch.float16
        model.to(self.place_name, dtype, memory_format=torch.channels_last)
        return self._awaited(self.module(model, arguments), arguments)

    def differentiable(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return function

    def training(self, workload: Workload, arguments: list[Any]) -> Call:
        """With channels last and the fused optimiser, which are its fastest."""

        def placed(array: Any) -> Tensor:
            x = torch.as_tensor(array, device=self.place_name)
            return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

        dtype = getattr(torch, training.MODELS[self.device][workload.name].dtype)
        net = training.Layers(
            F,
            lambda array, is_trained: placed(array).requires_grad_(is_trained),
            lambda x: x.to(dtype),
            lambda x: x.float(),
        )
        batch = [placed(x) for x in arguments]
        workload.function(net, *batch)  # makes the parameters
        optimiser = torch.optim.Adam(net.trained.values(), training.LEARNING_RATE, fused=True)
        forward = self.differentiable(lambda *inputs: workload.function(net, *inputs))

        @torch.enable_grad()
        def step() -> float:
            loss = forward(*batch)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            return loss.item()

        return training.checked(step)

    def kernel(self, workload: Workload, arguments: list[Any]) -> Call:
        return self._awaited(torch_kernels.port(workload.function), arguments)

    def _awaited(self, function: Callable[..., Tensor], arguments: list[Any]) -> Call:
        is_cuda = self.device == "cuda"
        wait = torch.cuda.current_stream().synchronize if is_cuda else torch.mps.synchronize

        def call() -> Tensor:
            result = function(*arguments)
            wait()
            return result

        return call


class Compiled(Eager):
    def module(self, model: torch.nn.Module, arguments: list[Any]) -> Callable[..., Tensor]:
        torch.compiler.reset()
        return torch.compile(model, dynamic=False)

    def differentiable(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        torch.compiler.reset()
        return torch.compile(function, dynamic=False, fullgraph=True)

    def function(self, workload: Workload, ops: Ops, arguments: list[Any]) -> Callable[..., Tensor]:
        torch.compiler.reset()
        if not ops.weights:
            return partial(torch.compile(workload.function, dynamic=False), ops)
        import torch._inductor.config as inductor

        inductor.freezing = self.device == "cpu"
        return torch.compile(Module(workload.function, ops).eval(), dynamic=False)


class Captured(Compiled):
    """A bare replay, which is spared the guards and input copies of `mode="reduce-overhead"`."""

    def function(self, workload: Workload, ops: Ops, arguments: list[Any]) -> Callable[..., Tensor]:
        return self._captured(super().function(workload, ops, arguments), arguments)

    def module(self, model: torch.nn.Module, arguments: list[Any]) -> Callable[..., Tensor]:
        return self._captured(super().module(model, arguments), arguments)

    def _captured(self, compiled: Any, arguments: list[Any]) -> Callable[..., Tensor]:
        self.compiled = compiled  # it owns the weights
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):  # compiling and tuning cannot be captured
                self.compiled(*arguments)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            result = self.compiled(*arguments)

        def replay(*captured: Tensor) -> Tensor:
            graph.replay()
            return result

        return replay
