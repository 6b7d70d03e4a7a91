"""Whatever NumPy accepts as an array, as an array or a tensor of NumPy's type."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import ops
from .._base.types import narrowed
from .._graph.promotion import WeakTensor
from .._graph.tensor import Tensor
from ._array import concrete, is_symbolic, ndarray
from ._errors import Unsupported
from ._memory import cast, from_numpy, from_tensor, read
from ._recording import LARGE_CONSTANT, current, is_numeric, is_ours

PYTHON_NUMBERS = (bool, int, float, complex)
PLAIN_ARRAYS = (np.ndarray, np.memmap)


def check_plain(value: Any) -> None:
    """Refuses the kinds of array whose operators have meanings of their own."""
    kind = type(value)
    if kind not in PLAIN_ARRAYS and (
        issubclass(kind, np.ndarray) or hasattr(kind, "iloc") or hasattr(kind, "tocsr")
    ):
        raise Unsupported(f"a {kind.__name__}", "convert it with np.asarray outside the function")


def array_of(value: Any, dtype: Any = None) -> Any:
    """`np.asarray(value)`. `dtype` is the type of the result only if that has to be assembled."""
    if type(value) is ndarray:
        return value._resolved()
    if isinstance(value, Tensor):
        return from_tensor(value, is_scalar=True)
    if not is_symbolic(value):
        check_plain(value)
        array = np.asarray(concrete(value), dtype)
        if is_numeric(array.dtype) and not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder())
        if not is_ours(array.dtype):
            raise Unsupported(
                f"an array of {array.dtype}", "use bools, and numbers no wider than float64"
            )
        return from_numpy(array, [value])
    items = [array_of(item, dtype) for item in value]
    dtype = np.result_type(*{item.dtype for item in items}) if dtype is None else dtype
    return from_tensor(ops.stack([tensor_of(item, dtype) for item in items]), dtype)


def tensor_of(value: Any, dtype: Any) -> Tensor:
    """The value, cast as assignment to an array of `dtype` casts it."""
    array = array_of(value, dtype)
    if array._is_concrete:
        return current().constant(np.asarray(array._shadow, dtype))
    return cast(read(array), dtype)


def for_op(leaf: Any) -> Any:
    """An argument as our ops take it. Small constants stay arrays, as they may be sizes."""
    leaf = concrete(leaf)
    if type(leaf) is ndarray:
        is_weak = leaf._is_weak and leaf.dtype != bool
        return WeakTensor(read(leaf)) if is_weak else read(leaf)
    check_plain(leaf)
    is_large = type(leaf) is np.ndarray and leaf.size >= LARGE_CONSTANT and leaf.dtype.kind in "fc"
    # If it is to be narrowed, that is for the op to do, which knows what it meets.
    return current().constant(leaf) if is_large and narrowed(leaf.dtype) == leaf.dtype else leaf


def type_of(value: Any) -> Any:
    """The dtype of a array or a number, or the Python type of a weak one."""
    if type(value) is ndarray:
        return value.__class__ if value._is_weak and value.dtype != bool else value.dtype
    return np.dtype(bool) if type(value) is bool else type(value)


def operand_of(value: Any) -> Any:
    """A Python number as it is, and anything else as a array."""
    return value if type(value) in PYTHON_NUMBERS else array_of(value)


def common_type(*values: Any) -> np.dtype[Any]:
    """`np.result_type` of what `operand_of` accepts."""
    types = [type_of(operand_of(value)) for value in values]
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in types))
