"""NumPy's indexing and item assignment on tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._base.shapes import described
from .._base.types import bool_
from .._graph.extent import Extent
from .._graph.promotion import _holds_tensors, as_tensor
from .._graph.record import record
from .._graph.tensor import Tensor
from ._compose import LARGEST, as_size, checked, extent_of, operand
from ._selections import EVERYTHING, Basic, Masked, Points, axes_where, combined, signed_axes


class _Index:
    """The positions on one axis."""

    def __init__(self, tensor: Tensor, may_repeat: bool = True) -> None:
        self.tensor = tensor
        self.may_repeat = may_repeat


class _Mask:
    """One of the axes that a bool array or tensor covers."""

    def __init__(self, mask: Any, axis: int) -> None:
        self.mask = mask
        self.axis = axis  # of the mask


def as_indices(indices: Any, extent: int = -1, axis: int = 0) -> Tensor:
    """The indices as a tensor. Constant ones must be in range, if the extent is known."""
    if _holds_tensors(indices):
        return as_tensor(indices)
    array = np.asarray(indices)
    if array.size == 0:
        return as_tensor(array, "int64")
    if described(extent) >= 0 and array.dtype.kind in "iu":
        for index in int(array.min()), int(array.max()):
            if not -extent <= index < extent:
                raise IndexError(
                    f"index {index} is out of range for axis {axis} of extent {extent}"
                )
    return as_tensor(indices)


def _parse_item(item: Any) -> list[Any]:
    """One entry per axis that the item covers or adds. Integer arrays stay as they are."""
    if item is None or item is ... or isinstance(item, slice | Extent):
        return [item]
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return [max(-LARGEST, min(operator.index(item), LARGEST - 1))]
    array = as_tensor(item) if _holds_tensors(item) else np.asarray(item)
    if isinstance(item, list | tuple | range) and isinstance(array, np.ndarray) and not array.size:
        array = array.astype(np.int64)
    if array.dtype.kind == "b":
        return [_Mask(array, axis) for axis in range(max(array.ndim, 1))]
    if array.dtype.kind not in "iu":
        raise IndexError(
            "an index is made of integers, slices, ..., None and integer or bool arrays, "
            f"not {type(item).__name__} of {array.dtype}"
        )
    return [array]


def _adds_axis(item: Any) -> bool:
    return item is None or (isinstance(item, _Mask) and item.mask.ndim == 0)


def _parse(x: Tensor, key: Any, mode: str) -> tuple[Tensor, list[Any]]:
    """The key's items, checked against x. A bool scalar is a mask on a new axis of x."""
    given = key if isinstance(key, tuple) else (key,)
    items = [entry for item in given for entry in _parse_item(item)]
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    count = sum(item is not ... and not _adds_axis(item) for item in items)
    if x.shape.rank is not None and count > x.ndim:
        raise IndexError(f"{count} indices are too many for shape {x.shape}")
    covering = [i for i, item in enumerate(items) if item is not None]
    axes = dict(zip(covering, signed_axes([items[i] for i in covering]), strict=True))
    if scalars := [i for i in covering if _adds_axis(items[i])]:
        x = record("expand_dims", [x], axes=[axes[i] for i in scalars])
        for i in scalars:
            items[i] = _Mask(items[i].mask[None], 0)
    for i, axis in axes.items():
        item = items[i]
        if isinstance(item, _Mask):
            extent, covered = extent_of("index", x, axis), item.mask.shape[item.axis]
            message = f"a mask of shape {item.mask.shape} does not match shape {x.shape}"
            x = checked(x, operand(extent) != operand(covered), IndexError, message)
        elif isinstance(item, np.ndarray) and mode == "raise":
            is_distinct = item.size > 0 and item.min() >= 0 and np.unique(item).size == item.size
            items[i] = _Index(as_indices(item, extent_of("index", x, axis), axis), not is_distinct)
        elif isinstance(item, Tensor | np.ndarray):
            items[i] = _Index(as_indices(item))
    return x, items


def _positions(mask: Any, count: int | None) -> list[Tensor]:
    """The coordinates of a mask's true elements, of which there must be `count`."""
    if isinstance(mask, np.ndarray):
        return [as_tensor(coordinates) for coordinates in np.nonzero(mask)]
    if count is None and mask.graph is not None:
        raise TypeError(
            "the size of x[mask] depends on the data: use x[mg.nonzero(mask, size=...)] or "
            "mg.where(mask, ...), or update with x[mask] = value or x.at[mask]"
        )
    found = mask.sum()
    rows = record("nonzero", [mask], size=as_size(found) if count is None else count)
    if count is not None:
        message = "the number of values differs from the number of true elements in the mask"
        rows = checked(rows, found != count, ValueError, message)
    return [record("select", [rows], axis=1, index=axis) for axis in range(mask.ndim)]


