"""The activation functions of `torch.nn.functional`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Literal

from .._base.shapes import described
from .._base.types import DTypeLike
from .._graph.promotion import as_tensor, promote, promote_inexact
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._neural import extent, named, one_of, rank_of, refusal, widened, with_shape
from ._numerics import power_series
from .elementwise import cosh, exp, expm1, log1p, sign, tanh
from .logic import isinf, where
from .shapes import moveaxis

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _formula(input: TensorLike, name: str | None, function: Callable[[Tensor], Tensor]) -> Tensor:
    dtype, (x,) = widened(input)
    return named(function(x), name, dtype)


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clip`, it has no slope at the bounds themselves."""
    return where(x <= low, low, where(x >= high, high, x))


def _exponential(x: Tensor, alpha: float, rate: float = 1.0) -> Tensor:
    # The branch not taken must stay finite, or its zero gradient would become NaN.
    below = where(x > 0, 0, x)
    return where(x > 0, x, expm1(below if rate == 1 else below / rate) * alpha)


def _softplus(x: Tensor) -> Tensor:
    return where(x > 0, x, 0) + log1p(exp(where(x > 0, -x, x)))


def _softsign(x: Tensor) -> Tensor:
    # Far from zero, the two terms of the quotient's slope would cancel.
    shrink = 1 / (abs(x) + 1)
    return where((abs(x) < 1) | isinf(x), x * shrink, sign(x) * (1 - shrink))


def _tanhshrink(x: Tensor) -> Tensor:
    # Near zero it is (x cosh x - sinh x) / cosh x, whose numerator has a series of positive terms.
    is_small = abs(x) < 1
    near = where(is_small, x, 0)
    terms = (2 * k / math.factorial(2 * k + 1) for k in itertools.count(1))
    series = power_series(near * near, terms) * near * near * near
    return where(is_small, series / cosh(near), x - tanh(x))


def relu(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`maximum(x, 0)`."""
    return record("relu", [as_tensor(input)], name)


def relu6(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`clip(x, 0, 6)`."""
    return hardtanh(input, 0, 6, name=name)


def leaky_relu(
    input: TensorLike, negative_slope: float = 0.01, *, name: str | None = None
) -> Tensor:
    """`x` above 0, and `negative_slope * x` below."""
    return record("leaky_relu", promote_inexact(input), name, slope=float(negative_slope))


def prelu(input: TensorLike, weight: TensorLike, *, name: str | None = None) -> Tensor:
    """`leaky_relu` with one slope, or one for each channel along axis 1."""
    x, slope = promote(input, weight)
    if described(slope.size) == 1:
        slope = slope.reshape(())
    elif rank_of(x) < 2:
        slope = with_shape("the weight", slope, [1]).reshape(())
    else:
        count = extent(slope, 0) if slope.shape.is_dynamic else x.shape[1]
        slope = with_shape("the weight", slope, [count]).reshape([count] + [1] * (x.ndim - 2))
    return where(x > 0, x, x * slope, name=name)


def threshold(
    input: TensorLike, threshold: float, value: float, *, name: str | None = None
) -> Tensor:
    """`x` above the threshold, and `value` elsewhere."""
    x = as_tensor(input)
    return where(x <= threshold, as_tensor(value, x.dtype), x, name=name)


def hardtanh(
    input: TensorLike, min_val: float = -1.0, max_val: float = 1.0, *, name: str | None = None
) -> Tensor:
    """`clip(x, min_val, max_val)`."""
    if min_val > max_val:
        raise refusal(f"min_val, {min_val}, is greater than max_val, {max_val}")
    x = as_tensor(input)
    if x.dtype.kind in "iu":
        min_val, max_val = int(min_val), int(max_val)
    return named(_clamped(x, min_val, max_val), name)


def sigmoid(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return record("sigmoid", promote_inexact(input), name)


def logsigmoid(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return _formula(input, name, lambda x: -_softplus(-x))


def hardsigmoid(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`clip(x / 6 + 1 / 2, 0, 1)`."""
    return _formula(input, name, lambda x: (_clamped(x, -3, 3) + 3) / 6)


def hardswish(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return _formula(input, name, lambda x: x * hardsigmoid(x))


def silu(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return _formula(input, name, lambda x: x * sigmoid(x))


def mish(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _formula(input, name, lambda x: x * tanh(_softplus(x)))


def gelu(
    input: TensorLike, approximate: Literal["none", "tanh"] = "none", *, name: str | None = None
) -> Tensor:
    """`x` times the normal distribution function of `x`, or its approximation by tanh."""
    one_of("approximate", approximate, "none", "tanh")
    return record("gelu" if approximate == "none" else "gelu_tanh", promote_inexact(input), name)


def elu(input: TensorLike, alpha: float = 1.0, *, name: str | None = None) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""
    return _formula(input, name, lambda x: _exponential(x, alpha))


def celu(input: TensorLike, alpha: float = 1.0, *, name: str | None = None) -> Tensor:
    """`x` above 0, and `alpha * (exp(x / alpha) - 1)` below."""
    if alpha == 0:
        raise refusal("alpha cannot be 0")
    return _formula(input, name, lambda x: _exponential(x, alpha, alpha))


def selu(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return _formula(input, name, lambda x: _exponential(x, _SELU_ALPHA) * _SELU_SCALE)


def softplus(
    input: TensorLike, beta: float = 1.0, threshold: float = 20.0, *, name: str | None = None
) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above the threshold."""
    return _formula(
        input, name, lambda x: where(x * beta > threshold, x, _softplus(x * beta) / beta)
    )


def softsign(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`x / (1 + abs(x))`."""
    return _formula(input, name, _softsign)


def tanhshrink(input: TensorLike, *, name: str | None = None) -> Tensor:
    """`x - tanh(x)`."""
    return _formula(input, name, _tanhshrink)


def hardshrink(input: TensorLike, lambd: float = 0.5, *, name: str | None = None) -> Tensor:
    """0 within `lambd` of 0, and `x` elsewhere."""
    return _formula(input, name, lambda x: where(abs(x) <= lambd, 0, x))


def softshrink(input: TensorLike, lambd: float = 0.5, *, name: str | None = None) -> Tensor:
    """`x` moved towards 0 by `lambd`, but not past it."""
    if lambd < 0:
        raise refusal(f"lambd must not be negative, but is {lambd}")
    return _formula(input, name, lambda x: where(abs(x) <= lambd, 0, x - sign(x) * lambd))


def glu(input: TensorLike, axis: int = -1, *, name: str | None = None) -> Tensor:
    """The first half of an axis times the sigmoid of the second."""
    dtype, (x,) = widened(input)
    x = moveaxis(x, axis, -1)
    length = extent(x, -1)
    if type(length) is int and length % 2:
        raise refusal(f"axis {axis} must have an even extent, not {length}")
    shape = [*x.shape[: rank_of(x) - 1], 2, length // 2]
    halves = x.reshape(shape)
    return named(moveaxis(halves[..., 0, :] * sigmoid(halves[..., 1, :]), -1, axis), name, dtype)


def softmax(
    input: TensorLike, axis: int = -1, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`exp(x) / sum(exp(x))` along an axis, without overflow. `dtype` converts the input first."""
    return record("softmax", promote_inexact(as_tensor(input, dtype)), name, axis=axis)


def log_softmax(
    input: TensorLike, axis: int = -1, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    return record("log_softmax", promote_inexact(as_tensor(input, dtype)), name, axis=axis)


def softmin(
    input: TensorLike, axis: int = -1, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`softmax(-x)`."""
    return softmax(-promote_inexact(as_tensor(input, dtype))[0], axis, name=name)
