"""Which of our ops each NumPy call is, and NumPy's dispatch for plain tensors."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor
from ..ops import fft, linalg
from ._errors import Unsupported
from ._recording import current

SCIPY_UFUNCS = (
    *("betaln", "cbrt", "entr", "erf", "erfc", "erfcinv", "erfinv", "exp2", "expit", "expm1"),
    *("exprel", "gamma", "gammaln", "log1p", "log_expit", "log_ndtr", "logit", "ndtr", "ndtri"),
    *("psi", "rel_entr", "xlog1py", "xlogy"),
)
# NumPy's own code for these needs only attributes, indexing and functions that we have.
INHERITED = {
    *(np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.isscalar, np.iterable),
    *(np.moveaxis, np.rollaxis, np.flip, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
    *([np.unstack] if hasattr(np, "unstack") else []),
}
OPS: dict[Any, Callable[..., Any]] = {
    vars(theirs)[name]: getattr(ours, name)
    for theirs, ours in ((np, ops), (np.fft, fft), (np.linalg, linalg))
    for name in dir(ours)
    if callable(vars(theirs).get(name)) and not isinstance(vars(theirs)[name], type)
    if name[0] != "_" and name != "shape"
} | {np.lib.stride_tricks.sliding_window_view: ops.sliding_window_view}

REDUCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.add: ops.sum,
    np.multiply: ops.prod,
    np.maximum: ops.max,
    np.minimum: ops.min,
    np.logical_and: ops.all,
    np.logical_or: ops.any,
    np.fmax: ops.nanmax,
    np.fmin: ops.nanmin,
    np.logaddexp: ops.logsumexp,
}
_SCANS: dict[Any, Callable[..., Tensor]] = {
    np.add: ops.cumsum,
    np.multiply: ops.cumprod,
    np.maximum: ops.cummax,
    np.minimum: ops.cummin,
}
_UPDATES = {np.add: "add", np.multiply: "multiply", np.maximum: "max", np.minimum: "min"}
# They change how NumPy works, and not what it gives.
_HINTS = ("overwrite_input", "subok", "like", "device")
# Older releases of NumPy give no signatures for these.
_COMPILED: dict[Any, Callable[..., None]] = {
    **dict.fromkeys((np.array, np.asanyarray), lambda object, dtype=None: None),
    **dict.fromkeys((np.ascontiguousarray, np.asfortranarray), lambda a, dtype=None: None),
    **dict.fromkeys((np.empty, np.zeros), lambda shape, dtype=None, order="C": None),
    np.bincount: lambda x, weights=None, minlength=0: None,
    np.concatenate: lambda arrays, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    np.dot: lambda a, b, out=None: None,
    np.lexsort: lambda keys, axis=-1: None,
    np.putmask: lambda a, mask, values: None,
    np.ravel_multi_index: lambda multi_index, dims, mode="raise", order="C": None,
    np.unravel_index: lambda indices, shape, order="C": None,
}
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def name_of(function: Any) -> str:
    """As users write it."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    name = getattr(function, "__name__", repr(function))
    if isinstance(function, np.ufunc):
        return f"np.{name}" if vars(np).get(name) is function else f"the ufunc {name}"
    return f"{getattr(function, '__module__', 'np')}.{name}".replace("numpy", "np", 1)


