"""Turns what users give as constants into contiguous arrays of our types."""

from __future__ import annotations

import atexit
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.limits import check_limits, refuse_masked
from .._base.shapes import Shape, ShapeLike
from .._base.types import DType, DTypeLike, as_dtype, narrowed, nearest
from .._runtime import feeding
from .extent import Extent


def as_array(value: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """The value as an array of one of our types, a copy only where it must be."""
    refuse_masked(value, "a constant")
    if dtype is None and isinstance(value, _core.Array):
        dtype = value._dtype
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | _core.Array):
        value = feeding.readable(value, "a constant")
        value = value if isinstance(value, np.ndarray) else feeding.to_numpy(value)
    wanted = None if dtype is None else as_dtype(dtype)
    is_python = type(value) in (int, float, list, tuple)
    # Python's integers go straight to the type, which is exact and refuses what does not fit.
    array = np.asarray(
        value, wanted.dtype if is_python and wanted and wanted.kind in "iu" else None
    )
    if array.dtype == object and hasattr(value, "__array__"):  # pandas, with mixed columns
        array = np.asarray(array.tolist()).reshape(array.shape)
    if array.dtype == object and type(value) is int:
        if wanted is None:
            raise OverflowError(f"{value} does not fit any integer type")
        array = np.asarray(float(value))
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise TypeError(f"expected a tensor, an array or a number, not {type(value).__name__}")
    wanted = wanted or narrowed(array.dtype)
    if array.dtype.kind == "c" and wanted.kind != "c":
        raise TypeError(f"a complex value cannot become {wanted}; take its real part first")
    check_limits(array, wanted, "constant")
    if array.dtype == wanted.dtype:
        return np.asarray(array, order="C")
    with np.errstate(over="ignore"):
        return np.asarray(array, wanted.dtype, order="C")


def literal(value: Any, dtype: DTypeLike | None, shape: ShapeLike | None) -> NDArray[Any]:
    """An array, a scalar or bytes as an array of `shape`; a scalar stays of rank 0."""
    wanted = None if shape is None else Shape(shape)
    items = value if isinstance(value, list | tuple | Shape) else [value]
    if any(issubclass(kind, Extent) for kind in set(map(type, items))):
        raise TypeError("an unknown extent cannot be a constant; use mg.asarray")
    if wanted is not None and wanted.is_dynamic:
        raise ValueError(f"a constant's shape must be known, not {wanted}; use mg.full")
    if isinstance(value, bytes | bytearray):
        if dtype is None:
            raise TypeError("a constant made from bytes needs a dtype")
        kind = as_dtype(dtype)
        extents = (len(value) // kind.itemsize,) if wanted is None else tuple(wanted)
        needed = math.prod(extents) * kind.itemsize
        if len(value) != needed:
            raise ValueError(f"{kind} {extents} takes {needed} bytes, but there are {len(value)}")
        return np.frombuffer(value, kind.dtype).reshape(extents)
    array = as_array(value, dtype)
    if wanted is None or array.ndim == 0:
        return array
    if array.size != wanted.size:
        raise ValueError(f"a value of shape {array.shape} does not fill shape {wanted}")
    return array.reshape(tuple(wanted))


def payload_of(array: NDArray[Any]) -> _core.Payload:
    """A copy of a contiguous array, as the attribute of a `constant` node."""
    data = array.reshape(-1).view(np.uint8)
    if array.dtype == np.bool_:
        data = np.minimum(data, 1)  # kernels rely on 0 and 1
    return _core.make_constant(nearest(array.dtype).name, array.shape, data)


def number_payload(value: float, dtype: DType) -> _core.Payload:
    """The same for one of Python's numbers, of which a program uses few, and often."""
    return _number_payload(value, dtype.name, type(value) is float and math.copysign(1, value))


@functools.lru_cache(maxsize=256, typed=True)
def _number_payload(value: float, dtype: str, sign: float) -> _core.Payload:
    """The sign tells 0.0 from -0.0."""
    return payload_of(as_array(value, dtype))


atexit.register(_number_payload.cache_clear)
