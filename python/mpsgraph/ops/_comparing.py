"""Compares and searches exactly, whatever the two types, and without bringing in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.types import FLOAT32, NUMPY, PRECISION, DType, int64, precision, uint8
from .._graph.extent import Extent
from .._graph.literals import as_array
from .._graph.promotion import WeakTensor, _holds_tensors, as_tensor, promote, result_type
from .._graph.record import record
from .._graph.tensor import Tensor
from ._compose import finished

Side = Literal["left", "right"]
_WEAK = (int, float, complex, WeakTensor)


class Key(NamedTuple):
    """Numbers in another type than their own. Each mask is None where it would be all false.

    A number is its `value`, or lies between that and the type's next value above or below.
    NaN in an integer type is above every other number, as it is in a sort.
    """

    value: Tensor
    is_above: Tensor | None = None
    is_below: Tensor | None = None
    is_nan: Tensor | None = None  # if the type has no NaN

    @property
    def is_exact(self) -> Tensor | None:
        """Where the number is `value` itself. None if that is everywhere."""
        off = _either(self.is_above, self.is_below)
        return None if off is None else ~off


def _either(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a | b


def _where(condition: Any, x: Any, y: Any) -> Any:
    if isinstance(condition, Tensor):
        return record("where", [condition, *promote(x, y)])
    return np.where(condition, x, y)


def _rounded(x: Any, dtype: DType) -> tuple[Any, ...]:
    """The fields of a Key of that type, for a tensor or an ndarray of float32 or wider."""
    own = np.dtype(x.dtype)
    if dtype.kind in "fc":
        value = x.astype(dtype.dtype)
        back = value.astype(own)
        if own.kind == "c":  # which has no order
            return value, (x != back) & (x == x), None, None
        return value, x > back, x < back, None
    limits, is_nan = np.iinfo(dtype.dtype), x != x
    low, high = own.type(limits.min), own.type(limits.max)
    high = high if int(high) <= limits.max else np.nextafter(high, own.type(0))
    is_high = (x > high) | is_nan
    inside = _where(is_high, high, _where(x < low, low, x)).astype(dtype.dtype)
    back = inside.astype(own)
    value = _where(is_high, dtype.dtype.type(limits.max), inside)
    return value, (x > back) | is_nan, x < back, is_nan


def _constant_key(array: NDArray[Any], dtype: DType) -> Key:
    with np.errstate(all="ignore"):
        value, *masks = _rounded(array, dtype)
    return Key(as_tensor(value, dtype), *[as_tensor(m) if np.any(m) else None for m in masks])


def _ranked(a: NDArray[Any], b: NDArray[Any]) -> tuple[Key, Key]:
    """Two arrays as their places in the order of all their values."""
    ranks = np.unique(np.concatenate([a.ravel(), b.ravel()]), return_inverse=True)[1]
    first, second = (
        Key(as_tensor(part.reshape(x.shape), int64), is_nan=as_tensor(np.isnan(x)))
        for x, part in zip((a, b), np.split(ranks, [a.size]), strict=True)
    )
    return first, second


def _operand(value: Any) -> Any:
    """A tensor, a weak number, or an ndarray if it is a constant in float64 or complex128."""
    if type(value) in _WEAK:
        return value
    if isinstance(value, Extent) or _holds_tensors(value):
        return as_tensor(value)
    with precision(NUMPY):
        array = as_array(value)
    return array if array.dtype in (np.float64, np.complex128) else as_tensor(array)


def _typed(value: Any, other: Any) -> Any:
    """A weak number takes on the float type that it meets, as in NumPy, or keeps its value."""
    if type(value) not in _WEAK:
        return value
    kind = other.dtype.kind if isinstance(other, Tensor) and type(other) not in _WEAK else None
    if kind in ("f", "c"):
        return promote(value, other)[0]
    if type(value) is WeakTensor:
        return value.copy()
    if type(value) is int and kind in ("i", "u"):
        limits = np.iinfo(other.dtype.dtype)
        if limits.min <= value <= limits.max:
            return as_tensor(value, other.dtype)
        return np.asarray(np.inf if value > 0 else -np.inf)
    is_integer = type(value) is int and -(2**63) <= value < 2**64
    return as_tensor(value) if is_integer else np.asarray(value + 0.0)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether a type to which an integer type was promoted has all its values."""
    return wide.kind in "iu" or 8 * narrow.itemsize <= wide.digits


def _is_cheap(x: Tensor) -> bool:
    """Whether rounding it costs the device next to nothing."""
    return x.graph is None or x.shape.rank == 0 or x.graph._is_known_to_host(x)


