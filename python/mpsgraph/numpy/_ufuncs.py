"""Ufuncs and operators on arrays, typed by NumPy itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from .._base.types import FLOAT32, float32, precision
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from . import _table
from ._array import concrete, is_symbolic, map_leaves, ndarray
from ._errors import Unsupported
from ._memory import cast, check_writable, from_number, from_tensor, read, weak, write
from ._order import layout_of
from ._recording import Number, current, tensor_type
from ._table import name_of, op_for
from ._values import PLAIN_ARRAYS, PYTHON_NUMBERS, array_of, for_op, operand_of, tensor_of, type_of

_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _repeats(ufunc: np.ufunc, operands: tuple[Any, ...]) -> bool:
    """Whether it repeats a sequence, as `[0] * count` does for an integer of NumPy's too."""
    if ufunc is not np.multiply or not any(type(o) in (list, tuple, str) for o in operands):
        return False
    count = next(o for o in operands if type(o) is ndarray)
    return current().is_explicit and count._is_scalar and count.dtype.kind in "iu"


def operate(operator: Callable[..., Any], ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    """An operator. On Python's numbers alone, it gives a Python number."""
    if any(o is None or type(o) is str for o in operands) and ufunc in (np.equal, np.not_equal):
        like = next(o for o in operands if type(o) is ndarray)
        answer = ufunc is np.not_equal
        return ndarray._dispatch(np.full_like, (like, answer, bool), {}) if like.ndim else answer
    base, power = operands[0], operands[-1]
    if ufunc is np.power and type(power) is int and base.dtype.kind == "b" and base.ndim:
        dtype = (np.ones(1, bool) ** power).dtype  # `**` has types of its own
        return ndarray._dispatch(ufunc, (base.astype(dtype), power), {})
    if any(getattr(type(o), "__array_ufunc__", True) is None for o in operands):
        return NotImplemented
    if _repeats(ufunc, operands):
        return operator(
            *(o._value("a size", kind="size") if type(o) is ndarray else o for o in operands)
        )
    if any(type(o) not in PLAIN_ARRAYS and issubclass(type(o), np.ndarray) for o in operands):
        return ndarray._dispatch(operator, operands, {})  # which may mean something else to it
    if not all(type(o) in PYTHON_NUMBERS or (type(o) is ndarray and o._is_weak) for o in operands):
        return ndarray._dispatch(ufunc, operands, {})
    if (result := on_numbers(operator, operands)) is not None:
        return result
    if ufunc in _DIVISIONS and not OPEN_SCOPES.get():
        if current().checks_at_once and not power:
            raise ZeroDivisionError("division by zero")
        if not current().checks_at_once and (type(power) is ndarray or not power):
            current().policy.may_raise(lambda: power == 0)
    recording, own = current(), current().precision
    try:
        recording.precision = FLOAT32 if recording.floats is float32 else own
        with precision(recording.precision):
            result = ndarray._dispatch(ufunc, operands, {})
    finally:
        recording.precision = own
    return weak(read(result), result.dtype) if type(result) is ndarray else result.item()


def on_numbers(function: Callable[..., Any], operands: tuple[Any, ...]) -> ndarray | None:
    """A function of float arguments and constants, which each call computes itself, exactly."""
    numbers = [o._number if type(o) is ndarray else o for o in operands]
    kinds = (Number, *PYTHON_NUMBERS, np.number)
    if not current().is_explicit or current().is_eager or OPEN_SCOPES.get():
        return None
    if not all(issubclass(type(number), kinds) for number in numbers):
        return None
    for operand in operands:
        if type(operand) is ndarray:
            operand._storage.check_readable()
    return from_number(current().compute(function, numbers))


def _loop(ufunc: np.ufunc, operands: list[Any], outs: Any, options: dict[str, Any]) -> Any:
    """The types of the inputs and outputs that NumPy would compute in."""
    types = [type_of(operand) for operand in operands]
    if all(isinstance(kind, type) for kind in types):
        types = [np.dtype(kind) for kind in types]
    settings = {"casting": options.pop("casting", "same_kind")}
    if (dtype := options.pop("dtype", None)) is not None:
        settings["signature"] = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    return ufunc.resolve_dtypes((*types, *(o if o is None else o.dtype for o in outs)), **settings)


def store(out: Any, result: Tensor, dtype: Any, where: Any = True) -> Any:
    """Puts a result of NumPy's `dtype` in `out`, which it must broadcast to."""
    check_writable(out, by_data=True)
    if np.broadcast_shapes(out._shape, tuple(result.shape)) != out.shape:
        raise ValueError(f"an output of shape {out.shape} cannot take shape {result.shape}")
    result = cast(cast(result, dtype), out.dtype)
    if where is not True:
        mask = array_of(where)
        if mask.dtype != bool:
            raise TypeError(f"where= takes bools, not {mask.dtype}")
        result = ops.where(ops.broadcast_to(read(mask), out.shape), result, read(out))
    write(out, result if result.shape == out.shape else ops.broadcast_to(result, out.shape))
    return out


def _compares_exactly(operands: list[Any], dtype: np.dtype[Any]) -> bool:
    """Whether NumPy, comparing in `dtype`, answers as our exact comparison does.

    Ours needs no float64 for the likes of `image > 0.5`.
    """
    if dtype.kind in "iu":
        return True
    types = [np.dtype(type_of(operand)) for operand in operands]
    inexact = [o for o, own in zip(operands, types, strict=True) if own.kind in "fc"]
    if dtype not in (np.float64, np.complex128) or not inexact:
        return False
    if not any(own in (np.int64, np.uint64) for own in types):
        return True
    # NumPy rounds integers past 2**53, which shows only beside a float that is as large.
    (real,) = inexact
    if type(real) is ndarray and real._number is not None:
        real = real._number.value
    return not is_symbolic(real) and not np.any(np.abs(concrete(real)) >= np.float64(2**53))


def _elementwise(ufunc: np.ufunc, *args: Any, out: Any = None, **options: Any) -> Any:
    op = op_for(ufunc)
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    outs = args[ufunc.nin :] or outs
    operands = [operand_of(arg) for arg in args[: ufunc.nin]]
    loop = _loop(ufunc, operands, outs, options)
    where, order = options.pop("where", True), options.pop("order", "K")
    if options.keys() - {"subok", "axis"}:
        raise Unsupported(f"{name_of(ufunc)} with {', '.join(options)}=")
    options.pop("subok", None)
    if ufunc in _COMPARISONS and _compares_exactly(operands, loop[0]):
        tensors = list(map(for_op, operands))
    else:
        tensors = [tensor_of(o, dtype) for o, dtype in zip(operands, loop, strict=False)]
    if ufunc is np.power and type(operands[1]) in (int, float) and operands[1] == 2:
        op, tensors = ops.square, tensors[:1]  # as NumPy does, for complex numbers too
    results = op(*tensors, **options)
    if where is not True and ufunc.nout == 1 and outs[0] is None:
        results = ops.where(read(array_of(where)), results, ops.zeros_like(results))
    shape = tuple((results if ufunc.nout == 1 else results[0]).shape)
    like = layout_of(shape, ufunc, operands, {"order": order}, True) if outs[0] is None else None
    arrays = [
        from_tensor(result, dtype, is_scalar=True, like=like)
        if target is None
        else store(target, result, dtype, where)
        for result, dtype, target in zip(
            [results] if ufunc.nout == 1 else results, loop[ufunc.nin :], outs, strict=True
        )
    ]
    return arrays[0] if ufunc.nout == 1 else tuple(arrays)


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = array_of(a), array_of(b)
    return _elementwise(ufunc, a[(..., *[None] * b.ndim)], b[...], **options)


def _folded(method: str) -> Callable[..., Any]:
    def fold(
        ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, **rest: Any
    ) -> Any:
        array, out = array_of(array), out[0] if isinstance(out, tuple) else out
        given = out.dtype if dtype is None and out is not None else dtype
        dtype = getattr(ufunc, method)(np.ones(1, array.dtype), dtype=given).dtype
        rest = map_leaves(lambda v: read(v) if type(v) is ndarray else v, rest)
        tensor = tensor_of(array, dtype)
        result = getattr(_table, method)(ufunc, tensor, axis, tensor_type(dtype), **rest)
        if out is not None:
            return store(out, result, dtype)
        like = layout_of(tuple(result.shape), getattr(ufunc, method), (array, axis), {}, True)
        return from_tensor(result, dtype, is_scalar=True, like=like)

    return fold


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    check_writable(a, by_data=True)
    if b is None:
        raise Unsupported(f"{name_of(ufunc)}.at")
    # NumPy narrows each result. To narrow the values first keeps a sum, but not an order.
    given, dtype = array_of(b).dtype, a.dtype
    if ufunc in (np.maximum, np.minimum) and dtype.kind in "iu":
        dtype = np.result_type(dtype, given)
    if max(_KIND_RANKS[given.kind], _KIND_RANKS[dtype.kind]) > _KIND_RANKS[a.dtype.kind]:
        raise Unsupported(f"{name_of(ufunc)}.at of {given} into {a.dtype}")
    key = map_leaves(lambda i: read(array_of(i)) if is_symbolic(i) else concrete(i), indices)
    updated = _table.updated_at(ufunc, cast(read(a), dtype), key, tensor_of(b, dtype))
    write(a, cast(updated, a.dtype))


METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _elementwise,
    "outer": _outer,
    "reduce": _folded("reduce"),
    "accumulate": _folded("accumulate"),
    "at": _at,
}


def split_method(function: Any) -> tuple[np.ufunc | None, str]:
    """The ufunc that the function is, or is a method of, and the method's name."""
    if isinstance(function, np.ufunc):
        return function, "__call__"
    owner = getattr(function, "__self__", None)
    return (owner, function.__name__) if isinstance(owner, np.ufunc) else (None, "")
