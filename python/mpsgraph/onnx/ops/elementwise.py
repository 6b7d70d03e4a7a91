"""Elementwise ops and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ..._graph.tensor import Tensor
from ...ops import linalg
from .._types import dtype_of
from ._call import CONVERTERS, Call, converts, float_for, wide

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater IsNaN "
    "Less Log Log1p Mish Reciprocal Relu Sigmoid Sign Sin Sinh Softsign Sqrt Tan Tanh Where"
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
    "Min": lambda *xs: functools.reduce(ops.minimum, xs),
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "Round": ops.rint,
    "Softplus": ops.softplus,
    "Sub": ops.subtract,
    "Sum": lambda *xs: _total(*xs).astype(xs[0].dtype),
    "Xor": ops.logical_xor,
    "atan2": ops.arctan2,  # no op of ONNX's, but a formula that the parser finds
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


def _total(*xs: Tensor) -> Tensor:
    return functools.reduce(ops.add, [x.astype(x.dtype.compute) for x in xs])


@converts("Mean")
def _mean(call: Call, *xs: Tensor) -> Tensor:
    total, shares = _total(*xs), _total(*(wide(x) / len(xs) for x in xs))
    return ops.where(ops.isinf(total), shares, total / len(xs)).astype(xs[0].dtype)


@converts("Div")
def _divide(call: Call, x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.dtype.kind in "fc" else (x - ops.fmod(x, y)) // y


def _float_power(call: Call, x: Tensor, y: Tensor) -> Tensor:
    dtype = float_for(x.dtype)
    if y.dtype.kind in "iu":
        if y.graph is None and call.value_if_known((y.astype(dtype) == y).all()):
            return ops.power(wide(x), y.astype(dtype))
        # The float may round an odd exponent to an even one.
        size = ops.power(abs(wide(x)), y.astype(dtype))
        return ops.where(y & 1, ops.copysign(size, wide(x)), size)
    if y.dtype.is_double and y.graph is None:  # a constant must not take the model off the GPU
        y = call.folded(y.astype(dtype))
    return ops.power(wide(x), y)


@converts("Pow")
def _power(call: Call, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return _float_power(call, x, y).astype(x.dtype)
    is_whole = (y == ops.rint(y)) & (abs(y) < 2**15) if y.dtype.kind == "f" else None
    exponent = y if is_whole is None else ops.where(is_whole, y, 0)
    exponent = call.folded(exponent.astype("int64"))
    # A negative power truncates to 0, unless the base is 1 or -1.
    whole = ops.power(x.astype("int64"), abs(exponent)).astype(x.dtype)
    whole = ops.where((exponent < 0) & (abs(x) != 1), 0, whole)
    if is_whole is None or call.value_if_known(is_whole.all()):
        return whole
    return call.folded(ops.where(is_whole, whole, ops.power(wide(x), y).astype(x.dtype)))


@converts("Clip")
def _clip(call: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return ops.clip(x, call["min"] if low is None else low, call["max"] if high is None else high)


@converts("IsInf")
def _is_infinite(call: Call, x: Tensor) -> Tensor:
    above, below = bool(call["detect_positive"]), bool(call["detect_negative"])
    return ((x == np.inf) & above) | ((x == -np.inf) & below)
