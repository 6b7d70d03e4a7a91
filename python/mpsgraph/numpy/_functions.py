"""NumPy's functions on arrays: through our op of the same name, or as written here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from .._base.limits import refuse_masked
from .._base.types import FLOAT32, narrowed, nearest, precision
from .._core import DeviceError
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike
from .._runtime.placement import device_for_data, has_float64
from . import _masked
from ._array import concrete, is_symbolic, map_leaves, ndarray, restored
from ._errors import Unsupported
from ._memory import check_writable, from_data, from_tensor, read, uploaded, weak, write
from ._order import layout_of
from ._recording import current, is_numeric, is_ours, tensor_type
from ._table import by_position, call_op, name_of, named, op_for
from ._ufuncs import store
from ._values import PYTHON_NUMBERS, array_of, common_type, for_op, tensor_of
from ._views import viewed

# They change their first argument.
MUTATORS = {np.copyto, np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis}

# Given operands in C order, their results are in C order too.
_KEEP_C_ORDER = {
    *(np.clip, np.concatenate, np.cumsum, np.dot, np.hstack, np.max, np.mean, np.min, np.outer),
    *(np.pad, np.repeat, np.roll, np.sort, np.stack, np.sum, np.take, np.tile, np.vstack, np.where),
}
_NEVER_SCALAR = {np.where, np.tensordot, np.select}


def through_op(function: Any, op: Callable[..., Any], arguments: dict[Any, Any]) -> Any:
    """Calls our op, and makes arrays of its results."""
    out = arguments.pop("out", None)
    if arguments.get("dtype") is not None:
        arguments["dtype"] = tensor_type(arguments["dtype"])
    results = call_op(function, op, map_leaves(for_op, arguments))
    is_several = not isinstance(results, Tensor)

    def wrap(result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        if function in (np.allclose, np.array_equal) and current().is_explicit:
            return weak(result, bool)
        shape, keeps_order = tuple(result.shape), function in _KEEP_C_ORDER
        like = (
            None
            if is_several
            else layout_of(shape, function, *by_position(function, arguments), keeps_order)
        )
        return from_tensor(result, is_scalar=function not in _NEVER_SCALAR, like=like)

    results = map_leaves(wrap, results)
    if out is None:
        return results
    out = out[0] if isinstance(out, tuple) else out
    if results.shape != out.shape:
        raise ValueError(f"{name_of(function)}: out has shape {out.shape}, not {results.shape}")
    if not np.can_cast(results.dtype, out.dtype, "same_kind"):
        raise Unsupported(f"{name_of(function)} of {results.dtype} with out= of {out.dtype}")
    return store(out, read(results), results.dtype)


def generic(function: Any, *args: Any, **kwargs: Any) -> Any:
    op, arguments = op_for(function), named(function, args, kwargs)
    if function not in MUTATORS:
        return through_op(function, op, arguments)
    name, target = next(iter(arguments.items()))
    check_writable(target, by_data=True)
    tensor = read(target)
    call_op(function, op, map_leaves(for_op, arguments) | {name: tensor})
    return write(target, tensor)


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    a, order = array_of(object, dtype), (order or "K").upper()
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if order not in "ACFK":
        raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}")
    if copy or a._is_scalar or dtype != a.dtype or not (order in "AK" or a.flags[order]):
        if copy is False:
            raise ValueError("unable to avoid a copy while creating an array as requested")
        a = _laid_out(tensor_of(a, dtype), dtype, order, a)
    return a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a


def _laid_out(tensor: Tensor, dtype: Any, order: str, like: ndarray | None) -> ndarray:
    is_plain = order == "C" or (order != "F" and (like is None or like._window is None))
    if is_plain:
        return from_tensor(tensor, dtype)
    model, shape = np.empty(0) if like is None else like._shadow, tuple(tensor.shape)
    return from_tensor(tensor, dtype, like=np.empty_like(model, dtype, order, shape=shape))  # type: ignore[call-overload]


def _as_array(a: Any, dtype: Any = None, order: Any = None, **options: Any) -> Any:
    return array(a, dtype, order=order, copy=options.get("copy"))


def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", like: Any = None
) -> Any:
    dtype = array_of(fill_value).dtype if dtype is None else np.dtype(dtype)
    extents = np.broadcast_shapes(shape)
    return _laid_out(ops.broadcast_to(tensor_of(fill_value, dtype), extents), dtype, order, like)


def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: Any = 1, shape: Any = None
) -> Any:
    a = array_of(a)
    dtype, shape = a.dtype if dtype is None else dtype, a.shape if shape is None else shape
    if is_symbolic(fill_value) or not current().is_explicit:
        return _full(shape, fill_value, dtype, order, a)
    return ndarray._dispatch(np.full_like, (a._shadow, fill_value, dtype, order), {"shape": shape})


def _filled_like(value: int) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: _full_like(a, value, *args, **kwargs)


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = array_of(src)
    is_weak = type(src) in (int, float) or source._is_weak
    if not np.can_cast(common_type(src, dst) if is_weak else source.dtype, dst.dtype, casting):
        raise TypeError(f"np.copyto cannot cast {source.dtype} to {dst.dtype} by {casting!r}")
    store(dst, tensor_of(src, dst.dtype), dst.dtype, where)


def _nan_to_num(x: Any, copy: bool = True, *args: Any, **kwargs: Any) -> Any:
    result = generic(np.nan_to_num, x, True, *args, **kwargs)
    if copy or type(x) is not ndarray or x._is_scalar:
        return result
    return store(x, read(result), x.dtype)


def _einsum(*operands: Any, **options: Any) -> Any:
    if len(operands) == 2 and type(operands[0]) is str and not options.keys() - {"optimize"}:
        spec, a = operands[0], array_of(operands[1])
        probe = np.zeros((1,) * a.ndim)
        if a.ndim and np.may_share_memory(np.einsum(spec, probe), probe):
            return viewed(lambda x: np.einsum(spec, x), a)
    return generic(np.einsum, *operands, **options)


def _broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [array_of(arg) for arg in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays)


def _spread(function: Any) -> Callable[..., Any]:
    """`np.var` or `np.std`, with `where=` too."""

    def spread(*args: Any, where: Any = True, **kwargs: Any) -> Any:
        if where is True:
            return generic(function, *args, **kwargs)
        (_, a), *rest = named(function, args, kwargs).items()
        options = dict(rest)
        axis, ddof = options.pop("axis", None), options.pop("ddof", 0)
        keepdims = options.pop("keepdims", False)
        if options:
            raise Unsupported(f"{name_of(function)} with where= and {', '.join(options)}=")
        a, where = array_of(a), array_of(where)
        squares = np.abs(a - np.mean(a, axis, keepdims=True, where=where)) ** 2
        count = np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
        total = np.sum(squares, axis, keepdims=keepdims, where=where)
        variance = total / np.maximum(count - ddof, 0).astype(total.dtype)
        return np.sqrt(variance) if function is np.std else variance

    return spread


def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = np.lib.array_utils.normalize_axis_index(axis, array_of(arr).ndim)
    lines = np.moveaxis(array_of(arr), axis, -1)
    outer = lines.shape[:-1]
    results = [array_of(func1d(lines[index], *args, **kwargs)) for index in np.ndindex(outer)]
    joined = array(results, results[0].dtype).reshape(*outer, *results[0].shape)
    inner = range(len(outer), joined.ndim)
    return np.moveaxis(joined, tuple(inner), tuple(range(axis, axis + len(inner))))


def _meshgrid(*xi: Any, copy: bool = True, **options: Any) -> Any:
    if not copy:
        raise Unsupported("np.meshgrid with copy=False")
    arrays = [array_of(x) for x in xi]
    grids = ops.meshgrid(*map(read, arrays), **options)
    return tuple(from_tensor(grid, a.dtype) for grid, a in zip(grids, arrays, strict=True))


def _arange(*args: Any, **kwargs: Any) -> Any:
    """Its size depends on its arguments, so floats among them join the signature."""
    advice = "its size would too; use start + step * np.arange(count), or np.linspace"
    args, kwargs = map_leaves(
        lambda v: v._value("np.arange", advice, "size") if type(v) is ndarray else v, (args, kwargs)
    )
    if is_symbolic((args, kwargs)):
        raise Unsupported("np.arange of data", advice)
    return ndarray._dispatch(np.arange, args, kwargs)


def _sharing(function: Any) -> Callable[..., Any]:
    def share(a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
        if not (type(a) is type(b) is ndarray and a._storage.base is b._storage.base):
            return False
        if a._storage is not b._storage:
            raise Unsupported(name_of(function))
        root = a._storage.model()
        return function(a._within(root), b._within(root), *args, **kwargs)

    return share


def _result_type_of(*values: Any) -> Any:
    def sample(value: Any) -> Any:
        if type(value) is not ndarray:
            return value.dtype if isinstance(value, Tensor) else value
        return value.__class__() if value._is_weak else value.dtype

    return np.result_type(*map(sample, values))


def _filled(value: int) -> Callable[..., Any]:
    return lambda shape, dtype=None, order="C": _full(shape, value, np.dtype(dtype), order)


def _refuse_copy(copy: bool | None) -> None:
    if copy is False:
        raise ValueError("unable to avoid a copy while creating an array as requested")


def _is_python(value: Any) -> bool:
    """Whether it is made of Python's numbers, which have no type. Its first element answers."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) in (*PYTHON_NUMBERS, list, tuple)


