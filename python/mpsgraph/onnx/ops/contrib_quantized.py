"""The ops that ONNX Runtime's quantisers write. Each rounds once, from float32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ... import ops
from ..._graph.tensor import Tensor
from ._call import Call
from ._contrib import WINDOW, Only, contributed, standard
from .contrib_fused import biased, mask_lengths
from .quantization import saturated


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return (x.astype("float32") - (0 if zero is None else zero.reshape(()))) * scale.reshape(())


def _rounded(real: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    if zero is None:
        return saturated(real / scale.reshape(()), 0, like.dtype)
    return saturated(real / scale.reshape(()), zero.reshape(()), zero.dtype)


def _in_layout(call: Call, x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    return ops.moveaxis(layer(ops.moveaxis(x, -1, 1)), 1, -1) if call["channels_last"] else layer(x)


@contributed("QuantizeLinear", "x scale zero -> y", axis=1)
@contributed("DequantizeLinear", "x scale zero -> y", axis=1)
def _as_onnx_has_it(call: Call, *inputs: Any) -> Any:
    return standard(call, call.op, *inputs)


@contributed(
    "QLinearConv",
    "x x_scale x_zero w w_scale w_zero y_scale y_zero B -> y",
    group=1,
    channels_last=0,
    **WINDOW,
)
def _conv(call: Call, x: Tensor, *rest: Any) -> Tensor:
    return _in_layout(call, x, lambda image: standard(call, "QLinearConv", image, *rest))


@contributed("NhwcMaxPool", "x -> y", ceil_mode=0, channels_last=Only(1), **WINDOW)
def _max_pool(call: Call, x: Tensor) -> Tensor:
    return _in_layout(call, x, lambda image: standard(call, "MaxPool", image)[0])


@contributed("QLinearAdd", "A a_scale a_zero B b_scale b_zero scale zero -> C")
@contributed("QLinearMul", "A a_scale a_zero B b_scale b_zero scale zero -> C")
def _binary(call: Call, *inputs: Any) -> Tensor:
    a, b = _real(*inputs[:3]), _real(*inputs[3:6])
    return _rounded(a + b if call.op == "QLinearAdd" else a * b, inputs[6], inputs[7], inputs[0])


_UNARY = "X x_scale x_zero scale zero -> Y"


@contributed("QLinearSigmoid", _UNARY)
@contributed("QLinearLeakyRelu", _UNARY, alpha=0.01)
@contributed("QLinearGlobalAveragePool", _UNARY, channels_last=0)
@contributed(
    "QLinearAveragePool", _UNARY, ceil_mode=0, count_include_pad=0, channels_last=0, **WINDOW
)
def _unary(call: Call, *inputs: Any) -> Tensor:
    op = call.op.removeprefix("QLinear")
    real = _in_layout(call, _real(*inputs[:3]), lambda x: standard(call, op, x))
    return _rounded(real, inputs[3], inputs[4], inputs[0])


@contributed("QLinearSoftmax", _UNARY, axis=-1, opset=13)
def _softmax(call: Call, *inputs: Any) -> Tensor:
    x, axis = _real(*inputs[:3]), call["axis"]
    rows = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])) if call["opset"] < 13 else x
    shares = ops.softmax(rows, -1 if call["opset"] < 13 else axis).reshape(x.shape)
    return _rounded(shares, inputs[3], inputs[4], inputs[0])


@contributed("QLinearConcat", "scale zero ... -> Y", axis=None)
def _concatenate(call: Call, scale: Tensor, zero: Tensor, *inputs: Any) -> Tensor:
    parts = [_real(*inputs[first : first + 3]) for first in range(0, len(inputs), 3)]
    return _rounded(ops.concatenate(parts, call["axis"]), scale, zero, inputs[0])


@contributed("QLinearWhere", "condition X x_scale x_zero Y y_scale y_zero scale zero -> Z")
def _where(call: Call, condition: Tensor, *inputs: Any) -> Tensor:
    real = ops.where(condition, _real(*inputs[:3]), _real(*inputs[3:6]))
    return _rounded(real, inputs[6], inputs[7], inputs[0])


@contributed(
    "QGemm", "A a_scale a_zero B b_scale b_zero C scale zero -> Y", alpha=1.0, transA=0, transB=0
)
def _gemm(call: Call, *inputs: Any) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, c, scale, zero = inputs
    a, b = a.T if call["transA"] else a, b.T if call["transB"] else b
    total = biased(standard(call, "MatMulInteger", a, b, a_zero, b_zero), c).astype("float32")
    step = a_scale * call["alpha"] * b_scale
    if scale is None:
        return ops.multiply(total, step)
    return saturated(total * (step / scale), zero.reshape(()), zero.dtype)


@contributed(
    "QEmbedLayerNormalization",
    "ids segment_ids words positions segments gamma beta mask "
    "word_scale position_scale segment_scale gamma_scale beta_scale "
    "word_zero position_zero segment_zero gamma_zero beta_zero -> y mask_index",
    epsilon=1e-12,
)
def _embed(call: Call, ids: Tensor, segment_ids: Tensor | None, *rest: Any) -> list[Tensor]:
    *tables, gamma, beta = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    lookups = zip([ids, ops.arange(ids.shape[1]), segment_ids], tables, strict=True)
    rows = [_real(ops.take(t, at, 0), *steps) for at, (t, *steps) in lookups if at is not None]
    total, width = sum(rows[1:], rows[0]), rows[0].shape[-1:]
    result = ops.layer_norm(total, width, _real(*gamma), _real(*beta), call["epsilon"])
    return [result, mask_lengths(ids, rest[5])]


@contributed("MatMulIntegerToFloat", "A B a_scale b_scale a_zero b_zero bias -> Y")
def scaled_product(call: Call, a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    """The product of quantised matrices, in floats."""
    a_scale, b_scale, a_zero, b_zero, bias = rest
    total: Tensor = standard(call, "MatMulInteger", a, b, a_zero, b_zero)
    scale: Tensor = a_scale * b_scale
    return biased(total.astype("float32") * scale, bias).astype(scale.dtype)


@contributed("DynamicQuantizeMatMul", "A B b_scale b_zero bias -> Y")
def _dynamic_product(call: Call, a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    b_scale, b_zero, bias = rest
    steps, scale, zero = standard(call, "DynamicQuantizeLinear", a)
    return scaled_product(call, steps, b, scale, b_scale, zero, b_zero, bias)


@contributed(
    "DynamicQuantizeLSTM",
    "X W R B !sequence_lens initial_h initial_c !P W_scale W_zero R_scale R_zero -> Y Y_h Y_c",
    direction="forward",
    hidden_size=None,
    input_forget=Only(0),
)
def _dynamic_lstm(call: Call, x: Tensor, w: Tensor, r: Tensor, b: Any, *rest: Any) -> list[Tensor]:
    first_h, first_c, w_scale, w_zero, r_scale, r_zero = rest
    zeros = ops.zeros((x.shape[1], r.shape[1]), x.dtype)

    def direction(d: int, order: int) -> tuple[Tensor, Tensor, Tensor]:
        bias = None if b is None else ops.add(*ops.split(b[d], 2))
        seen = _dynamic_product(call, x, w[d], w_scale[d], w_zero[d], bias)[::order]

        def step(t: Tensor, state: list[Tensor]) -> list[Tensor]:
            ys, h, c = state
            gates = seen[t] + _dynamic_product(call, h, r[d], r_scale[d], r_zero[d], None)
            i, o, f, new = ops.split(gates, 4, 1)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(new)
            h = ops.sigmoid(o) * ops.tanh(c)
            return [ops.dynamic_update_slice(ys, h[None], (t, 0, 0)), h, c]

        start = [zeros if first is None else first[d] for first in (first_h, first_c)]
        ys = ops.zeros((x.shape[0], *zeros.shape), x.dtype)
        ys, h, c = ops.fori_loop(0, x.shape[0], step, [ys, *start])
        return ys[::order], h, c

    orders = call.choose("direction", {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    ys, hs, cs = zip(*(direction(d, order) for d, order in enumerate(orders)), strict=True)
    return [ops.stack(ys, 1), ops.stack(hs), ops.stack(cs)]
