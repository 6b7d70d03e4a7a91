"""Attention."""

from __future__ import annotations

from typing import Any

from .._graph.promotion import as_tensor, promote_inexact
from .._graph.record import record, record_many
from .._graph.tensor import Tensor, TensorLike
from .random import dropout

__all__ = ["scaled_dot_product_attention"]


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, over (..., length, width) tensors.

    A bool mask is true where a query may see a key, and `is_causal` lets query i see keys 0 to i. A
    query that may see none gives zeros. `scale` defaults to `1 / sqrt(width)`. With `enable_gqa`,
    consecutive heads of the query, along axis -3, share one of the key and of the value.
    """
    inputs = promote_inexact(query, key, value)
    if attn_mask is not None:
        mask = as_tensor(attn_mask)
        inputs.append(as_tensor(mask, inputs[0].dtype) if mask.dtype.kind == "f" else mask)
    attrs: dict[str, Any] = {
        "scale": None if scale is None else float(scale),
        "causal": bool(is_causal),
        "grouped": bool(enable_gqa),
    }
    if dropout_p == 0:
        return record("batched_attention", inputs, name, **attrs)
    weights, values = record_many("attention_factors", inputs, **attrs)
    return record("matmul", [dropout(weights, dropout_p), values], name)
