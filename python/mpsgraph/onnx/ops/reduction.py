"""Reductions, scans and selection by order."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ..._base.shapes import described
from ..._graph.promotion import as_tensor
from ..._graph.record import record
from ..._graph.tensor import Tensor
from ...ops import linalg
from ._call import Call, along, converts, wide


def _extreme(x: Tensor, largest: bool) -> Any:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype.dtype).max if largest else np.iinfo(x.dtype.dtype).min
    return largest if x.dtype.kind == "b" else math.inf if largest else -math.inf


def _extremum(op: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """No elements give the type's opposite extreme. Otherwise just the reduction is left."""
    attrs: dict[str, Any] = {"axes": axis, "drop": not keepdims}
    if described(x.size) > 0:
        return record(op, [x], **attrs)
    found = record(op, [x], may_be_empty=True, **attrs)
    return ops.where(as_tensor(x.size) == 0, as_tensor(_extreme(x, op == "min"), x.dtype), found)


def _mean(x: Tensor, **where: Any) -> Tensor:
    if x.dtype.kind == "f":
        return x.mean(**where)
    # Quotients and remainders are added apart, since the sum itself may overflow.
    count = ops.maximum(ops.ones_like(x).sum(where["axis"], keepdims=True), 1)
    whole, rest = (part.sum(where["axis"], keepdims=True) for part in divmod(x, count))
    floor = whole + rest // count
    truncated = ops.where((floor < 0) & (rest % count != 0), floor + 1, floor)
    return truncated.sum(**where)


def _log_sum(x: Tensor, **where: Any) -> Tensor:
    total, shrunk = wide(x).sum(**where), (wide(x) * 2.0**-64).sum(**where)
    return ops.where(ops.isinf(total), ops.log(shrunk) + 64 * math.log(2), ops.log(total))


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": lambda x, **where: abs(x).sum(**where),
    "ReduceL2": lambda x, **where: linalg.vector_norm(wide(x), **where),
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": lambda x, **where: ops.logsumexp(wide(x), **where),
    "ReduceMax": partial(_extremum, "max"),
    "ReduceMean": _mean,
    "ReduceMin": partial(_extremum, "min"),
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, **where: ops.square(x.astype(x.dtype.compute)).sum(**where),
}


@converts(*_REDUCTIONS)
def _reduce(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = tuple(call.integers(axes, "axes") or ())
    axis = chosen if chosen or call["noop_with_empty_axes"] else None
    return _REDUCTIONS[call.op](x, axis=axis, keepdims=bool(call["keepdims"])).astype(x.dtype)


@converts("ArgMax", "ArgMin")
def _position(call: Call, x: Tensor) -> Tensor:
    find, axis, keep = getattr(ops, call.op.lower()), call["axis"], bool(call["keepdims"])
    if call["select_last_index"]:
        return ops.subtract(x.shape[axis] - 1, find(ops.flip(x, axis), axis, keepdims=keep))
    return ops.asarray(find(x, axis, keepdims=keep))


@converts("CumSum", "CumProd")
def _scan(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    scan = ops.cumsum if call.op == "CumSum" else ops.cumprod
    (index,) = call.integers(axis)
    return scan(x, index, x.dtype, exclusive=bool(call["exclusive"]), reverse=bool(call["reverse"]))


@converts("Softmax", "LogSoftmax", "Hardmax")
def _normalise(call: Call, x: Tensor) -> Tensor:
    rows, axis = x, call["axis"]
    if described(x.size) == 0:
        return x
    # Before opset 13, all axes from `axis` on make one row.
    if call.version < 13 and axis not in (-1, x.ndim - 1):
        rows, axis = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1
    if call.op == "Hardmax":
        positions = along(ops.arange(rows.shape[axis]), axis, rows.ndim)
        result = ops.astype(rows.argmax(axis, keepdims=True) == positions, x.dtype)
    elif call.op == "LogSoftmax":
        result = ops.log_softmax(rows, axis)
    else:
        result = ops.softmax(rows, axis)
    return result if rows is x else result.reshape(x.shape)


@converts("TopK")
def _top_k(call: Call, x: Tensor, k: Tensor | None = None) -> Any:
    count = call["k"] if k is None else call.sizes(k)[0]
    return ops.top_k(x, count, call["axis"], largest=call["largest"] != 0)


@converts("Unique")
def _unique(call: Call, x: Tensor) -> list[Tensor]:
    axis = call["axis"]
    x, axis = (x.ravel(), 0) if axis is None else (x, axis % x.ndim)
    rows = ops.moveaxis(x, axis, 0).reshape(
        x.shape[axis], math.prod(x.shape[:axis] + x.shape[axis + 1 :])
    )
    ranks = rows[:, 0] if described(rows.shape[1]) == 1 else _row_ranks(rows)
    (count,) = call.sizes(ops.count_nonzero(_starts(ops.sort(ranks)[:, None])))
    _, first, inverse, counts = ops.unique(ranks, True, True, True, size=count)
    if not call["sorted"]:
        order = ops.argsort(first)
        first, inverse, counts = first[order], ops.argsort(order)[inverse], counts[order]
    return [ops.take(x, first, axis), first, inverse, counts]


def _starts(rows: Tensor) -> Tensor:
    """Whether each of these sorted rows differs from the one before; NaNs count as equal."""
    before = ops.roll(rows, 1, 0)
    differs = (rows != before) & ~(ops.isnan(rows) & ops.isnan(before))
    return differs.any(1) | (ops.arange(rows.shape[0]) == 0)


def _row_ranks(rows: Tensor) -> Tensor:
    order = ops.lexsort(rows.T[::-1]) if described(rows.shape[1]) else ops.arange(rows.shape[0])
    return ops.cumsum(_starts(rows[order]))[ops.argsort(order)]
