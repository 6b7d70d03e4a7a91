"""The layers, norms and activations that ONNX Runtime's optimiser fuses.

They are taken apart again here, and fused as each device can.
"""

from __future__ import annotations

from typing import Any

from ... import ops
from ..._graph.tensor import Tensor
from ._call import Call, wide
from ._contrib import WINDOW, Only, contributed, standard

# Each with the attributes that its parameters are, in order.
_ACTIVATIONS = {
    "Elu": ["alpha"],
    "HardSigmoid": ["alpha", "beta"],
    "LeakyRelu": ["alpha"],
    "Selu": ["alpha", "gamma"],
    "ThresholdedRelu": ["alpha"],
    "Clip": ["min", "max"],
    **{name: [] for name in ("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
}


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """With the bias, if there is one."""
    return x if bias is None else x + bias


@contributed("Gelu", "X -> Y")
@contributed("BiasGelu", "A B -> C")
@contributed("FastGelu", "X bias -> Y")
def _gelu(call: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(biased(x, bias), "tanh" if call.op == "FastGelu" else "none")


@contributed("QuickGelu", "X -> Y", alpha=1.702)
def _quick_gelu(call: Call, x: Tensor) -> Tensor:
    return ops.silu(x) if call["alpha"] == 1 else x * ops.sigmoid(x * call["alpha"])


@contributed(
    "SimplifiedLayerNormalization",
    "X scale -> Y !inv_std_var",
    domain="",
    axis=-1,
    epsilon=1e-5,
    stash_type=Only(1),
)
def _rms_norm(call: Call, x: Tensor, scale: Tensor) -> Any:
    return standard(call, "RMSNormalization", x, scale)


_SKIP_OUTPUTS = "output !mean !inv_std_var input_skip_bias_sum"


@contributed("SkipLayerNormalization", f"x skip gamma beta bias -> {_SKIP_OUTPUTS}", epsilon=1e-12)
@contributed(
    "SkipSimplifiedLayerNormalization", f"x skip gamma bias -> {_SKIP_OUTPUTS}", epsilon=1e-12
)
def _skip_norm(call: Call, x: Tensor, skip: Tensor, gamma: Tensor, *biases: Tensor | None) -> Any:
    total, row = biased(wide(x) + skip, biases[-1]), x.shape[-1:]
    if call.op == "SkipLayerNormalization":
        result = ops.layer_norm(total, row, gamma, biases[0], call["epsilon"])
    else:
        result = ops.rms_norm(total, row, gamma, call["epsilon"])
    return result.astype(x.dtype), None, None, total.astype(x.dtype)


def mask_lengths(ids: Tensor, mask: Tensor | None) -> Tensor:
    """How many tokens of each row count."""
    return (ops.zeros(ids.shape[:1]) if mask is None else (mask == 1).sum(1)).astype("int32")


@contributed(
    "EmbedLayerNormalization",
    "ids segment_ids words positions segments gamma beta mask position_ids -> y mask_index sum",
    epsilon=1e-12,
    mask_index_type=1,
)
def _embed(call: Call, ids: Tensor, segment_ids: Tensor | None, *rest: Any) -> Any:
    words, positions, segments, gamma, beta, mask, position_ids = rest
    places = ops.arange(ids.shape[1]) if position_ids is None else position_ids
    total = wide(ops.take(words, ids, 0)) + ops.take(positions, places, 0)
    if segment_ids is not None:
        total = total + ops.take(segments, segment_ids, 0)
    result = ops.layer_norm(total, words.shape[1:], gamma, beta, call["epsilon"])
    return result.astype(words.dtype), mask_lengths(ids, mask), total.astype(words.dtype)


@contributed("FusedMatMul", "A B -> Y", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def _matmul(call: Call, a: Tensor, b: Tensor) -> Any:
    a, b = (
        ops.moveaxis(x, 0, -2) if call[flag] else x
        for x, flag in [(a, "transBatchA"), (b, "transBatchB")]
    )
    return standard(call, "Gemm", a, b)


@contributed(
    "FusedGemm",
    "A B C -> Y",
    alpha=1.0,
    beta=1.0,
    transA=0,
    transB=0,
    activation=None,
    activation_alpha=None,
    activation_beta=None,
    activation_gamma=None,
)
def _gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None) -> Any:
    settings = {
        name: call[f"activation_{name}"] for name in call.choose("activation", _ACTIVATIONS)
    }
    return standard(call, call["activation"], standard(call, "Gemm", a, b, c), **settings)


@contributed("FusedConv", "X W B Z -> Y", group=1, activation=None, activation_params=(), **WINDOW)
def _conv(call: Call, x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None) -> Any:
    result = biased(standard(call, "Conv", x, w, bias), residual)
    if not call["activation"]:
        return result
    names = call.choose("activation", _ACTIVATIONS)
    settings = dict(zip(names, call["activation_params"], strict=False))
    return standard(call, call["activation"], result, **settings)
