"""The models' files. They are fetched or written once, before any engine starts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = Mapping[str, NDArray[Any]]

RESNET_WEIGHTS = "resnet18.npz"
RESNET_FOLDED = "resnet18-folded.npz"
FOUR_BIT_WIDTH = 4096


def fold(weights: Weights) -> Weights:
    """ResNet-18's weights with each batch norm folded into its convolution, as peers like them."""
    folded = {"fc_weight": weights["fc.weight"], "fc_bias": weights["fc.bias"]}
    for norm in [name.removesuffix(".running_var") for name in weights if "running_var" in name]:
        conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        name = conv.replace(".", "_")
        folded[f"{name}_weight"] = weights[f"{conv}.weight"] * scale[:, None, None, None]
        folded[f"{name}_bias"] = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return folded


def write_resnet18(folder: Path) -> str | None:
    """Write the weights, plain and folded. Returns a note if they are not the published ones."""
    from examples import resnet18

    note = None
    if (folder / RESNET_FOLDED).exists():
        return note
    try:
        weights = resnet18.published_weights()
    except (resnet18.DownloadError, ImportError) as error:
        weights = resnet18.random_weights()
        note = f"ResNet-18 has seeded random weights: {error}"
    np.savez(folder / RESNET_WEIGHTS, **weights)
    np.savez(folder / RESNET_FOLDED, **fold(weights))
    return note


def write_minilm(path: Path, variant: str = "model") -> None:
    """Put a published ONNX file there."""
    from shutil import copyfile

    from examples.resnet18 import download

    copyfile(download("Xenova/all-MiniLM-L6-v2", f"onnx/{variant}.onnx"), path)


def write_four_bit_layers(path: Path, rows: int, rounds_activations: bool) -> None:
    """Write a chain of `MatMulNBits`, whose 84 MB of weights outgrow most caches."""
    import onnx
    from onnx import helper, numpy_helper

    rng, width, layers, block = np.random.default_rng(0), FOUR_BIT_WIDTH, 8, 32
    attributes: dict[str, Any] = {"K": width, "N": width, "bits": 4, "block_size": block}
    attributes |= {"accuracy_level": 4 if rounds_activations else 0, "domain": "com.microsoft"}
    nodes, weights = [], []
    for i in range(layers):
        levels = rng.integers(0, 256, (width, width // block, block // 2), np.uint8)
        scales = (rng.standard_normal(width * width // block) / 300).astype(np.float32)
        weights += map(numpy_helper.from_array, (levels, scales), (f"b{i}", f"s{i}"))
        inputs = [f"x{i}", f"b{i}", f"s{i}"]
        nodes.append(helper.make_node("MatMulNBits", inputs, [f"x{i + 1}"], **attributes))
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, (rows, width))
        for i in (0, layers)
    )
    graph = helper.make_graph(nodes, path.stem, [first], [last], weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
