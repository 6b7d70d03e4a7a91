"""Reductions of windows that overlap, which NumPy makes without writing the windows out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import ops
from .._graph.tensor import Tensor
from . import _layout
from ._array import ndarray
from ._layout import Window
from ._memory import cast, from_tensor
from ._table import named

_Combine = Callable[[Tensor, Tensor], Tensor]
_COMBINED_BY: dict[Any, _Combine] = {
    **dict.fromkeys((np.sum, np.mean), ops.add),
    **dict.fromkeys((np.max, np.amax), ops.maximum),
    **dict.fromkeys((np.min, np.amin), ops.minimum),
    np.prod: ops.multiply,
    np.any: ops.logical_or,
    np.all: ops.logical_and,
}
# Windows with fewer than this many elements for each of the storage's are read as they are.
_MIN_OVERLAP = 32


def _running(combine: _Combine, line: Tensor, count: int, stride: int) -> Tensor:
    """For each position, `count` elements from there on, combined. It doubles the run each step."""
    if count == 1:
        return line
    half, reach = _running(combine, line, count // 2, stride), count // 2 * stride
    doubled = combine(half[:-reach], half[reach:])
    return combine(doubled[:-stride], line[2 * reach :]) if count % 2 else doubled


def reduced(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result, or None if this is not such a reduction."""
    a = args[0] if args and function in _COMBINED_BY else None
    if type(a) is not ndarray or a._window is None or a._is_concrete:
        return None
    (offset, shape, strides), (_, *rest) = a._window, named(function, args, kwargs).items()
    options = dict(rest)
    if options.keys() - {"axis", "keepdims", "dtype"} or _layout.overlap(a._window) < _MIN_OVERLAP:
        return None
    axis = options.get("axis")
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    dtype = function(np.ones((1,) * a.ndim, a.dtype), **options).dtype
    if not all(strides[axis] or shape[axis] == 1 for axis in axes):
        return None
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    line = cast(a._storage.tensor(), wide).ravel()
    for axis in axes:
        line = _running(_COMBINED_BY[function], line, shape[axis], abs(strides[axis]))
        offset += min(strides[axis], 0) * (shape[axis] - 1)
    kept = [axis for axis in range(a.ndim) if axis not in axes or options.get("keepdims")]
    extents = tuple(1 if axis in axes else shape[axis] for axis in kept)
    result = _layout.get(line, Window(offset, extents, tuple(strides[axis] for axis in kept)))
    if function is np.mean:
        result = result / math.prod(shape[axis] for axis in axes)
    return from_tensor(result, dtype, is_scalar=True)
