"""`scipy.spatial.distance.cdist`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from .operands import operand, require

# The most differences that a device may have to hold at once, unless one row of results has more.
_BLOCK = 2**24

_Metric = Callable[[Any], Any]  # of differences, whose first axis is that of the coordinates
_METRICS: dict[str, _Metric] = {
    "chebyshev": lambda d: np.where(np.isnan(d), 0, abs(d)).max(0),
    "cityblock": lambda d: abs(d).sum(0),
    "euclidean": lambda d: np.sqrt((d * d).sum(0)),
    "sqeuclidean": lambda d: (d * d).sum(0),
}


def _pairwise(a: Any, b: Any, metric: _Metric) -> Any:
    """From differences, since `|a|**2 + |b|**2 - 2 * a @ b` has no digits left for near points."""
    columns = b.T.copy()[:, None, :]
    count = min(-(-len(a) * b.size // _BLOCK), len(a))
    if count == 1:
        return metric(a.T[:, :, None] - columns)
    rows = -(-len(a) // count)
    count = -(-len(a) // rows)
    blocks = np.pad(a, [(0, count * rows - len(a)), (0, 0)]).reshape(count, rows, -1).mT

    def turn(i: Any, found: Any) -> Any:
        found[i] = metric(blocks[i][:, :, None] - columns)
        return found

    found: Any = ops.fori_loop(0, count, turn, np.zeros_like(a, shape=(count, rows, len(b))))
    return found.reshape(-1, len(b))[: len(a)]


def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    a, b = (operand(x).astype(np.float64, casting="same_kind", copy=False) for x in (XA, XB))
    require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1] and out is None, "these arguments")
    p = float(options.pop("p", 2)) if metric == "minkowski" else 2
    require(not options and p > 0, "these options")
    if metric == "minkowski":
        metric = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}.get(p, metric)
    if metric == "minkowski":
        return _pairwise(a, b, lambda d: (abs(d) ** p).sum(0) ** (1 / p))
    if metric == "correlation":
        a, b = (x - x.mean(1, keepdims=True) for x in (a, b))
    if metric in ("correlation", "cosine"):
        a, b = (x / np.sqrt((x * x).sum(1, keepdims=True)) for x in (a, b))
        return np.minimum(_pairwise(a, b, _METRICS["sqeuclidean"]) * 0.5, 2)
    require(metric in _METRICS, "this metric")
    return _pairwise(a, b, _METRICS[metric])


FUNCTIONS: dict[str, Callable[..., Any]] = {"cdist": cdist}
