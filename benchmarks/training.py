"""Models that are trained with Adam, written once for us and for PyTorch, whose layers agree."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEARNING_RATE = 3e-4
_CHECKED_STEPS = 4  # enough for a CUDA graph to be recorded and replayed


class Layers:
    """Layers by name, whose float32 parameters are made at their first use.

    `ops` is `mpsgraph` or `torch.nn.functional`. `variable` takes an array, and whether it is
    trained. `narrow` converts to the type that the model computes in, and `widen` to float32.
    """

    def __init__(
        self,
        ops: Any,
        variable: Callable[[NDArray[Any], bool], Any],
        narrow: Callable[[Any], Any],
        widen: Callable[[Any], Any],
    ) -> None:
        self.ops, self.variable, self.narrow, self.widen = ops, variable, narrow, widen
        self.trained: dict[str, Any] = {}
        self.tracked: dict[str, Any] = {}

    def weight(self, name: str, *shape: int) -> Any:
        if name not in self.trained:
            values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, "f")
            self.trained[name] = self.variable(values * math.prod(shape[1:]) ** -0.5, True)
        return self.trained[name]

    def vector(self, name: str, length: int, value: float, is_trained: bool = True) -> Any:
        known = self.trained if is_trained else self.tracked
        if name not in known:
            known[name] = self.variable(np.full(length, value, np.float32), is_trained)
        return known[name]

    def linear(self, name: str, x: Any, width: int) -> Any:
        weight, bias = self.weight(name, width, x.shape[-1]), self.vector(f"{name}.bias", width, 0)
        return self.ops.linear(x, self.narrow(weight), self.narrow(bias))

    def layer_norm(self, name: str, x: Any) -> Any:
        width = x.shape[-1]
        scale, shift = self.vector(name, width, 1), self.vector(f"{name}.bias", width, 0)
        return self.ops.layer_norm(x, (width,), self.narrow(scale), self.narrow(shift))

    def conv_and_norm(
        self, name: str, x: Any, width: int, kernel: int, stride: int = 1, groups: int = 1
    ) -> Any:
        weight = self.weight(name, width, x.shape[1] // groups, kernel, kernel)
        x = self.ops.conv2d(x, self.narrow(weight), None, stride, kernel // 2, 1, groups)
        mean = self.vector(f"{name}.mean", width, 0, False)
        variance = self.vector(f"{name}.variance", width, 1, False)
        scale, shift = self.vector(f"{name}.scale", width, 1), self.vector(f"{name}.bias", width, 0)
        return self.ops.batch_norm(x, mean, variance, scale, shift, training=True)

    def loss(self, logits: Any, labels: Any) -> Any:
        rows = self.widen(logits).reshape(-1, logits.shape[-1])
        return self.ops.cross_entropy(rows, labels.reshape(-1))


def transformer(
    net: Layers, tokens: Any, labels: Any, *, classes: int, width: int, depth: int
) -> Any:
    """A GPT, with heads of 64."""
    batch, length = tokens.shape
    x = net.narrow(
        net.weight("tokens", classes, width)[tokens] + net.weight("positions", length, width)
    )
    for i in range(depth):
        mixed = net.linear(f"{i}.qkv", net.layer_norm(f"{i}.norm1", x), 3 * width)
        q, k, v = (
            mixed[..., at : at + width].reshape(batch, length, -1, 64).swapaxes(1, 2)
            for at in range(0, 3 * width, width)
        )
        seen = net.ops.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + net.linear(f"{i}.out", seen.swapaxes(1, 2).reshape(batch, length, width), width)
        hidden = net.ops.gelu(net.linear(f"{i}.up", net.layer_norm(f"{i}.norm2", x), 4 * width))
        x = x + net.linear(f"{i}.down", hidden, width)
    return net.loss(net.linear("head", net.layer_norm("norm", x), classes), labels)


def cnn(net: Layers, images: Any, labels: Any, *, classes: int, widths: tuple[int, ...]) -> Any:
    """A ResNet, with two blocks for each width."""
    relu = net.ops.relu
    x = relu(net.conv_and_norm("stem", net.narrow(images), widths[0], 7, 2))
    x = net.ops.max_pool2d(x, 3, 2, 1)
    for i, width in enumerate(w for w in widths for _ in range(2)):
        stride = 1 if width == x.shape[1] else 2
        y = relu(net.conv_and_norm(f"{i}.first", x, width, 3, stride))
        y = net.conv_and_norm(f"{i}.second", y, width, 3)
        x = relu(y + (x if stride == 1 else net.conv_and_norm(f"{i}.skip", x, width, 1, stride)))
    return net.loss(net.linear("head", x.mean((2, 3)), classes), labels)


def depthwise_cnn(
    net: Layers, images: Any, labels: Any, *, classes: int, stages: tuple[tuple[int, int, int], ...]
) -> Any:
    """A MobileNetV2. Each stage has a width, a number of blocks and a stride."""
    relu6 = net.ops.relu6
    x = relu6(net.conv_and_norm("stem", net.narrow(images), 32, 3, 2))
    blocks = [(w, 1 if j else stride) for w, count, stride in stages for j in range(count)]
    for i, (width, stride) in enumerate(blocks):
        y = relu6(net.conv_and_norm(f"{i}.expand", x, 6 * x.shape[1], 1)) if i else x
        y = relu6(net.conv_and_norm(f"{i}.depthwise", y, y.shape[1], 3, stride, y.shape[1]))
        y = net.conv_and_norm(f"{i}.project", y, width, 1)
        x = x + y if stride == 1 and width == x.shape[1] else y
    x = relu6(net.conv_and_norm("last", x, 4 * x.shape[1], 1))
    return net.loss(net.linear("head", x.mean((2, 3)), classes), labels)


@dataclass(frozen=True)
class Model:
    """A loss as a function of the layers, a batch and its labels."""

    title: str
    loss: partial[Any]
    batch: tuple[int, ...]
    dtype: str

    def inputs(self) -> tuple[NDArray[Any], NDArray[Any]]:
        rng, classes = np.random.default_rng(0), self.loss.keywords["classes"]
        if len(self.batch) == 2:
            return rng.integers(0, classes, self.batch), rng.integers(0, classes, self.batch)
        return rng.standard_normal(self.batch, "f"), rng.integers(0, classes, self.batch[0])


_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
MODELS = {
    "cpu": {
        "train-transformer": Model(
            "a GPT of 4 layers of 256, 8 x 128 tokens",
            partial(transformer, classes=4096, width=256, depth=4),
            (8, 128),
            "float32",
        ),
        "train-cnn": Model(
            "a ResNet of 14 layers, 32 images of 64 x 64",
            partial(cnn, classes=100, widths=(32, 64, 128)),
            (32, 3, 64, 64),
            "float32",
        ),
        "train-depthwise": Model(
            "a MobileNetV2 of 10 blocks, 32 images of 64 x 64",
            partial(depthwise_cnn, classes=100, stages=_STAGES[:4]),
            (32, 3, 64, 64),
            "float32",
        ),
    },
    "cuda": {
        "train-transformer": Model(
            "a GPT of 6 layers of 768, 8 x 1,024 tokens",
            partial(transformer, classes=32768, width=768, depth=6),
            (8, 1024),
            "bfloat16",
        ),
        "train-cnn": Model(
            "ResNet-18, batch 64",
            partial(cnn, classes=1000, widths=(64, 128, 256, 512)),
            (64, 3, 224, 224),
            "bfloat16",
        ),
        "train-depthwise": Model(
            "MobileNetV2, batch 64",
            partial(depthwise_cnn, classes=1000, stages=_STAGES),
            (64, 3, 224, 224),
            "bfloat16",
        ),
    },
}


def checked(step: Callable[[], float]) -> Callable[[], list[NDArray[Any]]]:
    """Takes the first steps now. The call takes another, and gives what is compared of the first.

    That is their losses, and how far those fell, which shows the gradients and the update.
    """
    losses = np.array([step() for _ in range(_CHECKED_STEPS)])

    def call() -> list[NDArray[Any]]:
        step()
        return [losses, losses[0] - losses[1:]]

    return call
