"""NumPy's functions that give views. Each takes an array that is not concrete first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from .. import ops
from ._array import ndarray
from ._errors import Unsupported
from ._layout import Window, located, reshaped_strides
from ._memory import from_tensor, read, view_of
from ._recording import is_ours, tensor_type
from ._storage import Derived


def _as_array(a: ndarray) -> ndarray:
    """A view of a scalar is one of a copy."""
    return from_tensor(read(a), a.dtype) if a._is_scalar else a


def viewed(function: Callable[..., Any], a: ndarray, *args: Any, **kwargs: Any) -> Any:
    """The view that NumPy takes, of an ndarray with the same strides and no values."""
    if a._is_scalar and function in (np.transpose, np.squeeze) and not kwargs and not any(args):
        return a
    a = _as_array(a)
    root = a._storage.model()
    shadow = a._within(root)
    result = function(shadow, *args, **kwargs)
    if result is shadow:
        return a
    if (window := located(result, root)) is None:
        raise Unsupported("this view", "use slices, or sliding_window_view")
    view = view_of(a, window)
    view._is_writeable = result.flags.writeable
    return view


def _is_fortran(a: ndarray, order: str | None) -> bool:
    order = (order or "C").upper()
    if order not in ("A", "C", "F"):
        raise ValueError(f"order must be 'C', 'F' or 'A', not {order!r}")
    return order == "F" or (order == "A" and a.flags.fnc)


def reshape(a: ndarray, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    shape = np.broadcast_to(False, a.shape).reshape(shape).shape
    if _is_fortran(a, order):
        return reshape(a.T, shape[::-1], copy=copy).T
    if a._is_scalar and not shape:
        return a
    a = _as_array(a)
    offset, old_shape, old_strides = a._place
    strides = reshaped_strides(old_shape, old_strides, shape)
    has_gaps = a._storage.spacing is not None or type(a._storage) is Derived
    is_view = not has_gaps or reshaped_strides(old_shape, a.strides, shape) is not None
    if strides is not None and is_view and not copy:
        return view_of(a, Window(offset, shape, strides))
    if copy is False:
        raise ValueError("reshape: unable to avoid creating a copy")
    return from_tensor(read(a).reshape(shape), a.dtype)


def ravel(a: ndarray, order: str = "C") -> Any:
    if order in ("K", "k"):
        strides = a.strides
        if 0 in strides:
            raise Unsupported("np.ravel(order='K') of a broadcast array", "use order='C'")
        a = a.transpose(sorted(range(a.ndim), key=lambda axis: -abs(strides[axis])))
    elif _is_fortran(a, order):
        a = a.T
    return reshape(a, -1, copy=None if a.flags.c_contiguous else True)


def _derived(a: ndarray, *how: Any) -> Any:
    """The same window, on a view of the storage that has its shape."""
    whole = _as_array(a)
    view = view_of(whole, whole._window, Derived(whole._storage, *how))
    return view[()] if a._is_scalar else view


def real(val: ndarray) -> Any:
    if val.dtype.kind != "c":
        return val
    return _derived(val, np.real, ops.real, lambda whole, part: ops.complex(part, whole.imag))


def imag(val: ndarray) -> Any:
    if val.dtype.kind == "c":
        return _derived(val, np.imag, ops.imag, lambda whole, part: ops.complex(whole.real, part))
    zeros = from_tensor(
        ops.zeros(val._shape, tensor_type(val.dtype)), val.dtype, is_scalar=val._is_scalar
    )
    zeros._is_writeable = False
    return zeros


def reinterpreted(a: ndarray, dtype: Any = None) -> Any:
    """`a.view(dtype)`."""
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        raise Unsupported(f".view({dtype.__name__})", "use a plain array")
    if dtype is None or (dtype := np.dtype(dtype)) == a.dtype:
        return a[...]
    if dtype.itemsize != a.itemsize or not all(
        is_ours(kind) and kind.kind != "b" and tensor_type(kind).itemsize == a.itemsize
        for kind in (dtype, a.dtype)
    ):
        advice = 'use types of one size, and no float64 under precision="float32"'
        raise Unsupported(f".view({dtype}) of {a.dtype}", advice)
    new, old = tensor_type(dtype), tensor_type(a.dtype)
    return _derived(a, lambda x: x.view(dtype), lambda t: t.view(new), lambda _, t: t.view(old))


_AS_IN_NUMPY = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.squeeze),
    *(np.linalg.matrix_transpose, np.flipud, np.fliplr, np.rot90, np.expand_dims, np.diagonal),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.linalg.diagonal, np.broadcast_to),
    *(sliding_window_view, as_strided),
)
VIEWS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(viewed, function) for function in _AS_IN_NUMPY},
    np.reshape: reshape,
    np.ravel: ravel,
    np.real: real,
    np.imag: imag,
    np.ndarray.view: reinterpreted,
}
