"""The functions of `scipy.special` that are not ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from .._values import common_type
from .operands import operand, require


def _normalising(op: Callable[..., Any]) -> Callable[..., Any]:
    def normalise(x: Any, axis: Any = None) -> Any:
        x = operand(x)
        require(x.dtype.kind in "fi", "this type")
        x = x.astype(np.promote_types(x.dtype, np.float16), copy=False)
        if axis is None:
            return op(x.ravel(), 0).reshape(x.shape)
        axes = normalize_axis_tuple(axis, x.ndim)
        require(len(axes) == 1, "several axes")
        return op(x, axes[0])

    return normalise


def _log_softmax(x: Any, axis: int) -> Any:
    """Beside an infinity, SciPy's other results are -inf and not NaN."""
    is_outweighed = (x.max(axis, keepdims=True) == np.inf) & (x < np.inf)
    return np.where(is_outweighed, -np.inf, cast(Any, ops.log_softmax(x, axis)))


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    dtype = common_type(a, 0.0 if b is None else b, 0.0)
    require(dtype.kind == "f" and np.ndim(a) > 0 and not return_sign, "these arguments")
    weights = None if b is None else operand(b, dtype)
    return ops.logsumexp(operand(a, dtype), axis, weights, keepdims)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log_softmax": _normalising(_log_softmax),
    "logsumexp": logsumexp,
    "softmax": _normalising(ops.softmax),
}
