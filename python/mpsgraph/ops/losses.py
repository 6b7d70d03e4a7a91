"""The losses of `torch.nn.functional`. Those of 16 bits are computed in float32."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from .._base.types import DType
from .._graph.promotion import as_tensor
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._neural import (
    as_indices,
    extent,
    named,
    never_negative,
    one_of,
    rank_of,
    refusal,
    widened,
    with_shape,
)
from .activations import log_softmax
from .elementwise import clip, exp, log, log1p
from .gather import take, take_along_axis
from .logic import where
from .normalization import normalize
from .shapes import broadcast_arrays, expand_dims, moveaxis, squeeze

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_similarity",
    "cross_entropy",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
]

Reduction: TypeAlias = Literal["none", "mean", "sum"]
# PyTorch's bound on `p * (1 - p)`, which is a float32 in every type.
_LEAST_VARIANCE = float(np.float32(1e-12))


def _reduced(losses: Tensor, reduction: str, dtype: DType, name: str | None) -> Tensor:
    one_of("reduction", reduction, "none", "mean", "sum")
    if reduction != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return named(losses, name, dtype)


def _weighted(losses: Tensor, weight: TensorLike | None) -> Tensor:
    return losses if weight is None else losses * as_tensor(weight, losses.dtype)


def _shaped_like(x: Tensor, target: Tensor) -> Tensor:
    return target if x.shape.rank is None else with_shape("the target", target, list(x.shape))


def _classes_last(x: Tensor) -> Tensor:
    return moveaxis(x, 1, -1) if rank_of(x, 1) > 2 else x


def _class_weights(weight: TensorLike | None, scores: Tensor) -> Tensor | None:
    if weight is None:
        return None
    return with_shape("the weight", as_tensor(weight, scores.dtype), [extent(scores, -1)])


def _index_loss(
    logs: Tensor,
    target: TensorLike,
    weights: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    """The loss for class indices, from log-probabilities whose last axis is the classes."""
    one_of("reduction", reduction, "none", "mean", "sum")
    labels = with_shape("the target", as_indices("the target", target), list(logs.shape)[:-1])
    counts = labels != ignore_index
    labels = never_negative(where(counts, labels, 0))
    shares = as_tensor(1, logs.dtype) if weights is None else take(weights, labels, 0)
    losses = squeeze(take_along_axis(logs, expand_dims(labels, -1), -1), -1)
    losses = -losses if weights is None else -losses * shares
    if smoothing:
        losses = losses * (1 - smoothing) - _weighted(logs, weights).mean(-1) * smoothing
    losses = where(counts, losses, 0)
    if reduction == "none":
        return losses
    total = where(counts, shares, 0).sum()
    return losses.sum() / total if reduction == "mean" else losses.sum()


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-probability of each target class. The classes are axis 1, or the only axis."""
    dtype, (x,) = widened(input)
    logs = _classes_last(x)
    weights = _class_weights(weight, logs)
    return named(_index_loss(logs, target, weights, ignore_index, reduction, 0), name, dtype)


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """`nll_loss` of `log_softmax`. The target is class indices, or probabilities like the input."""
    if not 0 <= label_smoothing <= 1:
        raise refusal(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    (dtype, (x,)), target = widened(input), as_tensor(target)
    logits = _classes_last(x)
    weights = _class_weights(weight, logits)
    if target.dtype.kind != "f":
        logs = log_softmax(logits)
        loss = _index_loss(logs, target, weights, ignore_index, reduction, label_smoothing)
        return named(loss, name, dtype)
    shares = _classes_last(_shaped_like(x, as_tensor(target, x.dtype)))
    if label_smoothing:
        uniform = label_smoothing / as_tensor(extent(logits, -1), x.dtype)
        shares = shares * (1 - label_smoothing) + uniform
    losses = record("softmax_cross_entropy", [logits, _weighted(shares, weights)], axis=-1)
    return _reduced(losses, reduction, dtype, name)


def mse_loss(
    input: TensorLike, target: TensorLike, *, reduction: Reduction = "mean", name: str | None = None
) -> Tensor:
    """The squared difference."""
    dtype, (x, y) = widened(input, target)
    return _reduced(record("square", [x - y]), reduction, dtype, name)


def l1_loss(
    input: TensorLike, target: TensorLike, *, reduction: Reduction = "mean", name: str | None = None
) -> Tensor:
    """The absolute difference."""
    dtype, (x, y) = widened(input, target)
    return _reduced(abs(x - y), reduction, dtype, name)


def _smooth_l1(error: Tensor, beta: float) -> Tensor:
    is_small = abs(error) < beta
    small = where(is_small, error, 0)
    return where(is_small, small * (small / (2 * beta)), abs(error) - beta / 2)


def _huber(error: Tensor, delta: float) -> Tensor:
    is_small = abs(error) < delta
    small = where(is_small, error, 0)
    return where(
        is_small, small * (small * 0.5), (where(is_small, 0, abs(error)) - delta / 2) * delta
    )


def huber_loss(
    input: TensorLike,
    target: TensorLike,
    reduction: Reduction = "mean",
    delta: float = 1.0,
    *,
    name: str | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond."""
    if not delta > 0:
        raise refusal(f"delta must be positive, not {delta}")
    dtype, (x, y) = widened(input, target)
    return _reduced(_huber(x - y, delta), reduction, dtype, name)


def smooth_l1_loss(
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Reduction = "mean",
    beta: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`huber_loss` with a `delta` of `beta`, divided by `beta`."""
    if not beta >= 0:
        raise refusal(f"beta must not be negative, but is {beta}")
    dtype, (x, y) = widened(input, target)
    return _reduced(_smooth_l1(x - y, beta) if beta else abs(x - y), reduction, dtype, name)


def binary_cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """`-y * log(p) - (1 - y) * log(1 - p)`, with each logarithm at least -100."""
    dtype, (p, y) = widened(input, target)
    y = _shaped_like(p, y)
    # PyTorch's slope, which stays finite and keeps pulling where p has saturated at 0 or 1.
    fixed = record("stop_gradient", [p])
    is_saturated = (p >= 0) & (p <= 1) & (p * (1 - p) < _LEAST_VARIANCE)
    pull = where(is_saturated, (p - fixed) * (fixed - y) / _LEAST_VARIANCE, 0)
    p = where(is_saturated, fixed, p)
    losses = pull - y * clip(log(p), -100, None) - (1 - y) * clip(log1p(-p), -100, None)
    return _reduced(_weighted(losses, weight), reduction, dtype, name)


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(x)`, without overflow. `pos_weight` scales positives."""
    dtype, (x, y) = widened(input, target)
    y = _shaped_like(x, y)
    positives, negatives = _weighted(y, pos_weight), 1 - y
    shared = log1p(exp(where(x > 0, -x, x)))
    shared = shared if pos_weight is None else shared * (positives + negatives)
    losses = where(x > 0, negatives, -positives) * x + shared
    return _reduced(_weighted(losses, weight), reduction, dtype, name)


def kl_div(
    input: TensorLike,
    target: TensorLike,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """`y * (log(y) - x)`, for log-probabilities `x`. "batchmean" divides the sum by the batch."""
    one_of("reduction", reduction, "none", "mean", "sum", "batchmean")
    dtype, (x, y) = widened(input, target)
    losses = exp(y) * (y - x) if log_target else y * (log(where(y == 0, 1, y)) - x)
    if reduction != "batchmean":
        return _reduced(losses, reduction, dtype, name)
    batch = 1 if x.shape.rank == 0 else extent(x, 0)
    return named(losses.sum() / as_tensor(batch, x.dtype), name, dtype)


def cosine_similarity(
    x1: TensorLike, x2: TensorLike, axis: int = 1, eps: float = 1e-8, *, name: str | None = None
) -> Tensor:
    """The cosine of the angle between vectors along an axis. Each length is at least `eps`."""
    dtype, operands = widened(x1, x2)
    a, b = (normalize(x, 2, axis, eps) for x in broadcast_arrays(*operands))
    return named((a * b).sum(axis), name, dtype)
