"""Dense layers and normalisation."""

from __future__ import annotations

from typing import Any

from ... import ops
from ..._graph.tensor import Tensor
from ._call import Call, along, converts


@converts("Gemm")
def _gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else x * factor

    left, right = (
        x.mT if call[flag] and x.ndim > 1 else x for x, flag in [(a, "transA"), (b, "transB")]
    )
    product = scaled(left @ right, call["alpha"])
    return (product if c is None or not call["beta"] else product + scaled(c, call["beta"])).astype(
        a.dtype
    )


@converts("Einsum")
def _einsum(call: Call, *operands: Tensor) -> Tensor:
    return ops.einsum(call["equation"], *operands)


@converts("BatchNormalization")
def _batch_norm(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor
) -> Any:
    if call["spatial"] == 0:
        raise NotImplementedError("spatial=0 is not supported")
    image, running = x if x.shape.rank != 1 else x[:, None], []
    if call["training_mode"]:
        axes, kept = (0, *range(2, image.ndim)), call["momentum"]
        seen = image.astype("float32").mean(axes), image.astype("float32").var(axes)
        running = [
            (old * kept + new * (1 - kept)).astype(old.dtype)
            for old, new in zip((mean, var), seen, strict=True)
        ]
        mean, var = seen
    result = ops.batch_norm(image, mean, var, scale, bias, eps=call["epsilon"]).astype(x.dtype)
    return [result if image is x else result[:, 0], *running]


@converts("InstanceNormalization")
def _instance_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    unit = ops.layer_norm(x.astype("float32"), x.shape[2:], eps=call["epsilon"])
    return ops.astype(unit * along(scale, 1, x.ndim) + along(bias, 1, x.ndim), x.dtype)


@converts("LayerNormalization")
def _layer_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    row, eps = x.shape[call["axis"] :], call["epsilon"]
    if scale.shape == row and (bias is None or bias.shape == row):
        result = ops.layer_norm(x, row, scale, bias, eps)
    else:
        result = ops.layer_norm(x, row, eps=eps) * scale + (0 if bias is None else bias)
    wide, axes = x.astype("float32"), tuple(range(-len(row), 0))
    return [result, wide.mean(axes, keepdims=True), ops.rsqrt(wide.var(axes, keepdims=True) + eps)]


@converts("LpNormalization")
def _normalise(call: Call, x: Tensor) -> Tensor:
    wide = x.astype("float32")
    size = (abs(wide) ** call["p"]).sum(call["axis"], keepdims=True) ** (1 / call["p"])
    return ops.where(size == 0, 0, wide / size).astype(x.dtype)


@converts("LRN")
def _local_response(call: Call, x: Tensor) -> Tensor:
    size = call["size"]
    margins = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
    squares = ops.pad(ops.square(x.astype("float32")), margins)
    energy = ops.sliding_window_view(squares, size, 1).mean(-1)
    return ops.astype(x / (call["bias"] + call["alpha"] * energy) ** call["beta"], x.dtype)
