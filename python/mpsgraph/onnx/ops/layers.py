"""Dense layers."""

from __future__ import annotations

from ... import ops
from ..._graph.tensor import Tensor
from ._call import Call, converts, wide


@converts("Gemm")
def _gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if x.dtype.kind in "iu" and factor.is_integer():
            return x * ops.astype(int(factor), x.dtype)
        return x if factor == 1 else wide(x) * factor

    left, right = (
        x.mT if call[flag] and x.ndim > 1 else x for x, flag in [(a, "transA"), (b, "transB")]
    )
    if call["alpha"] != 1:  # the product may only fit 16 bits once it is scaled
        left, right = left.astype(left.dtype.compute), right.astype(right.dtype.compute)
    product = scaled(left @ right, call["alpha"])
    total = product if c is None or not call["beta"] else product + scaled(c, call["beta"])
    return total.astype(a.dtype)


@converts("Einsum")
def _einsum(call: Call, *operands: Tensor) -> Tensor:
    return ops.einsum(call["equation"], *operands)
