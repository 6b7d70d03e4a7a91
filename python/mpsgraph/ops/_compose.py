"""What ops that are composed of others share: symbolic sizes, checks and working precision."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from numpy.exceptions import AxisError

from .._base.types import DType, DTypeLike, int32
from .._graph.extent import Extent
from .._graph.promotion import as_tensor, promote, promote_inexact
from .._graph.record import checked as checked
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike

LARGEST = 2**63 - 1
# Of the times that one call records the same ops over: parts of a split, orders of a difference.
MAX_REPEATS = 10_000


def is_known(*sizes: Any) -> bool:
    """Whether none of these numbers has to wait for a run."""
    return not any(isinstance(size, Extent | Tensor) for size in sizes)


def as_size(size: Any) -> int:
    """An integer, or a symbolic one for a scalar tensor."""
    if isinstance(size, Tensor):
        if size.dtype.kind not in "iu":
            raise TypeError(f"a size is an integer, not {size.dtype}")
        tensor = as_tensor(size, "int64").copy()
        return Extent(lambda: tensor)
    return size if isinstance(size, Extent) else operator.index(size)


def repeats(op: str, what: str, count: Any) -> int:
    """How often a function is to record the same ops over, which must be known and not huge."""
    if not is_known(count):
        raise ValueError(f"{op}: {what} must be known when it is recorded")
    if not hasattr(count, "__index__"):
        raise TypeError(f"{op}: {what} is an integer, not {count!r}")
    if count > MAX_REPEATS:
        raise ValueError(f"{op}: {what} is {count}, past the limit of {MAX_REPEATS}")
    return operator.index(count)


def _is_size(size: Any) -> bool:
    return bool(size >= 0) if is_known(size) else getattr(size, "is_size", False)


def larger(a: int, b: int) -> int:
    """`max` for sizes that may be symbolic."""
    if is_known(a, b):
        return max(a, b)
    if is_known(b) and b <= 0 and _is_size(a):
        return a
    is_size = _is_size(a) or _is_size(b)
    return Extent(lambda *both: record("maximum", promote(*both)), a, b, is_size=is_size)


def smaller(a: int, b: int) -> int:
    """`min` for sizes that may be symbolic."""
    if is_known(a, b):
        return min(a, b)
    is_size = _is_size(a) and _is_size(b)
    return Extent(lambda *both: record("minimum", promote(*both)), a, b, is_size=is_size)


def axis_index(op: str, axis: int, rank: int) -> int:
    """The axis, counted from the first."""
    if not -rank <= (axis := operator.index(axis)) < rank:
        raise AxisError(f"{op}: axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(op: str, axes: int | Iterable[int] | None, rank: int) -> list[int]:
    """Distinct axes, counted from the first. None means all."""
    given = range(rank) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    indices = [axis_index(op, axis, rank) for axis in given]
    if len(set(indices)) < len(indices):
        raise ValueError(f"{op}: an axis is repeated in {axes}")
    return indices


def extent_of(op: str, x: Tensor, axis: int) -> int:
    """`x.shape[axis]`, even if the rank is unknown."""
    return x._extent(axis) if x.shape.rank is None else x.shape[axis_index(op, axis, x.ndim)]


def of_rank(op: str, x: TensorLike, *ranks: int) -> Tensor:
    """The operand, which must have one of these ranks."""
    x = as_tensor(x)
    if x.ndim not in ranks:
        raise ValueError(f"{op}: needs rank {' or '.join(map(str, ranks))}, not shape {x.shape}")
    return x


def _bound(value: Any, default: Any) -> Any:
    if value is None:
        return default
    return max(-LARGEST, min(operator.index(value), LARGEST)) if is_known(value) else value


def window(slices: dict[int, slice]) -> dict[str, Any]:
    """Slices by axis, as the attributes of `index` and `index_update`."""
    steps = [_bound(s.step, 1) for s in slices.values()]
    ends = [((operand(step) >= 0) * 2 - 1) * LARGEST for step in steps]
    return {
        "axes": list(slices),
        "starts": [_bound(s.start, -end) for s, end in zip(slices.values(), ends, strict=True)],
        "stops": [_bound(s.stop, end) for s, end in zip(slices.values(), ends, strict=True)],
        "steps": steps,
    }


def sliced(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    """`start:stop:step` of one axis."""
    return record("index", [x], **window({axis: slice(start, stop, step)}))


def counting(count: int, axis: int = 0, rank: int = 1, dtype: DType = int32) -> Tensor:
    """0, 1, ... along one axis of a tensor whose other extents are 1."""
    shape = [1] * rank
    shape[axis] = count
    return record("iota", [], shape=shape, axis=axis, dtype=dtype)


def operand(size: int) -> Any:
    """A size in a form that compares by value: a tensor if it is symbolic."""
    return size.tensor if isinstance(size, Extent) else size


def size_for(op: str, size: int | None, needed: Tensor) -> int:
    """The length of a result: `size`, or `needed` if that is made of constants alone."""
    if size is None and needed.graph is not None:
        raise TypeError(f"{op}: the result's size depends on the data, so give it as size=")
    return as_size(needed if size is None else size)


def widened(*values: Any) -> tuple[list[Tensor], DType]:
    """The values as floats of 32 bits or more, and the type that a result of them should have."""
    tensors = promote_inexact(*values)
    dtype = tensors[0].dtype
    return [as_tensor(t, dtype.compute) for t in tensors], dtype


def finished(x: Tensor, name: str | None, dtype: DTypeLike | None = None) -> Tensor:
    """A function's result: a tensor of its own, with this name and type."""
    x = as_tensor(x, dtype)
    return x.copy() if name is None else record("cast", [x], name, dtype=x.dtype)