def _python_type(dtype: np.dtype[Any], device: DeviceLike) -> np.dtype[Any]:
    """The device's type for Python's numbers, of which NumPy would make `dtype`."""
    if dtype.kind not in "fc" or has_float64(Device(device)):
        return dtype
    with precision(FLOAT32):
        return narrowed(dtype).dtype


def asarray(
    obj: Any, /, dtype: Any = None, *, device: DeviceLike = None, copy: bool | None = None
) -> Any:
    """An array of these values. Unless `obj` is one of ours, a later change to it has no effect.

    Python's floats get the device's default float. float64 stays on the CPU if the default device
    lacks it. A type that no device has, such as a string, gives one of NumPy's arrays.
    """
    if isinstance(obj, TensorData):
        _refuse_copy(copy)
        obj, copy = from_data(obj.to(layout="NCHW") if obj._is_packed else obj.copy()), None
    if dtype is None and current().is_explicit and _is_python(obj) and not is_symbolic(obj):
        dtype = _python_type(np.asarray(concrete(obj)).dtype, device)
    if type(obj) is ndarray or current().is_explicit or is_symbolic(obj):
        result = ndarray._dispatch(np.array, (obj, dtype), {"copy": copy})
        if device is None or type(result) is not ndarray or result.device is Device(device):
            return result
        _refuse_copy(copy)
        return result.to_device(device)
    _refuse_copy(copy)
    refuse_masked(obj, "asarray")
    given = np.array(concrete(obj), dtype)
    if dtype is None and is_numeric(given.dtype):
        own = _python_type(given.dtype, device) if _is_python(obj) else given.dtype
        with np.errstate(over="ignore"):
            given = given.astype(own.newbyteorder("="), copy=False)
    if device is not None and is_ours(given.dtype):
        device_for_data(nearest(given.dtype), device, "asarray")
    return uploaded(given, Device(device))