def _without_masks(items: list[Any], count: int | None = None) -> list[Any]:
    result = []
    for item in items:
        if not isinstance(item, _Mask):
            result.append(item)
        elif item.axis == 0:
            result += [_Index(positions, False) for positions in _positions(item.mask, count)]
    return result


def _are_apart(items: list[Any]) -> bool:
    """Whether something separates the arrays and integers, whose shape NumPy then puts first."""
    places = [i for i, item in enumerate(items) if isinstance(item, _Index | _Mask | int)]
    return places[-1] - places[0] >= len(places)


def _basic_part(items: list[Any]) -> Basic:
    return Basic([EVERYTHING if isinstance(item, _Index | _Mask) else item for item in items])


def _remaining(items: list[Any], kind: type) -> dict[int, Any]:
    """The items of a kind, by their axis in what the basic part selects."""
    return axes_where([item for item in items if not isinstance(item, int)], kind)


def _selections(items: list[Any], mode: str) -> list[Basic | Points]:
    """The selections that make up a key without masks, the outer one first."""
    indices = [item for item in items if isinstance(item, _Index)]
    if not indices:
        return [Basic(items)]
    steps: list[Basic | Points]
    if all(index.tensor.shape.dims == () for index in indices):
        # Picking single positions first leaves the least to slice.
        by_axis = axes_where([item for item in items if item is not None], _Index)
        points = Points({axis: index.tensor for axis, index in by_axis.items()}, mode=mode)
        steps = [points, Basic([item for item in items if not isinstance(item, _Index)])]
    else:
        tensors = {axis: index.tensor for axis, index in _remaining(items, _Index).items()}
        _check_broadcast([index.tensor for index in indices])
        may_repeat = any(index.may_repeat for index in indices)
        steps = [_basic_part(items), Points(tensors, _are_apart(items), may_repeat, mode)]
    return [step for step in steps if isinstance(step, Points) or not step.is_whole]


def _check_broadcast(indices: list[Tensor]) -> None:
    shapes = [index.shape.dims or () for index in indices]
    try:
        np.broadcast_shapes(
            *(tuple(1 if described(n) < 0 else n for n in shape) for shape in shapes)
        )
    except ValueError:
        raise IndexError(f"indices of shapes {shapes} do not broadcast together") from None


def get_item(x: Tensor, key: Any, mode: str = "raise") -> Tensor:
    """`x[key]`."""
    x, items = _parse(x, key, mode)
    for selection in _selections(_without_masks(items), mode):
        x = selection.get(x)
    return x.copy()


def _updated(x: Tensor, items: list[Any], value: Tensor, combine: str, mode: str) -> Tensor:
    masks = [(axis, item) for axis, item in _remaining(items, _Mask).items() if item.axis == 0]
    count = None
    if len(masks) == 1 and not any(isinstance(item, _Index) for item in items):
        basic = _basic_part(items)
        part = basic.get(x)
        masked = Masked(as_tensor(masks[0][1].mask), masks[0][0], _are_apart(items))
        axis = masked.count_axis(part)
        count = value.shape[axis] if value.ndim >= -axis else 1
        if described(count) == 1:
            part = masked.update(part, value, combine)
            return part if basic.is_whole else basic.update(x, part, "set")
    outer, *inner = _selections(_without_masks(items, count), mode)
    if not inner:
        return outer.update(x, value, combine)
    return outer.update(x, inner[0].update(outer.get(x), value, combine), "set")


def _masked_at_any_rank(x: Tensor, mask: Tensor, value: Tensor, combine: str) -> Tensor:
    covered = record("shape", [mask])
    differs = record("shape", [x])[: covered.size] != covered
    x = checked(x, differs, IndexError, "the mask does not match the tensor's shape")
    # Reversing the axes lines the mask up with the leading ones.
    return record("where", [mask.T, combined(combine, x.T, value), x.T]).T


def with_item(x: Tensor, key: Any, value: Any, combine: str = "set", mode: str = "raise") -> Tensor:
    """`x` after `x[key] = value`, or after combining each value with what is there."""
    value = as_tensor(value, x.dtype)
    is_mask = isinstance(key, Tensor) and key.dtype is bool_
    if is_mask and None in (x.shape.rank, key.shape.rank) and value.shape.dims == ():
        return _masked_at_any_rank(x, key, value, combine)
    expanded, items = _parse(x, key, mode)
    result = _updated(expanded, items, value, combine, mode)
    if expanded.shape.rank != x.shape.rank:
        return record("reshape", [result], shape=x.shape)
    return result
