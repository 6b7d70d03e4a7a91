"""Makes tensors of operands, with NumPy's type promotion."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._base.shapes import Shape
from .._base.types import (
    DTYPES,
    NUMPY,
    PRECISION,
    DType,
    DTypeLike,
    Precision,
    as_dtype,
    bfloat16,
    bool_,
    float16,
    float32,
    narrowed,
    nearest,
    precision,
    widened_by,
)
from .extent import Extent, ExtentFloat
from .literals import as_array, number_payload, payload_of
from .record import call_site, checked, graph_of, record
from .tensor import Tensor

if TYPE_CHECKING:
    from .graph import Graph

# Python's int, float and complex are weak: they take on the type of what they meet.
Promotable: TypeAlias = "DType | type[int] | type[float] | type[complex]"

_NUMBERS = (int, float, complex)


class WeakTensor(Tensor):
    """A Python number whose value only a run knows. It takes on the type of what it meets."""

    _is_weak = True

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor._graph, tensor._value, tensor._type, tensor.name, tensor._loose)


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, list | tuple | Shape):
        return any(type(item) not in (int, float) and _holds_tensors(item) for item in value)
    return isinstance(value, Tensor | Extent) or hasattr(value, "__mpsgraph_tensor__")


def _constant(
    value: Any, dtype: DTypeLike | None, graph: Graph | None = None, op: str = "constant"
) -> Tensor:
    try:
        if type(value) in (int, float) and isinstance(dtype, DType):
            payload = number_payload(value, dtype)
        else:
            payload = payload_of(as_array(value, dtype))
    except (TypeError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else OverflowError
        raise kind(f"{call_site(op)[0]}: {error}") from None
    return record("constant", [], graph=graph, value=payload)


def as_tensor(value: Any, dtype: DTypeLike | None = None) -> Tensor:
    """The value as a tensor, converted to `dtype` if that is given."""
    if type(value) is Tensor and (dtype is None or value.dtype is dtype):
        return value
    if isinstance(value, Extent):
        value = value.tensor
    elif type(value) is ExtentFloat:
        is_precise = PRECISION.get() is NUMPY if dtype is None else as_dtype(dtype).is_double
        value = (value.precise if is_precise else value).copy()
    elif type(value) is WeakTensor:
        value, dtype = value.copy(), narrowed(value.dtype.dtype) if dtype is None else dtype
    elif hasattr(value, "__mpsgraph_tensor__"):  # an array that jit is tracing
        value = value.__mpsgraph_tensor__()
    elif isinstance(value, list | tuple | Shape) and _holds_tensors(value):
        # Numbers in a list are not weak to NumPy. A graph narrows the result all the same.
        is_strong = dtype is None and PRECISION.get() is NUMPY
        value = record("stack", promote(*(map(as_tensor, value) if is_strong else value)), axis=0)
    if not isinstance(value, Tensor):
        return _constant(value, dtype)
    if dtype is None or value.dtype is (wanted := as_dtype(dtype)):
        return value
    return record("cast", [value], dtype=wanted)


def _operand(value: Any) -> Any:
    if isinstance(value, (Tensor, Extent)) or type(value) in _NUMBERS:
        return value
    return as_tensor(value)


def _operands(values: Sequence[Any]) -> list[Any]:
    """Tensors and numbers. An array that meets a float64 tensor keeps all its digits."""
    if all(type(value) is Tensor or type(value) in _NUMBERS for value in values):
        return list(values)
    with widened_by(values):
        return [_operand(value) for value in values]


def _promotable(operand: Any) -> Promotable:
    if type(operand) is WeakTensor:
        return {"f": float, "c": complex}.get(operand.dtype.kind, int)
    if isinstance(operand, Tensor):
        return operand.dtype
    return int if isinstance(operand, Extent) else type(operand)


# bfloat16 promotes as float16 does, and the two together give float32.
def _for_numpy(types: Sequence[Promotable]) -> list[Any]:
    proxy = float32 if any(t is float16 for t in types) else float16
    return [(proxy if t is bfloat16 else t).dtype if isinstance(t, DType) else t for t in types]


def _from_numpy(dtype: np.dtype[Any], types: Sequence[Promotable]) -> DType:
    has_double = any(isinstance(t, DType) and t.is_double for t in types)
    result = nearest(dtype) if has_double else narrowed(dtype)
    return bfloat16 if result is float16 and any(t is bfloat16 for t in types) else result


def _key(types: Sequence[Promotable]) -> tuple[Any, ...]:
    return tuple([t.name if isinstance(t, DType) else t for t in types])


def _types(key: tuple[Any, ...]) -> list[Promotable]:
    return [DTYPES[t] if isinstance(t, str) else t for t in key]


@functools.cache
def _common_type(key: tuple[Any, ...], _: Precision) -> DType:
    types = _types(key)
    samples = [t() if isinstance(t, type) else t for t in _for_numpy(types)]
    return _from_numpy(np.result_type(*samples), types)


def result_type(*values: Any) -> DType:
    """NumPy's common type of tensors, arrays, numbers and dtypes.

    It is float64 or complex128 only if one of the tensors or dtypes is.
    """
    is_type = [isinstance(value, DType | np.dtype | type | str) for value in values]
    types: list[Promotable] = [as_dtype(v) for v in itertools.compress(values, is_type)]
    others = [value for value, is_named in zip(values, is_type, strict=True) if not is_named]
    types += map(_promotable, _operands(others))
    return _common_type(tuple(dict.fromkeys(_key(types))), PRECISION.get())


def _fitting(operand: Any, dtype: DType) -> Any:
    """An extent is weak, so like a Python integer it must fit the narrow type that it meets."""
    if not isinstance(operand, Extent) or dtype.kind not in "iu" or dtype.itemsize > 2:
        return operand
    size, bounds = operand.tensor, np.iinfo(dtype.dtype)
    is_outside = (size < bounds.min) | (size > bounds.max)
    return checked(size, is_outside, OverflowError, f"a size does not fit {dtype}")


def _convert(
    operands: Sequence[Any], dtypes: Sequence[DType], op: str = "constant"
) -> list[Tensor]:
    graph = graph_of([operand for operand in operands if isinstance(operand, Tensor)])
    return [
        _constant(operand, dtype, graph, op)
        if type(operand) in _NUMBERS
        else as_tensor(_fitting(operand, dtype), dtype)
        for operand, dtype in zip(operands, dtypes, strict=True)
    ]


def promote(*values: Any) -> list[Tensor]:
    """The values as tensors of their common type."""
    operands = _operands(values)
    return _convert(operands, [result_type(*operands)] * len(operands)) if operands else []


def promote_inexact(*values: Any) -> list[Tensor]:
    """Like `promote`, but bool and integers become the default float."""
    operands = _operands(values)
    return _convert(operands, [result_type(*operands, 0.0)] * len(operands))


@functools.cache
def _loop_types(ufunc: np.ufunc, key: tuple[Any, ...], _: Precision) -> list[DType]:
    types = _types(key)
    given = _for_numpy(types)
    if all(isinstance(t, type) for t in given):
        given = [np.dtype(t) for t in given]
    try:
        loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError:
        listed = " and ".join(getattr(t, "__name__", str(t)) for t in types)
        raise TypeError(f"{ufunc.__name__} is not defined for {listed}") from None
    return [_from_numpy(dtype, types) for dtype in loop[: ufunc.nin]]


def promote_for(ufunc: np.ufunc, *values: Any) -> list[Tensor]:
    """The values as tensors of the types in which NumPy would compute `ufunc` on them."""
    operands = _operands(values)
    key = _key([_promotable(operand) for operand in operands])
    dtypes = _loop_types(ufunc, key, PRECISION.get())
    if key == tuple([dtype.name for dtype in dtypes]):
        return operands
    return _convert(operands, dtypes, ufunc.__name__)


def as_condition(value: Any) -> Tensor:
    """The value's truth, as a bool tensor."""
    if isinstance(value, Tensor | Extent) or _holds_tensors(value):
        return as_tensor(value, bool_)
    with precision(NUMPY):  # float32 would take 1e-300 for zero
        return as_tensor(as_array(value).astype(bool))
