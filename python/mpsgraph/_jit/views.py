"""NumPy's functions that give views. Each takes a traced array first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from .. import ops
from .._graph.tensor import Tensor
from .array import TracedArray
from .memory import View, from_numpy, from_tensor, read, view_of
from .trace import is_numeric, refusal, tensor_type


def picked(a: TracedArray, on_numpy: Callable[[Any], Any], get: Callable[[Tensor], Tensor]) -> Any:
    """Any view. It is written by scattering to the positions that `get` picks."""

    def put(whole: Tensor, part: Tensor) -> Tensor:
        positions = get(ops.arange(whole.size, dtype="int32").reshape(whole.shape))
        return whole.ravel().at[positions.ravel()].set(part.ravel()).reshape(whole.shape)

    return view_of(a, View(on_numpy, get, put))


def _like(function: Any, op: Callable[..., Tensor]) -> Callable[..., Any]:
    def view(a: TracedArray, *args: Any, subok: bool = False, **kwargs: Any) -> Any:
        if kwargs.pop("writeable", False):
            raise refusal("a writeable view that overlaps itself", "assign to slices instead")
        return picked(a, lambda x: function(x, *args, **kwargs), lambda t: op(t, *args, **kwargs))

    return view


def transpose(a: TracedArray, axes: Any = None) -> Any:
    if a._is_scalar:
        return a
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    inverse = tuple(np.argsort(order).tolist())
    view = View(
        lambda x: x.transpose(order),
        lambda t: ops.transpose(t, order),
        lambda _, t: ops.transpose(t, inverse),
    )
    return view_of(a, view)


def swapaxes(a: TracedArray, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[i], order[j] = j, i
    return transpose(a, order)


def rot90(m: TracedArray, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turned = m[...]
    for _ in range(k % 4):
        turned = swapaxes(np.flip(turned, second), first, second)
    return turned


def _regrouped(a: TracedArray, on_numpy: Callable[[Any], Any]) -> Any:
    """The same elements in the same order, as a view or a copy, whichever NumPy makes."""
    shadow = on_numpy(a._shadow)
    shape, old_shape = shadow.shape, a.shape
    if shadow is a._shadow and not a._is_scalar:
        return a
    is_sure = a._storage.is_layout_known or (
        [n for n in shape if n != 1] == [n for n in old_shape if n != 1] and len(shape) > 1
    )
    if is_sure and (np.may_share_memory(shadow, a._shadow) or not shadow.size):
        view = View(on_numpy, lambda t: t.reshape(shape), lambda _, t: t.reshape(old_shape))
        return view_of(a, view, None if a._is_scalar else shadow)
    if a._is_concrete:
        return from_numpy(shadow)
    copy = from_tensor(read(a).reshape(shape), a.dtype, is_layout_known=is_sure)
    if not is_sure:
        copy._storage.may_alias(a._storage)
    return copy


def _regrouping(function: Any) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: _regrouped(a, lambda x: function(x, *args, **kwargs))


def _is_fortran(a: TracedArray, order: str | None) -> bool:
    order = (order or "C").upper()
    if order not in ("A", "C", "F"):
        raise ValueError(f"order must be 'C', 'F' or 'A', not {order!r}")
    return order == "F" or (order == "A" and a.flags.fnc)


def reshape(a: TracedArray, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    shape = np.broadcast_to(0, a.shape).reshape(shape).shape
    if _is_fortran(a, order):
        return reshape(a.T, shape[::-1], copy=copy).T
    result = _regrouped(a.copy() if copy else a, lambda x: x.reshape(shape))
    if copy is False and result._storage is not a._storage:
        raise ValueError("reshape: unable to avoid creating a copy")
    return result


def ravel(a: TracedArray, order: str = "C") -> Any:
    if order in ("K", "k"):
        strides = a.strides
        if 0 in strides:
            raise refusal("np.ravel(order='K') of a broadcast array", "use order='C'")
        a = transpose(a, sorted(range(a.ndim), key=lambda axis: -abs(strides[axis])))
    elif _is_fortran(a, order):
        a = a.T
    return _regrouped(a, np.ravel)


def real(val: TracedArray) -> Any:
    if val.dtype.kind != "c":
        return val
    view = View(np.real, ops.real, lambda whole, part: ops.complex(part, whole.imag))
    return view_of(val, view)[()] if val._is_scalar else view_of(val, view)


def imag(val: TracedArray) -> Any:
    view = View(np.imag, ops.imag, lambda whole, part: ops.complex(whole.real, part))
    return view_of(val, view)[()] if val._is_scalar else view_of(val, view)


def reinterpreted(a: TracedArray, dtype: np.dtype[Any]) -> Any:
    """`a.view(dtype)`."""
    if dtype == a.dtype:
        return a[...]
    if dtype.itemsize != a.itemsize or not all(
        is_numeric(kind) and tensor_type(kind).itemsize == a.itemsize for kind in (dtype, a.dtype)
    ):
        if a._is_concrete:
            return from_numpy(a._shadow.view(dtype), [a])
        advice = 'use types of one size, and no float64 under precision="float32"'
        raise refusal(f".view({dtype}) of {a.dtype}", advice)
    new, old = tensor_type(dtype), tensor_type(a.dtype)
    return view_of(
        a, View(lambda x: x.view(dtype), lambda t: t.view(new), lambda _, t: t.view(old))
    )


def strided(
    x: TracedArray, shape: Any = None, strides: Any = None, subok: bool = False, writeable: Any = 1
) -> Any:
    """`as_strided`, read-only, within a contiguous array."""
    shape, strides = x.shape if shape is None else shape, x.strides if strides is None else strides
    reach = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if (
        not x.flags.c_contiguous
        or reach >= x.nbytes
        or any(s < 0 or s % x.itemsize for s in strides)
    ):
        raise refusal("as_strided beyond a contiguous array", "use sliding_window_view")
    return gathered(x, lambda array: as_strided(array, shape, strides, writeable=False))


def gathered(x: TracedArray, on_numpy: Callable[[Any], Any]) -> Any:
    """A view of a contiguous array, read in one step however it was arrived at."""
    shadow = on_numpy(x._shadow)
    start = (shadow.ctypes.data - x._shadow.ctypes.data) // x.itemsize
    steps = [stride // x.itemsize for stride in shadow.strides]

    def get(tensor: Tensor) -> Tensor:
        grids = ops.indices(shadow.shape, "int32", sparse=True)
        positions = sum((grid * step for grid, step in zip(grids, steps, strict=True)), start)
        return ops.take(tensor.ravel(), positions, mode="clip")

    return picked(x, on_numpy, get)


def windows(x: TracedArray, *args: Any, **kwargs: Any) -> Any:
    view = _like(sliding_window_view, ops.sliding_window_view)(x, *args, **kwargs)
    view._is_windows = x._storage.is_layout_known and x._shadow.flags.c_contiguous
    return view


VIEWS: dict[Any, Callable[..., Any]] = {
    np.transpose: transpose,
    np.swapaxes: swapaxes,
    np.matrix_transpose: lambda x: x.mT,
    np.linalg.matrix_transpose: lambda x: x.mT,
    np.flipud: lambda m: m[::-1],
    np.fliplr: lambda m: m[:, ::-1],
    np.rot90: rot90,
    np.reshape: reshape,
    np.ravel: ravel,
    np.squeeze: _regrouping(np.squeeze),
    np.expand_dims: _regrouping(np.expand_dims),
    np.atleast_1d: _regrouping(np.atleast_1d),
    np.atleast_2d: _regrouping(np.atleast_2d),
    np.atleast_3d: _regrouping(np.atleast_3d),
    np.real: real,
    np.imag: imag,
    np.diagonal: _like(np.diagonal, ops.diagonal),
    np.linalg.diagonal: lambda x, offset=0: x.diagonal(offset, -2, -1),
    np.broadcast_to: _like(np.broadcast_to, ops.broadcast_to),
    sliding_window_view: windows,
    as_strided: strided,
}