def _restored(values: Any, device: str, is_scalar: bool) -> Any:
    """If this process lacks the device that it was on, on the default one, or else on the CPU."""
    for home in device, None, "cpu":
        with contextlib.suppress(DeviceError):
            found = Device(home)
            break
    return uploaded(values[()] if is_scalar else np.array(values), found)


# Recorded even without an array among their arguments, except in a jitted function.
CREATORS: dict[Any, Callable[..., Any]] = {
    np.zeros: _filled(0),
    np.empty: _filled(0),
    np.ones: _filled(1),
    np.full: _full,
    restored: _restored,
}
SPECIAL: dict[Any, Callable[..., Any]] = {
    np.array: array,
    np.asarray: _as_array,
    np.asanyarray: _as_array,
    np.ascontiguousarray: lambda a, dtype=None: array(a, dtype, order="C", copy=None, ndmin=1),
    np.asfortranarray: lambda a, dtype=None: array(a, dtype, order="F", copy=None, ndmin=1),
    np.copy: lambda a, order="K", subok=False: array(a, order=order),
    np.astype: lambda x, dtype, copy=True, device=None: x.astype(dtype, copy=copy),
    np.arange: _arange,
    np.shares_memory: _sharing(np.shares_memory),
    np.may_share_memory: _sharing(np.may_share_memory),
    np.full: _full,
    np.full_like: _full_like,
    np.zeros_like: _filled_like(0),
    np.empty_like: _filled_like(0),
    np.ones_like: _filled_like(1),
    np.copyto: _copyto,
    np.nan_to_num: _nan_to_num,
    np.einsum: _einsum,
    np.broadcast_arrays: _broadcast_arrays,
    np.meshgrid: _meshgrid,
    np.var: _spread(np.var),
    np.std: _spread(np.std),
    np.apply_along_axis: _apply_along_axis,
    np.result_type: _result_type_of,
    np.can_cast: lambda from_, *args, **kwargs: np.can_cast(from_.dtype, *args, **kwargs),
    np.diag: lambda v, k=0: v.diagonal(k) if np.ndim(v) == 2 else generic(np.diag, v, k),
    np.nonzero: _masked.nonzero,
    np.flatnonzero: lambda a: _masked.nonzero(array_of(a).ravel())[0],
    np.where: lambda *args: _masked.nonzero(*args) if len(args) == 1 else generic(np.where, *args),
}
