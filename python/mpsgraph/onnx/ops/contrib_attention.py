"""ONNX Runtime's kinds of attention, and its rotary embedding.

Heads are split as (batch, heads, length, width).
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from ... import ops
from ..._base.shapes import described
from ..._graph.tensor import Tensor
from ...ops._compose import larger
from ._call import Call, fixed
from ._contrib import Only, contributed
from .contrib_fused import biased
from .contrib_quantized import scaled_product

_COMMON: dict[str, Any] = {
    "num_heads": None,
    "scale": 0.0,
    "unidirectional": 0,
    "mask_filter_value": -10000.0,
}
_PROJECTING: dict[str, Any] = {
    **_COMMON,
    "do_rotary": Only(0),
    "rotary_embedding_dim": 0,
    "past_present_share_buffer": Only(0),
}


def _split_heads(x: Tensor, heads: int) -> Tensor:
    return x.reshape(x.shape[0], x.shape[1], heads, x.shape[2] // heads).swapaxes(1, 2)


def _joined_heads(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def _parts(x: Tensor, widths: list[int]) -> list[Tensor]:
    if described(x.shape[-1]) not in (-1, sum(widths)):
        raise ValueError(f"the widths {widths} do not add up to {x.shape[-1]}")
    return ops.split(x, list(itertools.accumulate(widths[:-1])), -1)


def _visible_keys(mask: Tensor, batch: int, keys: int) -> Tensor:
    """From a mask, or from each row's end and then perhaps each row's start."""
    if mask.ndim in (2, 3):
        return (mask > 0)[:, None, None] if mask.ndim == 2 else (mask > 0)[:, None]
    rows, count = described(batch), described(mask.shape[0]) if mask.ndim == 1 else 0
    if count not in (-1, rows, 2 * rows) and not (rows == -1 and count):
        raise NotImplementedError(f"a mask of shape {mask.shape} is not supported")
    bounds = ops.concatenate([mask, ops.zeros(batch, mask.dtype)])[:, None, None, None]
    return (ops.arange(keys) < bounds[:batch]) & (ops.arange(keys) >= bounds[batch : 2 * batch])


def _attend(call: Call, q: Tensor, k: Tensor, v: Tensor, past: Any, mask: Any, bias: Any) -> Tensor:
    """A padding mask only lowers scores, so a row that is all padding still has a result."""
    dtype, (queries, keys) = q.dtype, (q.shape[2], k.shape[2])
    if mask is not None:
        visible = _visible_keys(mask, q.shape[0], keys)
        bias = biased(ops.where(visible, 0.0, call["mask_filter_value"]).astype(dtype), bias)
    if call["unidirectional"]:
        # The last query sees every key, even if there are more new keys than queries.
        rows = ops.arange(queries)[:, None]
        last = ops.where(rows == queries - 1, keys, rows + (0 if past is None else past.shape[-2]))
        is_earlier = ops.arange(keys) <= last
        bias = is_earlier if bias is None else ops.where(is_earlier, bias, -math.inf)
    scale = call["scale"] or None
    return _joined_heads(ops.scaled_dot_product_attention(q, k, v, bias, scale=scale))


def _attend_to_self(call: Call, packed: Tensor, mask: Any, past: Any, bias: Any) -> list[Tensor]:
    widths = call["qkv_hidden_sizes"] or [fixed(packed.shape[2])[0] // 3] * 3
    q, k, v = (_split_heads(x, call["num_heads"]) for x in _parts(packed, widths))
    if past is not None:
        k, v = ops.concatenate([past[0], k], 2), ops.concatenate([past[1], v], 2)
    result = _attend(call, q, k, v, past, mask, bias)
    return [result] if call.output_count == 1 else [result, ops.stack([k, v])]


@contributed(
    "Attention",
    "input weights bias mask_index past attention_bias !past_sequence_length -> output present",
    qkv_hidden_sizes=None,
    **_PROJECTING,
)
def _attention(call: Call, x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> list[Tensor]:
    return _attend_to_self(call, biased(x @ w, bias), *rest)


@contributed(
    "QAttention",
    "x w bias x_scale w_scale mask_index x_zero w_zero past -> output present",
    **_PROJECTING,
)
def _quantized_attention(call: Call, x: Tensor, w: Tensor, *rest: Any) -> list[Tensor]:
    bias, x_scale, w_scale, mask, x_zero, w_zero, past = rest
    packed = scaled_product(call, x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return _attend_to_self(call, packed, mask, past, None)


@contributed(
    "MultiHeadAttention",
    "query key value bias key_padding_mask attention_bias past_key past_value "
    "!past_sequence_length !cache_indirection -> output present_key present_value !qk",
    **_COMMON,
)
def _multi_head(call: Call, q: Tensor, k: Any, v: Any, bias: Any, *rest: Any) -> list[Tensor]:
    mask, added, past_k, past_v = rest
    if k is None or v is None:
        raise NotImplementedError("a packed query or key is not supported")
    heads, width = call["num_heads"], q.shape[2]
    biases = (
        [None] * 3 if bias is None else [bias[:width], bias[width : 2 * width], bias[2 * width :]]
    )
    # Keys and values that are split already have their biases.
    q, k, v = (
        x if x.ndim == 4 else _split_heads(biased(x, b), heads)
        for x, b in zip((q, k, v), biases, strict=True)
    )
    if past_k is not None:
        k, v = ops.concatenate([past_k, k], 2), ops.concatenate([past_v, v], 2)
    return [_attend(call, q, k, v, past_k, mask, added), k, v]


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, is_interleaved: int) -> Tensor:
    """Turns as many pairs of each head as the tables are wide. Positions are (batch, length)."""
    (half,) = fixed(cos.shape[1])
    cos, sin = (ops.take(table, positions, 0)[:, None] for table in (cos, sin))
    turned, rest = x[..., : 2 * half], x[..., 2 * half :]
    a, b = (turned[..., ::2], turned[..., 1::2]) if is_interleaved else ops.split(turned, 2, -1)
    pairs = ops.stack([a * cos - b * sin, b * cos + a * sin], -1 if is_interleaved else -2)
    return ops.concatenate([pairs.reshape(turned.shape), rest], -1)


@contributed(
    "RotaryEmbedding",
    "input position_ids cos_cache sin_cache -> output",
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=Only(1.0),
    is_packed_batching=Only(0),
)
def _rotary(call: Call, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    heads = x
    if width := call["rotary_embedding_dim"]:
        cos, sin = cos[:, : width // 2], sin[:, : width // 2]
    if x.ndim == 3:
        heads = _split_heads(x, call["num_heads"] if width else x.shape[2] // (2 * cos.shape[1]))
    if positions.ndim < 2:  # the first token's
        positions = (positions + ops.arange(heads.shape[2]))[None]
    result = _rotated(heads, positions, cos, sin, call["interleaved"])
    return _joined_heads(result) if x.ndim == 3 else result


def _cache(past: Tensor | None, new: Tensor, places: Tensor, capacity: int) -> Tensor:
    """Each row's past, then the new tokens at their places, then zeros."""
    cache = ops.zeros((*new.shape[:2], capacity, new.shape[3]), new.dtype)
    if past is not None:
        kept = ops.where(ops.arange(past.shape[2])[:, None] < places[:, None, :1, None], past, 0)
        cache = ops.pad(kept, [(0, 0), (0, 0), (0, capacity - past.shape[2]), (0, 0)])
    return ops.scatter(cache, ops.broadcast_to(places[:, None, :, None], new.shape), new, 2)