def _of_complex(op: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NumPy gives a real matrix real eigenvalues if it can, so their type depends on data."""

    def call(a: Any) -> Any:
        if as_tensor(a).dtype.kind == "c":
            return op(a)
        what = f"np.linalg.{op.__name__} of a real matrix, whose result's type depends on data,"
        advice = "pass a + 0j for a complex result, or use eigh or eigvalsh if it is symmetric"
        raise Unsupported(what, advice)

    return call


OPS |= {np.linalg.eig: _of_complex(linalg.eig), np.linalg.eigvals: _of_complex(linalg.eigvals)}


def op_for(function: Any) -> Callable[..., Any]:
    if function in OPS:
        return OPS[function]
    name = getattr(function, "__name__", "")
    if name in SCIPY_UFUNCS and getattr(sys.modules.get("scipy.special"), name, None) is function:
        op: Callable[..., Any] = getattr(ops, name)
        return op
    raise Unsupported(name_of(function))


@functools.cache
def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return _parameters(_COMPILED[function]) if function in _COMPILED else {}


def _positional(function: Any) -> list[str]:
    return [name for name, p in _parameters(function).items() if p.kind in _POSITIONAL]


def named(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Any, Any]:
    """The arguments in order, by NumPy's name for them, or by position if they have none."""
    names = _positional(function)
    by_position = {names[i] if i < len(names) else i: value for i, value in enumerate(args)}
    if repeated := by_position.keys() & kwargs:
        raise TypeError(f"{name_of(function)} got multiple values for {repeated.pop()!r}")
    return by_position | kwargs


def by_position(function: Any, arguments: dict[Any, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The inverse of `named`."""
    args: list[Any] = []
    kwargs, names = dict(arguments), _positional(function)
    while (name := names[len(args)] if len(args) < len(names) else len(args)) in kwargs:
        args.append(kwargs.pop(name))
    return args, kwargs


def call_op(function: Any, op: Callable[..., Any], arguments: dict[Any, Any]) -> Any:
    """Calls our op with what `named` gave for NumPy's function."""
    theirs, ours, places = _parameters(function), _parameters(op), _positional(op)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in ours.values())
    has_rest = any(isinstance(name, int) for name in arguments)
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for name, value in arguments.items():
        default = theirs[name].default if name in theirs else inspect.Parameter.empty
        is_default = value is default or (type(value) is str and value == default)
        if isinstance(name, int) or (has_rest and name in places):
            args.append(value)
        elif is_default or name in _HINTS:
            continue
        elif name in theirs and default is inspect.Parameter.empty and not kwargs:
            args.append(value)
        elif (name in ours and name not in ("name", "size", "graph")) or takes_any:
            kwargs[name] = value
        else:
            raise Unsupported(f"{name_of(function)} with {name}=")
    return op(*args, **kwargs)


def _running(ufunc: np.ufunc, x: Tensor, axis: Any) -> list[Tensor]:
    if current().is_in_op and not current().is_explicit:  # it takes an op for each line
        raise Unsupported(f"{name_of(ufunc)} along an axis")
    lines = ops.unstack(x.ravel(), axis=0) if axis is None else ops.unstack(x, axis=axis)
    return list(itertools.accumulate(lines, op_for(ufunc)))


def reduce(ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None, **kwargs: Any) -> Tensor:
    x = as_tensor(x, dtype)
    if ufunc in (np.add, np.multiply):
        kwargs["dtype"] = dtype
    if ufunc in REDUCTIONS:
        return REDUCTIONS[ufunc](x, axis, **kwargs)
    if kwargs or not (lines := _running(ufunc, x, axis)):
        raise Unsupported(f"{name_of(ufunc)}.reduce of nothing, or with options")
    return lines[-1]


def accumulate(ufunc: np.ufunc, x: Any, axis: int = 0, dtype: Any = None) -> Tensor:
    x = as_tensor(x, dtype)
    if ufunc in (np.logical_and, np.logical_or):
        scan = ops.cummin if ufunc is np.logical_and else ops.cummax
        return scan((x != 0).astype("uint8"), axis) != 0
    if ufunc in (np.add, np.multiply):
        return _SCANS[ufunc](x, axis, dtype)
    return _SCANS[ufunc](x, axis) if ufunc in _SCANS else ops.stack(_running(ufunc, x, axis), axis)


def updated_at(ufunc: np.ufunc, x: Tensor, key: Any, values: Any = None) -> Tensor:
    """`x` after `ufunc.at(x, key, values)`."""
    if ufunc is np.subtract:
        return x.at[key].add(-as_tensor(values, x.dtype))
    if ufunc not in _UPDATES:
        raise Unsupported(f"{name_of(ufunc)}.at")
    result: Tensor = getattr(x.at[key], _UPDATES[ufunc])(values)
    return result


def _store(out: Any, result: Tensor, where: Any = True) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError("a Tensor has no values to store in an array; write a = a + tensor")
    out[...] = result if where is True else ops.where(where, result, out)
    return out


def tensor_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: Any) -> Any:
    """`Tensor.__array_ufunc__`, for a tensor of a Graph."""
    (out, *more_outs) = kwargs.pop("out", (None,))
    if method == "at" and isinstance(args[0], Tensor):
        return args[0]._become(updated_at(ufunc, *args))
    if method in ("reduce", "accumulate"):
        result = (reduce if method == "reduce" else accumulate)(ufunc, *args, **kwargs)
        return result if out is None else _store(out, result)
    where, dtype = kwargs.pop("where", True), kwargs.pop("dtype", None)
    if method not in ("__call__", "outer") or more_outs or (where is not True and out is None):
        raise Unsupported(f"this use of {name_of(ufunc)}")
    if method == "outer":
        first, second = map(as_tensor, args)
        args = (first[(..., *[None] * second.ndim)], second)
    if dtype is not None:
        args = tuple(as_tensor(operand, dtype) for operand in args)
    result = op_for(ufunc)(*args, **kwargs)
    return result if out is None else _store(out, result, where)


def tensor_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`Tensor.__array_function__`, for a tensor of a Graph."""
    if function in INHERITED and function not in OPS:
        return function.__wrapped__(*args, **kwargs)
    arguments = named(function, args, kwargs)
    out = arguments.pop("out", None)
    result = call_op(function, op_for(function), arguments)
    return result if out is None else _store(out, result)
