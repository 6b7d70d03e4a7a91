"""Reshaping, reordering axes, broadcasting and joining."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from .._base.shapes import Shape
from .._base.types import DTypeLike
from .._graph.extent import Extent
from .._graph.promotion import as_tensor, promote
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from .reduction import _listed

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "concatenate",
    "expand_dims",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "shape",
    "squeeze",
    "stack",
    "swapaxes",
    "transpose",
]

# Extents may be symbolic, scalar tensors, or the elements of one tensor such as `mg.shape(x)`.
Sizes: TypeAlias = "int | Tensor | Shape | Iterable[int | Tensor]"


def _sizes(shape: Sizes) -> list[Any]:
    is_list = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    return list(shape) if isinstance(shape, Iterable) and is_list else [shape]


def shape(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The extents as an int64 tensor. It, and arithmetic on it, can be given to ops as sizes."""
    return record("shape", [as_tensor(a)], name)


def _with_known_rest(a: Tensor, sizes: list[Any]) -> list[Any]:
    """Works out the -1 where the other sizes include every unknown extent of `a`."""
    holes = [i for i, size in enumerate(sizes) if type(size) is int and size == -1]
    extents = a._type[1]
    if len(holes) != 1 or extents is None or -1 not in extents:
        return sizes
    rest, divisor = list(extents), 1
    for size in sizes[: holes[0]] + sizes[holes[0] + 1 :]:
        source = size.source if isinstance(size, Extent) else None
        if source and source[0]._value == a._value and rest[source[1]] == -1:
            rest[source[1]] = 1
        elif type(size) is int and size > 0:
            divisor *= size
        else:
            return sizes
    count = Shape(rest).size
    if count < 0 or count % divisor:
        return sizes
    return [*sizes[: holes[0]], count // divisor, *sizes[holes[0] + 1 :]]


def reshape(a: TensorLike, shape: Sizes, *, name: str | None = None) -> Tensor:
    """The same elements, in C order, in another shape. One extent may be -1, for what is left."""
    a = as_tensor(a)
    return record("reshape", [a], name, shape=_with_known_rest(a, _sizes(shape)))


def ravel(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The elements as one axis."""
    return reshape(a, -1, name=name)


def expand_dims(a: TensorLike, axis: int | Sequence[int], *, name: str | None = None) -> Tensor:
    """With new axes of extent 1 at these positions of the result."""
    return record("expand_dims", [as_tensor(a)], name, axes=_listed(axis))


def squeeze(a: TensorLike, axis: Axes = None, *, name: str | None = None) -> Tensor:
    """Without these axes of extent 1, or without all such axes."""
    return record("squeeze", [as_tensor(a)], name, axes=_listed(axis))


def transpose(
    a: TensorLike, axes: Sequence[int] | None = None, *, name: str | None = None
) -> Tensor:
    """With the axes in this order, or reversed."""
    return record("transpose", [as_tensor(a)], name, axes=_listed(axes))


permute_dims = transpose


def moveaxis(
    a: TensorLike,
    source: int | Sequence[int],
    destination: int | Sequence[int],
    *,
    name: str | None = None,
) -> Tensor:
    """With some axes moved, and the others in their old order."""
    moves = {"source": _listed(source), "destination": _listed(destination)}
    return record("move_axes", [as_tensor(a)], name, **moves)


def swapaxes(a: TensorLike, axis1: int, axis2: int, *, name: str | None = None) -> Tensor:
    """With two axes exchanged."""
    a = as_tensor(a)
    if abs(axis1 - axis2) in (0, a.shape.rank) and (axis1 == axis2 or (axis1 < 0) != (axis2 < 0)):
        return moveaxis(a, axis1, axis2, name=name)
    return moveaxis(a, [axis1, axis2], [axis2, axis1], name=name)


def matrix_transpose(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """With the last two axes exchanged."""
    return swapaxes(x, -1, -2, name=name)


def broadcast_to(array: TensorLike, shape: Sizes, *, name: str | None = None) -> Tensor:
    """Repeated along new leading axes and along axes of extent 1."""
    return record("broadcast_to", [as_tensor(array)], name, shape=_sizes(shape))


def broadcast_arrays(*args: TensorLike, name: str | None = None) -> tuple[Tensor, ...]:
    """Each operand broadcast to the shape that they make together."""
    tensors = [as_tensor(arg) for arg in args]
    whole = tensors[0] if tensors else None
    for tensor in tensors[1:]:
        whole = record("broadcast_like", [as_tensor(whole), tensor])
    return tuple(record("broadcast_like", [tensor, as_tensor(whole)], name) for tensor in tensors)


def _parts(op: str, arrays: Iterable[TensorLike], dtype: DTypeLike | None) -> list[Tensor]:
    parts = promote(*(as_tensor(array, dtype) for array in arrays))
    if not parts:
        raise ValueError(f"{op}: needs at least one tensor")
    return parts


def concatenate(
    arrays: Iterable[TensorLike],
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Joined along an existing axis, or flattened and joined if `axis` is None."""
    parts = _parts("concatenate", arrays, dtype)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    return record("concatenate", parts, name, axis=axis)


concat = concatenate


def stack(
    arrays: Iterable[TensorLike],
    axis: int = 0,
    *,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Joined along a new axis."""
    return record("stack", _parts("stack", arrays, dtype), name, axis=axis)