@contributed(
    "GroupQueryAttention",
    "query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache "
    "position_ids attention_bias !head_sink !k_scale !v_scale !q_norm_weight !k_norm_weight "
    "!query_seqlens -> output present_key present_value !output_qk",
    num_heads=None,
    kv_num_heads=None,
    scale=0.0,
    softcap=0.0,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    causal=Only(1),
    qk_output=Only(0),
    sliding_window_cache=Only(0),
    k_quant_type=Only("NONE"),
    v_quant_type=Only("NONE"),
    smooth_softmax=0,
    qk_norm_epsilon=None,  # it is for q_norm_weight, which is refused
)
def _grouped(call: Call, q: Tensor, k: Any, v: Any, *rest: Any) -> list[Tensor]:
    past_k, past_v, last_places, longest, cos, sin, positions, bias = rest
    heads = [call["num_heads"], call["kv_num_heads"], call["kv_num_heads"]]
    if k is None:
        q, k, v = _parts(q, [n * (fixed(q.shape[2])[0] // sum(heads)) for n in heads])
    q, k, v = map(_split_heads, (q, k, v), heads)
    (total,), count = call.sizes(longest), q.shape[2]
    capacity = total if past_k is None else larger(total, past_k.shape[2])
    lengths = last_places.reshape(-1, 1).astype("int64") + 1
    # A first prompt may be padded on the right, so its rows may be shorter than it is.
    places = ops.maximum(lengths - count, 0) + ops.arange(count)
    if call["do_rotary"]:
        turns = places
        if positions is not None:  # a first prompt counts on from the first of them
            turns = ops.where(ops.equal(count, total), positions[:1, :1] + places, positions)
        q, k = (_rotated(x, turns, cos, sin, call["rotary_interleaved"]) for x in (q, k))
    present = [_cache(old, new, places, capacity) for old, new in [(past_k, k), (past_v, v)]]
    k, v = (cache[:, :, :total] for cache in present)
    behind = places[:, None, :, None] - ops.arange(k.shape[2])
    mask = (behind >= 0) & (ops.arange(k.shape[2]) < lengths[:, None, None])
    if call["local_window_size"] > 0:
        mask &= behind < call["local_window_size"]
    scale = call["scale"] or 1 / math.sqrt(*fixed(q.shape[3]))
    if bias is not None:
        bias = bias[..., :total]
    if call["softcap"] or call["smooth_softmax"] > 0:
        result = _attend_in_steps(call, q, k, v, mask, bias, scale)
    else:
        mask = mask if bias is None else ops.where(mask, bias, -math.inf)
        result = ops.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    return [_joined_heads(result), *present]


def _attend_in_steps(
    call: Call, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, bias: Any, scale: float
) -> Tensor:
    """With capped scores, or with a softmax that has one more score of 0."""
    group, wide = call["num_heads"] // call["kv_num_heads"], q.dtype.compute
    k, v = (ops.repeat(x, group, 1).astype(wide) for x in (k, v))
    scores = q.astype(wide) @ k.mT * scale
    if cap := call["softcap"]:
        scores = ops.tanh(scores / cap) * cap
    scores = ops.where(mask, biased(scores, bias), -math.inf)
    if call["smooth_softmax"] > 0:
        weights = ops.softmax(ops.pad(scores, [(0, 0)] * 3 + [(0, 1)]), -1)[..., :-1]
    else:
        weights = ops.where(mask, ops.softmax(scores, -1), 0)
    return (weights @ v).astype(q.dtype)
