"""The zoo: common architectures with seeded random weights, which PyTorch exports to ONNX.

The files are kept in the folder that `MPSGRAPH_ZOO` names, or else in `build/zoo`.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PREFIX = "zoo-"  # how the workloads' names begin


@dataclass(frozen=True)
class Setting:
    """How the zoo is raced on a kind of device."""

    dtype: str
    batch: int
    peer: str
    tolerance: float
    least_ratio: float
    mean_ratio: float


SETTINGS = {
    "cpu": Setting("float32", 1, "onnxruntime", 1e-4, 1.0, 1.4),
    "cuda": Setting("float16", 8, "torch-graphs", 5e-2, 0.9, 1.2),
}


@dataclass(frozen=True)
class Model:
    """The function of its name in `zoo_models` builds it."""

    title: str
    shape: tuple[int, ...] = (3, 224, 224)  # of one example
    takes_tokens: bool = False

    def inputs(self, batch: int, dtype: str) -> tuple[NDArray[Any], ...]:
        """Pixels or sound; or tokens, and a mask that hides the last few."""
        rng, shape = np.random.default_rng(0), (batch, *self.shape)
        if not self.takes_tokens:
            return (rng.standard_normal(shape, np.float32).astype(dtype),)
        mask = np.ones(shape, np.int64)
        mask[:, -5:] = 0
        return rng.integers(1000, 30000, shape), mask


MODELS = {
    "resnet50": Model("ResNet-50"),
    "mobilenet_v2": Model("MobileNetV2"),
    "mobilenet_v3": Model("MobileNetV3-L"),
    "efficientnet": Model("EfficientNet-B0"),
    "convnext": Model("ConvNeXt-T"),
    "regnet": Model("RegNetY-1.6GF"),
    "densenet": Model("DenseNet-121"),
    "deeplab": Model("DeepLabV3+ on MobileNetV2, 384 x 384", (3, 384, 384)),
    "vit": Model("ViT-S/16"),
    "swin": Model("Swin-T"),
    "distilbert": Model("DistilBERT, 128 tokens", (128,), takes_tokens=True),
    "gpt2": Model("GPT-2, 128 tokens", (128,), takes_tokens=True),
    "t5": Model("T5-small's encoder, 128 tokens", (128,), takes_tokens=True),
    "whisper": Model("Whisper-tiny's encoder, 30 s", (80, 3000)),
    "wav2vec2": Model("wav2vec 2.0, 3 s", (48000,)),
}


def exported(name: str, batch: int, dtype: str) -> Path:
    """A model's ONNX file, which is written if it is not there."""
    folder = Path(os.environ.get("MPSGRAPH_ZOO", "build/zoo")).resolve()
    path = folder / f"{name}-{dtype}-{batch}.onnx"
    if not path.exists():
        from . import zoo_models

        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        zoo_models.export(zoo_models.build(name), MODELS[name].inputs(batch, dtype), dtype, partial)
        partial.replace(path)
    return path


def export_all(device: str) -> None:
    """Write the missing files for a kind of device, in a process for each core."""
    setting = SETTINGS[device]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        paths = pool.map(exported, MODELS, repeat(setting.batch), repeat(setting.dtype))
        print(*paths, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.zoo", description=export_all.__doc__)
    parser.add_argument("device", choices=SETTINGS)
    export_all(parser.parse_args().device)
