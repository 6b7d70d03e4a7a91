"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base.shapes import described
from .._base.types import DType, float16
from .._graph.promotion import as_tensor, promote_inexact, result_type
from .._graph.record import record, record_many
from .._graph.tensor import Axes, Tensor, TensorLike
from ._neural import (
    PerAxis,
    extent,
    filled,
    is_sequence,
    named,
    rank_of,
    refusal,
    widened,
    with_shape,
)
from ._numerics import limits_of, scaled
from .elementwise import clip, square
from .linalg import vector_norm
from .logic import where
from .products import stencil

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "normalize",
    "rms_norm",
]


def _parameters(x: Tensor, *given: TensorLike | None) -> tuple[DType, list[Tensor | None]]:
    """The type to compute in, and the parameters in it."""
    tensors = [None if value is None else as_tensor(value) for value in given]
    dtype = result_type(x, *(tensor for tensor in tensors if tensor is not None))
    return dtype, [None if tensor is None else as_tensor(tensor, dtype) for tensor in tensors]


def _or_filled(given: Tensor | None, value: float, shape: Sequence[int], dtype: DType) -> Tensor:
    return filled(value, shape, dtype) if given is None else given


def _channel_affine(x: Tensor, weight: TensorLike | None, bias: TensorLike | None) -> Tensor:
    def per_channel(what: str, values: TensorLike) -> Tensor:
        vector = with_shape(what, as_tensor(values, x.dtype), [x.shape[1]])
        return vector.reshape([x.shape[1]] + [1] * (x.ndim - 2))

    x = x if weight is None else x * per_channel("the weight", weight)
    return x if bias is None else x + per_channel("the bias", bias)


def _tamed(x: Tensor, axes: Sequence[int], least: float = 1.0) -> tuple[Tensor, Tensor]:
    """`scaled`, in 32 bits or more. What it shrinks stays so large that `eps` is still nothing."""
    wide = as_tensor(x, x.dtype.compute)
    return (wide, as_tensor(1, wide.dtype)) if x.dtype is float16 else scaled(wide, axes, least)


