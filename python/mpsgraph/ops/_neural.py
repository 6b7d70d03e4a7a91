"""What the neural-network ops share in reading their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from .._base.types import DType, int64
from .._graph.promotion import as_tensor, promote_inexact
from .._graph.record import call_site, record
from .._graph.tensor import Tensor, TensorLike
from ._compose import is_known

# One integer for every spatial axis, or one each.
PerAxis: TypeAlias = "int | Sequence[int]"
# The same for both ends of an axis, or a (before, after) pair each.
Padding: TypeAlias = "int | Sequence[int | Sequence[int]]"


def refusal(reason: str, kind: type[Exception] = ValueError) -> Exception:
    """An error that names the op that the user called."""
    return kind(f"{call_site('op')[0]}: {reason}")


def one_of(what: str, value: Any, *choices: str) -> None:
    """Refuses any value but these."""
    if not isinstance(value, str) or value not in choices:
        raise refusal(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def is_sequence(value: Any) -> bool:
    """Whether it holds several values, as a scalar array or tensor does not."""
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def per_axis(what: str, value: Any, axes: int) -> list[Any]:
    """One entry for each spatial axis."""
    values = list(value) if is_sequence(value) else [value]
    if len(values) not in (1, axes):
        raise refusal(f"{what} needs one entry, or one for each of {axes} axes, not {value!r}")
    return values * (axes // len(values))


def window(axes: int, stride: Any, padding: Any, dilation: Any = None) -> dict[str, Any]:
    """The attributes of a sliding window."""
    pairs = [per_axis("an axis's padding", ends, 2) for ends in per_axis("padding", padding, axes)]
    return {
        "stride": per_axis("stride", stride, axes),
        "dilation": None if dilation is None else per_axis("dilation", dilation, axes),
        "before": [pair[0] for pair in pairs],
        "after": [pair[1] for pair in pairs],
    }


def rank_of(x: Tensor, least: int = 0) -> int:
    """The rank, which must be known."""
    if x.shape.rank is None or x.ndim < least:
        raise refusal(f"needs a known rank of at least {least}; got {x!r}")
    return x.ndim


def extent(x: Tensor, axis: int) -> int:
    """One extent, symbolic if it or the rank is unknown."""
    if x.shape.rank is None:
        return x._extent(axis)
    if not -x.ndim <= axis < x.ndim:
        raise refusal(f"{x!r} has no axis {axis}")
    return x.shape[axis]


def with_shape(what: str, x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x`, which must have this shape."""
    if x.shape.rank is not None and (
        x.ndim != len(shape)
        or any(is_known(a, b) and a != b for a, b in zip(x.shape, shape, strict=True))
    ):
        raise refusal(f"{what} must have shape {tuple(shape)}, not {tuple(x.shape)}")
    return record("reshape", [x], shape=shape)


def filled(value: float, shape: Sequence[int], dtype: DType) -> Tensor:
    """One number, repeated."""
    return record("broadcast_to", [as_tensor(value, dtype)], shape=shape)


def named(x: Tensor, name: str | None, dtype: DType | None = None) -> Tensor:
    """The result of a composed op, with its name and type."""
    if name is None and dtype in (None, x.dtype):
        return x.copy()
    return record("cast", [x], name, dtype=dtype or x.dtype)


def widened(*values: TensorLike) -> tuple[DType, list[Tensor]]:
    """The operands' common float type, and them in 32 bits or more, so as to round once."""
    tensors = promote_inexact(*values)
    if tensors[0].dtype.kind == "c":
        raise refusal("is not defined for complex numbers", TypeError)
    return tensors[0].dtype, [as_tensor(tensor, tensor.dtype.compute) for tensor in tensors]


def batched(x: Tensor, rank: int, op: Callable[[Tensor], Tensor]) -> Tensor:
    """`op`, which needs this rank, of an input that may lack the batch axis."""
    if x.shape.rank != rank - 1:
        return op(x)
    result = op(record("expand_dims", [x], axes=[0]))
    return record("squeeze", [result], result.name, axes=[0])


def as_indices(what: str, value: TensorLike) -> Tensor:
    """Integers, as int64."""
    indices = as_tensor(value)
    if indices.dtype.kind not in "iu":
        raise refusal(f"{what} must be of integer type, not {indices.dtype}", TypeError)
    return as_tensor(indices, int64)


def never_negative(indices: Tensor) -> Tensor:
    """With negative indices moved out of every range: in PyTorch they do not count from the end."""
    return record("where", [indices < 0, as_tensor(2**62, int64), indices])