def _key_in(x: Any, dtype: DType) -> Key:
    """A tensor or an ndarray, as a key of that type."""
    if x.dtype.kind == "c" and dtype.kind != "c":  # only equality is asked of these
        key = _key_in(x.real, dtype)
        return key._replace(is_above=_either(key.is_above, as_tensor(x.imag != 0)))
    if isinstance(x, np.ndarray):
        return _constant_key(x, dtype) if dtype.kind != "c" else _constant_key(x + 0j, dtype)
    if x.dtype.kind == "i":  # it meets uint64
        return Key(as_tensor(_where(x < 0, 0, x), dtype), is_below=x < 0)
    return Key(*_rounded(as_tensor(x, x.dtype.compute), dtype))


def _with_tensor(x: Tensor, other: Any) -> tuple[Key, Key] | None:
    """The keys, if it is `other` that has to take on the type of `x`."""
    if isinstance(other, np.ndarray):
        is_narrowed = x.dtype.kind in "fc" and PRECISION.get() is FLOAT32
        is_rounded = not (x.dtype.is_double or is_narrowed)
    elif other.dtype.is_double and not x.dtype.is_double and _is_cheap(other):
        is_rounded = x.dtype.kind != "c"  # so that the data is not widened for its sake
    else:
        common = result_type(x, other)
        is_wide = common.is_double and not (x.dtype.is_double or other.dtype.is_double)
        is_lossy = x.dtype.kind in "iu" and (is_wide or not _holds(common, x.dtype))
        is_rounded = is_lossy and other.dtype.kind != "u"
    if not is_rounded:
        return None
    x = as_tensor(x, uint8 if x.dtype.kind == "b" else x.dtype.compute)
    return Key(x), _key_in(other, x.dtype)


def aligned(a: Any, b: Any) -> tuple[Key, Key]:
    """Any two operands, as keys of one type. At most one has `is_above` or `is_below`."""
    a, b = _operand(a), _operand(b)
    a, b = _typed(a, b), _typed(b, a)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return _ranked(a, b)
    if isinstance(a, Tensor) and (keys := _with_tensor(a, b)):
        return keys
    if isinstance(b, Tensor) and (keys := _with_tensor(b, a)):
        return keys[1], keys[0]
    first, second = promote(a, b)
    return Key(first), Key(second)


def compare(op: str, x1: Any, x2: Any, name: str | None) -> Tensor:
    """`op` is "equal", "not_equal", "less" or "less_equal"."""
    if type(x1) is Tensor is type(x2) and x1.dtype is x2.dtype:
        return record(op, [x1, x2], name)
    a, b = aligned(x1, x2)
    # Where the values are equal, these decide.
    is_less, is_more = _either(a.is_below, b.is_above), _either(a.is_above, b.is_below)
    is_nan = _either(a.is_nan, b.is_nan)
    if is_less is None and is_more is None and is_nan is None:
        return record(op, [a.value, b.value], name)
    if op.startswith("less") and result_type(x1, x2).kind == "c":
        return record(op, promote(x1, x2), name)  # which refuses them
    result = record("equal" if op == "not_equal" else op, [a.value, b.value])
    never = is_nan
    if op in ("equal", "not_equal"):
        never = _either(is_nan, _either(is_less, is_more))
    elif (tie := is_less if op == "less" else is_more) is not None:
        other = "less_equal" if op == "less" else "less"
        result = _where(tie, record(other, [a.value, b.value]), result)
    result = result if never is None else result & ~never
    return finished(~result if op == "not_equal" else result, name)


def exact_search(
    search: Callable[[Tensor, Tensor, Side], Tensor], a: Any, v: Any, side: Side
) -> Tensor:
    """`searchsorted` for any pair of types, from `search`, which is for tensors of one type."""
    sorted_, sought = aligned(a, v)
    # Among equal values, these put the place further from that side.
    is_left = side == "left"
    own = sought.is_above if is_left else sought.is_below
    theirs = sorted_.is_below if is_left else sorted_.is_above
    found = search(sorted_.value, sought.value, side)
    if own is None and theirs is None:
        return found
    far = search(sorted_.value, sought.value, "right" if is_left else "left")
    if own is not None:
        result: Tensor = _where(own, far, found)
        return result
    assert theirs is not None
    counts = record("concatenate", [as_tensor([0], int64), theirs.cumsum()], axis=0)
    return found + counts.take(far, mode="clip") - counts.take(found, mode="clip")
