"""Random ops. The translator applies a node's `seed` to the draws that its converter makes."""

from __future__ import annotations

from ... import ops
from ..._graph.tensor import Tensor
from ...ops import random
from .._types import dtype_of
from ._call import Call, converts, float_for, wide


@converts("Dropout")
def _dropout(
    call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    is_training = training is not None and bool(call.value(training))
    rate = 0.0 if not is_training else 0.5 if ratio is None else float(call.value(ratio))
    if rate == 0:
        return [x, ops.ones_like(x, "bool" if call.version >= 10 else None)]
    kept = random.bernoulli(1 - rate, x.shape, graph=call.graph)
    return [ops.where(kept, wide(x) / (1 - rate), 0).astype(x.dtype), kept]


@converts("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def _random(call: Call, like: Tensor | None = None) -> Tensor:
    shape = call["shape"] if like is None else like.shape
    dtype = like.dtype if like is not None and not call["dtype"] else dtype_of(call["dtype"])
    if "Uniform" in call.op:
        return random.uniform(call["low"], call["high"], shape, dtype, graph=call.graph)
    return random.normal(call["mean"], call["scale"], shape, dtype, graph=call.graph)


@converts("Bernoulli")
def _bernoulli(call: Call, p: Tensor) -> Tensor:
    drawn = random.uniform(0, 1, p.shape, float_for(p.dtype), graph=call.graph) < p
    return drawn.astype(dtype_of(call["dtype"]) if call["dtype"] else p.dtype)
