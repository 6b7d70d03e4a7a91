"""Arrays as people hold them, as the runtime can use them: ndarrays and our own arrays."""

from __future__ import annotations

import contextlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.limits import check_limits, refuse_masked
from .._base.shapes import Symbolic, UnknownExtent
from .._base.types import DTYPES, DType, nearest
from . import dlpack

# It may have any strides and alignment, and the runtime stages what a device cannot bind.
Operand: TypeAlias = "NDArray[Any] | _core.Array"

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
FOREVER = float("inf")


def _exported(value: Any) -> tuple[Operand | None, bool]:
    try:
        return dlpack.borrow(value)
    except (TypeError, BufferError) as error:  # such as for a type that we lack and NumPy has
        if not dlpack.is_on_host(value):
            raise
        if hasattr(value, "__array__"):
            return np.asarray(value), True
        if isinstance(error, TypeError):
            with contextlib.suppress(TypeError, BufferError, RuntimeError):
                return np.from_dlpack(value), True
        raise


def _offered(value: Any, subject: str) -> tuple[Operand | None, bool]:
    """What it offers through NumPy, DLPack or the buffer protocol, and whether as a copy."""
    refuse_masked(value, subject)
    if isinstance(value, _core.Array):
        return value, False
    if isinstance(value, np.ndarray):
        return np.asarray(value), False
    if isinstance(value, np.generic):
        return None, False
    if isinstance(packed := getattr(value, "_packed", None), _core.Array):  # a SpatialTensor
        return packed, False
    if hasattr(value, "resolve_neg") and (value.is_conj() or value.is_neg()):
        return _exported(value.resolve_conj().resolve_neg())[0], True  # PyTorch's lazy signs
    if hasattr(value, "__dlpack__"):
        return _exported(value)
    try:
        return np.asarray(memoryview(value)), False
    except TypeError:
        return None, False
    except BufferError:
        if hasattr(value, "__array__"):
            return None, False
        raise


def _from_python(value: Any, subject: str) -> NDArray[Any]:
    if isinstance(value, Symbolic) and not isinstance(value, UnknownExtent):
        raise TypeError(f"{subject} needs data, not a symbolic Tensor; run its graph first")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{subject} needs a rectangular array: {error}") from None


def read(value: Any, subject: str) -> tuple[Operand, bool]:
    """Any array-like as an operand of its own type, and whether its exporter made a copy."""
    if hasattr(value, "resolve_neg"):  # PyTorch exports nothing that needs a gradient
        value = value.detach()
    operand, is_copy = _offered(value, subject)
    if operand is None:
        operand = _from_python(value, subject)
    if isinstance(operand, _core.Array):
        return operand, is_copy
    if operand.dtype == object:  # pandas holds numbers like this, as NumPy does huge integers
        operand = _from_python(operand.tolist(), subject).reshape(operand.shape)
    if operand.dtype == object and all(type(item) in (int, float) for item in operand.flat):
        return operand, is_copy
    if operand.dtype.kind not in _KIND_ORDER and operand.dtype.name != "bfloat16":
        raise TypeError(
            f"{subject} needs an array of numbers, not {type(value).__name__} ({operand.dtype})"
        )
    return operand, is_copy


def readable(value: Any, subject: str) -> Operand:
    """Any array-like as an operand, with the type that it came in."""
    return read(value, subject)[0]


def dtype_for(operand: Operand) -> DType:
    """Its own type, or the nearest that we have."""
    if isinstance(operand, _core.Array):
        return DTYPES[operand._dtype]
    return DTYPES["int64"] if operand.dtype == object else nearest(operand.dtype)


def has_dtype(operand: Operand, dtype: DType) -> bool:
    """Whether the runtime can use it as that type without a conversion."""
    if isinstance(operand, _core.Array):
        return operand._dtype == dtype.name
    return bool(operand.dtype == dtype.dtype)


def to_numpy(array: _core.Array) -> NDArray[Any]:
    """A copy on the host."""
    copy = np.empty(array._shape, DTYPES[array._dtype].dtype)
    _core.copy_array(copy, array, FOREVER)
    return copy


def _check_cast(array: NDArray[Any], dtype: DType, subject: str) -> None:
    check_limits(array, dtype, subject)
    kind = dtype_for(array).kind
    if _KIND_ORDER[kind] > _KIND_ORDER[dtype.kind]:
        raise TypeError(
            f"{subject} is {dtype} and cannot take {array.dtype.name}: "
            "only casts of the same kind are made; convert it with .astype() first"
        )
    if kind in "iu" and dtype.kind in "iu" and array.size:
        bounds = np.iinfo(dtype.dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not bounds.min <= extreme <= bounds.max:
                raise OverflowError(f"{subject} is {dtype}, which {extreme} does not fit")


def cast(operand: Operand, dtype: DType, subject: str) -> Operand:
    """The operand in that type: `same_kind` casts, and integers into any type that they fit."""
    if has_dtype(operand, dtype):
        return operand
    if isinstance(operand, _core.Array):
        operand = to_numpy(operand)
    elif not _core.is_idle() and has_dtype(operand, dtype_for(operand)):
        _core.as_array(operand)._wait()  # it may be the `out` of a pending run
    _check_cast(operand, dtype, subject)
    if operand.dtype == object and dtype.kind in "fc":
        operand = operand.astype(np.float64)
    with np.errstate(over="ignore"):
        return operand.astype(dtype.dtype, order="C")


def as_feed(value: Any, dtype: DType, subject: str) -> Operand:
    """Any array-like as an operand of that type, borrowed where it can be."""
    operand = readable(value, subject)
    if isinstance(value, list | tuple) and isinstance(operand, np.ndarray) and operand.size == 0:
        return np.empty(operand.shape, dtype.dtype)  # NumPy calls an empty list float64
    return cast(operand, dtype, subject)


def spread(operand: Operand, shape: tuple[int, ...]) -> Operand:
    """A scalar repeated over `shape`. Anything else is left as it is."""
    is_scalar = isinstance(operand, np.ndarray) and operand.ndim == 0
    return np.broadcast_to(np.asarray(operand), shape) if is_scalar else operand


def as_out(value: Any, subject: str = "out") -> Operand:
    """The memory of an array that is to be written, and never a copy of it."""
    operand, is_copy = _offered(value, subject)
    if operand is None:
        raise TypeError(
            f"{subject} must be a writable array or TensorData, not {type(value).__name__}"
        )
    if isinstance(operand, np.ndarray):
        is_numeric = operand.dtype.kind in _KIND_ORDER or operand.dtype.name == "bfloat16"
        if not is_numeric or not has_dtype(operand, dtype_for(operand)):
            raise TypeError(
                f"{subject} is {operand.dtype}, but it must have exactly the type that is "
                "written to it, in native byte order"
            )
    if is_copy:
        raise ValueError(f"{subject} cannot be written: this {type(value).__name__} exports a copy")
    return operand
