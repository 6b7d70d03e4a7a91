"""Gradients."""

from __future__ import annotations

from collections.abc import Iterable

from .._graph.promotion import as_tensor
from .._graph.record import graph_of, record, record_many
from .._graph.tensor import Tensor, TensorLike

__all__ = ["gradients", "stop_gradient"]


def gradients(loss: Tensor, tensors: Iterable[Tensor], *, name: str | None = None) -> list[Tensor]:
    """The gradient of `loss` (of its sum, if it is not a scalar) with respect to each tensor.

    Gradients can be differentiated again. A tensor that the loss does not depend on gets zeros.
    If the loss depends on it only through an op without a gradient, ValueError names that op.
    """
    sources = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not all(isinstance(tensor, Tensor) for tensor in (loss, *sources)):
        raise TypeError("gradients: the loss, and what it is differentiated by, must be tensors")
    if not sources:
        return []
    graph = graph_of([loss, *sources])
    if graph is None:
        return record_many("gradients", [loss, *sources], name)
    loss, *sources = (graph._adopt(tensor) for tensor in (loss, *sources))
    results = record_many("gradients", [loss, *sources], name)
    graph._nodes.check_differentiable(loss._value, [tensor._value for tensor in sources])
    return results


def stop_gradient(x: TensorLike, *, name: str | None = None) -> Tensor:
    """The same values, which gradients treat as a constant."""
    return record("stop_gradient", [as_tensor(x)], name)
