"""NumPy's functions on traced arrays: through our op of the same name, or as written here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from .._graph.tensor import Tensor
from . import masked
from .array import Traced, TracedArray, is_symbolic, map_leaves
from .memory import check_writable, from_tensor, is_in_c_order, read, weak, write
from .numpy_ops import call_op, name_of, named, op_for, unsupported
from .trace import refusal, tensor_type
from .ufuncs import store
from .values import array_of, common_type, for_op, tensor_of
from .views import picked

# They change their first argument.
MUTATORS = {np.copyto, np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis}

# Given operands in C order, their results are in C order too.
_KEEP_C_ORDER = {
    *(np.clip, np.concatenate, np.cumsum, np.dot, np.hstack, np.max, np.mean, np.min, np.outer),
    *(np.pad, np.repeat, np.roll, np.sort, np.stack, np.sum, np.take, np.tile, np.vstack, np.where),
}
SIZED_BY_DATA = {np.argwhere, np.unique, np.compress, np.extract}
_NEVER_SCALAR = {np.where, np.tensordot, np.select}


def through_op(function: Any, op: Callable[..., Any], arguments: dict[Any, Any]) -> Any:
    """Calls our op, and makes traced arrays of its results."""
    out = arguments.pop("out", None)
    is_known = function in _KEEP_C_ORDER and is_in_c_order(arguments)
    if arguments.get("dtype") is not None:
        arguments["dtype"] = tensor_type(arguments["dtype"])
    try:
        results = call_op(function, op, map_leaves(for_op, arguments))
    except TypeError as error:
        if function in SIZED_BY_DATA or "depends on the data" in str(error):
            advice = f"the size of its result depends on data; use mg.{op.__name__} with size="
            raise refusal(name_of(function), advice) from None
        raise

    def wrap(result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        if function in (np.allclose, np.array_equal):
            return weak(result, bool)
        return from_tensor(
            result, is_scalar=function not in _NEVER_SCALAR, is_layout_known=is_known
        )

    results = map_leaves(wrap, results)
    if out is None:
        return results
    out = out[0] if isinstance(out, tuple) else out
    if results.shape != out.shape:
        raise ValueError(f"{name_of(function)}: out has shape {out.shape}, not {results.shape}")
    if not np.can_cast(results.dtype, out.dtype, "same_kind"):
        raise unsupported(f"{name_of(function)} of {results.dtype} with out= of {out.dtype}")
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
    is_unsure = order in "CF" and not a._storage.is_layout_known
    is_in_order = order in "AK" or (not is_unsure and a._shadow.flags[order])
    if copy or a._is_scalar or dtype != a.dtype or not is_in_order:
        if copy is False and not is_unsure:
            raise ValueError("unable to avoid a copy while creating an array as requested")
        source = a
        a = _laid_out(tensor_of(a, dtype), dtype, order, a)
        if is_unsure and not copy and dtype == source.dtype:
            a._storage.may_alias(source._storage)
    return a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a


def _laid_out(tensor: Tensor, dtype: Any, order: str, like: TracedArray | None) -> TracedArray:
    is_known = order in "CF" or like is None or like._storage.is_layout_known
    result = from_tensor(tensor, dtype, is_layout_known=is_known)
    if order == "F" or (order != "C" and like is not None and not is_in_c_order(like)):
        model = np.empty(result.shape, bool) if like is None else like._shadow
        result._made = np.empty_like(model, dtype, order, shape=result.shape)  # type: ignore[call-overload]
    return result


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
    if is_symbolic(fill_value) or not (a._storage.is_layout_known or order in "CF"):
        return _full(shape, fill_value, dtype, order, a)
    return Traced._dispatch(np.full_like, (a._shadow, fill_value, dtype, order), {"shape": shape})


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
    if copy or type(x) is not TracedArray or x._is_scalar:
        return result
    return store(x, read(result), x.dtype)


def _einsum(*operands: Any, **options: Any) -> Any:
    if len(operands) == 2 and type(operands[0]) is str and not options.keys() - {"optimize"}:
        spec, a = operands[0], array_of(operands[1])
        probe = np.zeros((1,) * a.ndim)
        if np.may_share_memory(np.einsum(spec, probe), probe):
            return picked(a, lambda x: np.einsum(spec, x), lambda t: ops.einsum(spec, t))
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
            raise unsupported(f"{name_of(function)} with where= and {', '.join(options)}=")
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
        raise unsupported("np.meshgrid with copy=False")
    arrays = [array_of(x) for x in xi]
    grids = ops.meshgrid(*map(read, arrays), **options)
    return tuple(
        from_tensor(grid, a.dtype, is_layout_known=False)
        for grid, a in zip(grids, arrays, strict=True)
    )


def _arange(*args: Any, **kwargs: Any) -> Any:
    """Its size depends on its arguments, so floats among them join the signature."""
    advice = "its size would too; use start + step * np.arange(count), or np.linspace"
    args, kwargs = map_leaves(
        lambda v: v._value("np.arange", advice) if type(v) is TracedArray else v, (args, kwargs)
    )
    if is_symbolic((args, kwargs)):
        raise refusal("np.arange of data", advice)
    return Traced._dispatch(np.arange, args, kwargs)


def _result_type_of(*values: Any) -> Any:
    def sample(value: Any) -> Any:
        if type(value) is not TracedArray:
            return value.dtype if isinstance(value, Tensor) else value
        return value.__class__() if value._is_weak else value.dtype

    return np.result_type(*map(sample, values))


SPECIAL: dict[Any, Callable[..., Any]] = {
    np.array: array,
    np.asarray: _as_array,
    np.asanyarray: _as_array,
    np.ascontiguousarray: lambda a, dtype=None: array(a, dtype, order="C", copy=None, ndmin=1),
    np.asfortranarray: lambda a, dtype=None: array(a, dtype, order="F", copy=None, ndmin=1),
    np.copy: lambda a, order="K", subok=False: array(a, order=order),
    np.astype: lambda x, dtype, copy=True: x.astype(dtype, copy=copy),
    np.arange: _arange,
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
    np.diag: lambda v, k=0: v.diagonal(k) if np.ndim(v) == 2 else generic(np.diag, v, k),
    np.nonzero: masked.nonzero,
    np.flatnonzero: lambda a: masked.nonzero(array_of(a).ravel())[0],
    np.where: lambda *args: masked.nonzero(*args) if len(args) == 1 else generic(np.where, *args),
}
