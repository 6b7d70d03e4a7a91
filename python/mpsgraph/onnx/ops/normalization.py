"""Normalisation. ONNX's own definitions of these would cancel for a large mean, or overflow."""

from __future__ import annotations

import math
from typing import Any

from ... import ops
from ..._graph.record import record_many
from ..._graph.tensor import Tensor
from ...ops import linalg
from .._types import dtype_of
from ._call import Call, along, converts, wide


@converts("BatchNormalization")
def _batch_norm(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor
) -> Any:
    if call["spatial"] == 0:
        raise NotImplementedError("spatial=0 is not supported")
    image, running = x if x.shape.rank != 1 else x[:, None], []
    if call["training_mode"]:
        (centre, deviation), kept = record_many("channel_moments", [image]), call["momentum"]
        seen = centre, deviation * deviation
        running = [
            (wide(old) * kept + new * (1 - kept)).astype(old.dtype)
            for old, new in zip((mean, var), seen, strict=True)
        ]
        result = ops.batch_norm(image, None, None, scale, bias, True, eps=call["epsilon"])
    else:
        result = ops.batch_norm(image, mean, var, scale, bias, eps=call["epsilon"]).astype(x.dtype)
    return [result if image is x else result[:, 0], *running]


@converts("InstanceNormalization")
def _instance_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    unit = ops.layer_norm(wide(x), x.shape[2:], eps=call["epsilon"])
    return ops.astype(unit * along(scale, 1, x.ndim) + along(bias, 1, x.ndim), x.dtype)


@converts("GroupNormalization")
def _group_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = call["num_groups"]
    if call.version < 21:  # they were given for each group, not for each channel
        scale, bias = (ops.repeat(t, x.shape[1] // groups) for t in (scale, bias))
    return ops.group_norm(x, groups, scale, bias, call["epsilon"])


@converts("LayerNormalization")
def _layer_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    row, eps = x.shape[call["axis"] :], call["epsilon"]
    if scale.shape == row and (bias is None or bias.shape == row):
        result = ops.layer_norm(x, row, scale, bias, eps)
    else:
        result = ops.layer_norm(wide(x), row, eps=eps) * scale + (0 if bias is None else bias)
        result = result.astype(x.dtype)
    if call.output_count == 1:
        return [result]
    axes, stash = tuple(range(-len(row), 0)), dtype_of(call["stash_type"])
    deviation = ops.hypot(wide(x).std(axes, keepdims=True), math.sqrt(eps))
    return [result, wide(x).mean(axes, keepdims=True).astype(stash), (1 / deviation).astype(stash)]


@converts("RMSNormalization")
def _rms_norm(call: Call, x: Tensor, scale: Tensor) -> Tensor:
    unit = ops.rms_norm(x, x.shape[call["axis"] :], eps=call["epsilon"])
    return ops.astype(unit * scale, scale.dtype)


@converts("MeanVarianceNormalization")
def _standardise(call: Call, x: Tensor) -> Tensor:
    axes, centred = tuple(call["axes"]) or None, wide(x)
    for _ in range(2):  # the second takes out the rounding of the first mean
        centred = centred - centred.mean(axes, keepdims=True)
    deviation = centred.std(axes, keepdims=True) + call.attrs.get("epsilon", 1e-9)
    return ops.astype(centred / deviation, x.dtype)


@converts("LpNormalization")
def _normalise(call: Call, x: Tensor) -> Tensor:
    size = linalg.vector_norm(wide(x), axis=call["axis"], keepdims=True, ord=call["p"])
    return ops.where(size == 0, 0, x / size).astype(x.dtype)


@converts("LRN")
def _local_response(call: Call, x: Tensor) -> Tensor:
    # A window of even size reaches further up the channels in ONNX, and further down in PyTorch.
    order = slice(None, None, 1 if call["size"] % 2 else -1)
    settings = (call[name] for name in ("size", "alpha", "beta", "bias"))
    return ops.local_response_norm(x[:, order, None], *settings)[:, order, 0]
