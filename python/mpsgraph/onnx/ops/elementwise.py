"""Elementwise ops and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ..._graph.tensor import Tensor
from ...ops import linalg, random
from .._types import dtype_of
from ._call import CONVERTERS, Call, converts

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater IsNaN "
    "Less Log Log1p MatMul Mish Reciprocal Relu Sigmoid Sign Sin Sinh Softsign Sqrt Tan Tanh Where"
)
_PLAIN: dict[str, Callable[..., Tensor]] = {
    **{op: getattr(ops, op.lower()) for op in _SAME_NAME.split()},
    "And": ops.logical_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.invert,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Det": linalg.det,
    "Erf": lambda x: ops.erf(x).astype(x.dtype),
    "GreaterOrEqual": ops.greater_equal,
    "HardSwish": ops.hardswish,
    "Identity": lambda x: x,
    "LessOrEqual": ops.less_equal,
    "Max": lambda *xs: functools.reduce(ops.maximum, xs),
    "Mean": lambda *xs: functools.reduce(ops.add, xs) / len(xs),
    "Min": lambda *xs: functools.reduce(ops.minimum, xs),
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "Round": ops.rint,
    "Softplus": ops.softplus,
    "Sub": ops.subtract,
    "Sum": lambda *xs: functools.reduce(ops.add, xs),
    "Xor": ops.logical_xor,
}
CONVERTERS.update(dict.fromkeys(_PLAIN, lambda call, *inputs: _PLAIN[call.op](*inputs)))

_WITH_ATTRIBUTES: dict[str, Callable[..., Tensor]] = {
    "BitCast": lambda call, x: _bit_cast(x, dtype_of(call["to"])),
    "BitShift": lambda call, x, y: x << y if call["direction"] == "LEFT" else x >> y,
    "Cast": lambda call, x: x.astype(dtype_of(call["to"])),
    "CastLike": lambda call, x, like: x.astype(like.dtype),
    "Celu": lambda call, x: ops.celu(x, call["alpha"]),
    "Elu": lambda call, x: ops.elu(x, call["alpha"]),
    "Gelu": lambda call, x: ops.gelu(x, call["approximate"]),
    "HardSigmoid": lambda call, x: ops.clip(x * call["alpha"] + call["beta"], 0, 1),
    "LeakyRelu": lambda call, x: ops.leaky_relu(x, call["alpha"]),
    "Mod": lambda call, x, y: ops.fmod(x, y) if call["fmod"] else x % y,
    "Selu": lambda call, x: ops.elu(x, call["alpha"]) * call["gamma"],
    "ThresholdedRelu": lambda call, x: ops.where(x > call["alpha"], x, 0),
}
CONVERTERS.update(_WITH_ATTRIBUTES)


def _bit_cast(x: Tensor, dtype: Any) -> Tensor:
    return x.astype(dtype) if dtype.kind == "b" else x.view(dtype)


@converts("Div")
def _divide(call: Call, x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.dtype.kind in "fc" else (x - ops.fmod(x, y)) // y


@converts("Pow")
def _power(call: Call, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f" or y.dtype.kind == "f":
        return ops.power(x.astype("float32"), y.astype("float32")).astype(x.dtype)
    # A negative power truncates to 0, unless the base is 1 or -1.
    whole = ops.power(x.astype("int64"), abs(y.astype("int64"))).astype(x.dtype)
    return ops.where((y < 0) & (abs(x) != 1), 0, whole)


@converts("Clip")
def _clip(call: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return ops.clip(x, call["min"] if low is None else low, call["max"] if high is None else high)


@converts("IsInf")
def _is_infinite(call: Call, x: Tensor) -> Tensor:
    above, below = bool(call["detect_positive"]), bool(call["detect_negative"])
    return ((x == np.inf) & above) | ((x == -np.inf) & below)


@converts("Dropout")
def _dropout(
    call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    is_training = training is not None and bool(call.value(training))
    rate = 0.0 if not is_training else 0.5 if ratio is None else float(call.value(ratio))
    if rate == 0:
        return [x, ops.ones_like(x, "bool" if call.version >= 10 else None)]
    kept = random.bernoulli(1 - rate, x.shape, graph=call.graph)
    return [ops.where(kept, x / (1 - rate), 0), kept]


@converts("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def _random(call: Call, like: Tensor | None = None) -> Tensor:
    shape = call["shape"] if like is None else like.shape
    dtype = like.dtype if like is not None and not call["dtype"] else dtype_of(call["dtype"])
    if "Uniform" in call.op:
        return random.uniform(call["low"], call["high"], shape, dtype, graph=call.graph)
    return random.normal(call["mean"], call["scale"], shape, dtype, graph=call.graph)