def _bessel(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The factor that makes a variance along these axes unbiased."""
    count = math.prod(x.shape[axis] for axis in axes)
    if described(count) == 1:
        raise refusal(f"training needs more than one value per channel; got {x!r}")
    samples = as_tensor(count, x.dtype.compute)
    return samples / clip(samples - 1, 1, None)


def _tracking(result: Tensor, momentum: float, *pairs: tuple[TensorLike | None, Tensor]) -> Tensor:
    """`result`, which then moves each running variable towards its statistic whenever it runs."""
    assignments = []
    for running, statistic in pairs:
        if running is None:
            continue
        if not isinstance(running, Tensor) or not hasattr(running, "assign"):
            raise refusal(
                "in training, the running statistics must be variables or None", TypeError
            )
        old = as_tensor(running, result_type(running, statistic))
        old = with_shape("a running statistic", old, list(statistic.shape))
        new = record("stop_gradient", [old * (1 - momentum) + statistic * momentum])
        new = where(as_tensor(result.size) > 0, new, old)
        assignments.append(record("assign", [running, as_tensor(new, running.dtype)]))
    return record("after", [result, *assignments], result.name) if assignments else result


def batch_norm(
    input: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    name: str | None = None,
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias` for each channel along axis 1.

    With `training` it uses the batch's own statistics, and updates the running ones, which are then
    variables or None, in every run that computes it.
    """
    (x,) = promote_inexact(input)
    if training:
        _, (wide,) = widened(x)
        correction = _bessel(x, [0, *range(2, rank_of(x, 2))])
        dtype, given = _parameters(wide, weight, bias)
        batch = x if dtype is x.dtype.compute else as_tensor(x, dtype)
        vectors = [_or_filled(v, 1 - i, [extent(x, 1)], dtype) for i, v in enumerate(given)]
        result = record("batch_norm_training", [batch, *vectors], name, eps=float(eps))
        result = result if batch is x else named(result, name, x.dtype)
        mean, deviation = record_many("channel_moments", [batch])
        unbiased = deviation * deviation * correction
        return _tracking(result, momentum, (running_mean, mean), (running_var, unbiased))
    dtype, (centre, spread, scale, shift) = _parameters(x, running_mean, running_var, weight, bias)
    if centre is None or spread is None:
        raise refusal("running_mean and running_var are needed unless training=True")
    channels = [extent(centre, 0)]
    affine = _or_filled(scale, 1, channels, dtype), _or_filled(shift, 0, channels, dtype)
    inputs = [as_tensor(x, dtype), centre, spread, *affine]
    result = record("batch_norm", inputs, name, eps=float(eps))
    return result if dtype is x.dtype else named(result, name, x.dtype)


def instance_norm(
    input: TensorLike,
    running_mean: TensorLike | None = None,
    running_var: TensorLike | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    name: str | None = None,
) -> Tensor:
    """`batch_norm` with the statistics of each channel of each sample."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps, name=name)
    dtype, (x,) = widened(input)
    axes = list(range(2, rank_of(x, 3)))
    mean, unbiased = x.mean(axes), _bessel(x, axes) * x.var(axes)
    standard = layer_norm(x, list(x.shape)[2:], eps=eps)
    result = named(_channel_affine(standard, weight, bias), name, dtype)
    return _tracking(
        result, momentum, (running_mean, mean.mean(0)), (running_var, unbiased.mean(0))
    )


def _listed(normalized_shape: PerAxis) -> list[int]:
    shape: Any = normalized_shape
    return list(shape) if is_sequence(shape) else [shape]


def layer_norm(
    input: TensorLike,
    normalized_shape: PerAxis,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
    *,
    name: str | None = None,
) -> Tensor:
    """Gives the last axes, of `normalized_shape`, mean 0 and variance 1; then scales and shifts."""
    (x,), shape = promote_inexact(input), _listed(normalized_shape)
    dtype, (scale, shift) = _parameters(x, weight, bias)
    inputs = [
        as_tensor(x, dtype),
        with_shape("the weight", _or_filled(scale, 1, shape, dtype), shape),
        with_shape("the bias", _or_filled(shift, 0, shape, dtype), shape),
    ]
    result = record("layer_norm", inputs, name, rank=len(shape), eps=float(eps))
    return result if dtype is x.dtype else named(result, name, x.dtype)


def rms_norm(
    input: TensorLike,
    normalized_shape: PerAxis,
    weight: TensorLike | None = None,
    eps: float | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Divides the last axes by their root mean square.

    `eps` defaults to the epsilon of float32, or of float64 for an input of that type.
    """
    (x,), shape = promote_inexact(input), _listed(normalized_shape)
    if x.dtype.kind == "c":
        raise refusal("is not defined for complex numbers", TypeError)
    if not shape:
        raise refusal("normalized_shape must name at least one axis")
    if x.shape.rank is not None:
        x = with_shape("the input", x, [*list(x.shape)[: -len(shape)], *shape])
    eps, dtype = float(limits_of(x).eps if eps is None else eps), x.dtype.compute
    scale = filled(1, shape, dtype) if weight is None else as_tensor(weight, dtype)
    inputs = [as_tensor(x, dtype), with_shape("the weight", scale, shape)]
    return named(record("rms_norm", inputs, rank=len(shape), eps=eps), name, x.dtype)


def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
    *,
    name: str | None = None,
) -> Tensor:
    """Normalises each group of channels of each sample; then scales and shifts each channel."""
    dtype, (x,) = widened(input)
    rank_of(x, 2)
    batch, channels, *rest = x.shape
    if num_groups < 1 or (type(channels) is int and channels % num_groups):
        raise refusal(f"{channels} channels do not divide into {num_groups} groups")
    groups = x.reshape(batch, num_groups, channels // num_groups * math.prod(rest))
    result = layer_norm(groups, groups.shape[2], eps=eps).reshape(x.shape)
    return named(_channel_affine(result, weight, bias), name, dtype)


def local_response_norm(
    input: TensorLike,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    name: str | None = None,
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where m is the mean square of `size` neighbouring channels."""
    dtype, (x,) = widened(input)
    rank_of(x, 3)
    if described(x.size) == 0:
        return named(x, name, dtype)
    batch, channels, *rest = x.shape
    window = filled(1, [size, 1], x.dtype)

    def base(shrink: float) -> Tensor:
        squares = square(x * shrink).reshape(batch, channels, math.prod(rest))
        return stencil(squares, window).reshape(x.shape) * (alpha / size) + k * shrink * shrink

    # A window whose squares are huge takes them from a shrunken copy.
    exponent = limits_of(x).maxexp
    plain, shrink = base(1.0), 2.0 ** (-exponent * 9 // 16)
    is_huge = ~(plain < 2.0 ** (exponent * 3 // 4))
    half = where(is_huge, base(shrink), plain) ** (-beta / 2)
    half = where(is_huge, half * shrink**beta, half)
    return named(x * half * half, name, dtype)


def normalize(
    input: TensorLike,
    p: float = 2.0,
    axis: Axes = 1,
    eps: float = 1e-12,
    *,
    name: str | None = None,
) -> Tensor:
    """Divides by the `p`-norm along an axis, or by `eps` if that is larger."""
    dtype, (x,) = widened(input)
    return named(x / clip(vector_norm(x, axis=axis, keepdims=True, ord=p), eps, None), name, dtype)
