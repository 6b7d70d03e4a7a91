"""Dense layers."""

from __future__ import annotations

from ... import ops
from ..._graph.tensor import Tensor
from ._call import Call, converts, wide
from .packed import product


@converts("MatMul")
def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return product(a, b)


@converts("Gemm")
def _gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if x.dtype.kind in "iu" and factor.is_integer():
            return x * ops.astype(int(factor), x.dtype)
        return x if factor == 1 else wide(x) * factor

    left = a.mT if call["transA"] and a.ndim > 1 else a
    # The product may only fit 16 bits once it is scaled.
    total = scaled(product(left, b, bool(call["transB"]), call["alpha"] != 1), call["alpha"])
    if c is not None and call["beta"]:
        total = total + scaled(c, call["beta"])
    return total.astype(a.dtype)


@converts("Einsum")
def _einsum(call: Call, *operands: Tensor) -> Tensor:
    return ops.einsum(call["equation"], *operands)
