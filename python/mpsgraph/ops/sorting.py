"""Sorting. It is always stable, and puts NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.types import bool_, int64, uint8
from .._graph.promotion import as_tensor
from .._graph.record import record, record_many
from .._graph.tensor import Tensor, TensorLike
from ._compose import checked, extent_of, finished, operand, sliced
from .arrangement import flip
from .gather import take_along_axis
from .logic import where
from .shapes import _sizes, ravel

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "top_k"]


def _ordered(op: str, x: Tensor, name: str | None, **attrs: Any) -> tuple[Tensor, Tensor]:
    source = as_tensor(x, uint8) if x.dtype is bool_ else x
    values, positions = record_many(op, [source], name, **attrs)
    return finished(values, name, bool_) if x.dtype is bool_ else values, positions


def _sorted(a: TensorLike, axis: int | None, descending: bool) -> tuple[Tensor, Tensor]:
    x, axis = ravel(a) if axis is None else as_tensor(a), axis or 0
    if descending:
        values, positions = _sorted(flip(x, axis), axis, False)
        return flip(values, axis), extent_of("sort", x, axis) - 1 - flip(positions, axis)
    if x.dtype.kind != "c":
        return _ordered("sort", x, None, axis=axis)
    positions = lexsort([x.imag, x.real, x.imag != x.imag, x.real != x.real], axis)
    return take_along_axis(x, positions, axis, mode="clip"), positions


def sort(
    a: TensorLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
    name: str | None = None,
) -> Tensor:
    """Sorted along an axis, or flattened and sorted. `kind` and `stable` change nothing."""
    return finished(_sorted(a, axis, descending)[0], name)


def argsort(
    a: TensorLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
    name: str | None = None,
) -> Tensor:
    """The int64 indices that would sort it. Ties keep their order, even if `descending`."""
    x = as_tensor(a)
    return finished(_sorted(ravel(x) if x.shape.rank == 0 else x, axis, descending)[1], name)


def lexsort(
    keys: Sequence[TensorLike] | Tensor, axis: int = -1, *, name: str | None = None
) -> Tensor:
    """The indices that sort by the last key, its ties by the one before, and so on."""
    if len(keys) == 0:
        raise TypeError("lexsort: needs at least one key")
    first, *others = keys
    order = argsort(first, axis)
    for key in others:
        step = argsort(take_along_axis(key, order, axis, mode="clip"), axis)
        order = take_along_axis(order, step, axis, mode="clip")
    return finished(order, name)


def top_k(
    x: TensorLike, k: int, axis: int = -1, *, largest: bool = True, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The `k` largest values, largest first, and their int64 indices; or else the smallest.

    NaN counts as the largest, and ties keep their order.
    """
    x = as_tensor(x)
    if largest:
        return _ordered("top_k", x, name, k=k, axis=axis)
    if x.dtype.kind != "f":
        values, positions = _ordered("top_k", ~x, name, k=k, axis=axis)
        return finished(~values, name), positions
    shape = _ordered("top_k", x, None, k=k, axis=axis)[0]
    count = extent_of("top_k", shape, axis)
    values, positions = (sliced(t, axis, 0, count) for t in _sorted(x, axis, False))
    return finished(values, name), finished(positions, name)


def _with_ranks_checked(a: TensorLike, kth: int | Sequence[int], axis: int | None) -> Tensor:
    x = ravel(a) if axis is None else as_tensor(a)
    extent = operand(extent_of("partition", x, axis or 0))
    for k in map(operand, _sizes(kth)):
        message = f"partition: kth is out of range for shape {x.shape}"
        x = checked(x, (extent > 0) & ((k < -extent) | (k >= extent)), ValueError, message)
    return x


def partition(
    a: TensorLike, kth: int | Sequence[int], axis: int | None = -1, *, name: str | None = None
) -> Tensor:
    """With element `kth` in its sorted place, and none larger before it or smaller after it."""
    x, axis = _with_ranks_checked(a, kth, axis), axis or 0
    if x.dtype.kind in "bc":
        return sort(x, axis, name=name)
    ranks = as_tensor([operand(k) for k in _sizes(kth)], int64)
    places = where(ranks < 0, ranks + operand(extent_of("partition", x, axis)), ranks)
    return record("partition", [x, places], name, axis=axis)


def argpartition(
    a: TensorLike, kth: int | Sequence[int], axis: int | None = -1, *, name: str | None = None
) -> Tensor:
    """Indices that would partition it. They sort it fully."""
    return argsort(_with_ranks_checked(a, kth, axis), axis, name=name)
