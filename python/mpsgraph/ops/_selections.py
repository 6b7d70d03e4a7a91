"""The three ways to select part of a tensor. An index is at most two, one inside the other."""

from __future__ import annotations

from typing import Any

from .._graph.extent import Extent
from .._graph.promotion import as_tensor
from .._graph.record import record
from .._graph.tensor import Tensor
from ._compose import LARGEST, window

EVERYTHING = slice(None)


def signed_axes(items: list[Any]) -> list[int]:
    """Each item's axis. Those after an ellipsis count from the end, so no rank is needed."""
    split = next((i for i, item in enumerate(items) if item is ...), len(items))
    return [i if i <= split else i - len(items) for i in range(len(items))]


def axes_where(items: list[Any], kind: type) -> dict[int, Any]:
    """The items of one kind, by axis."""
    pairs = zip(signed_axes(items), items, strict=True)
    return {axis: item for axis, item in pairs if isinstance(item, kind)}


def _is_everything(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def combined(combine: str, old: Tensor, value: Tensor) -> Tensor:
    """What an update leaves in place of `old`."""
    return value if combine == "set" else record(combine, [old, value])


def _spread(value: Tensor, selected: Tensor) -> Tensor:
    """The value in the shape of what it replaces. As in NumPy, it may have spare leading 1s."""
    given, wanted = value.shape._description, selected.shape._description
    if given is not None and wanted is not None:
        pairs = zip(reversed(given), [*reversed(wanted), *[1] * len(given)], strict=False)
        if any(have not in (1, -1, want) and want != -1 for have, want in pairs):
            raise ValueError(f"cannot assign a value of shape {given} to a part of shape {wanted}")
        if len(given) > len(wanted):
            value = record("squeeze", [value], axes=range(len(given) - len(wanted)))
    return record("broadcast_like", [value, selected])


def _as_slice(index: int) -> slice:
    if not isinstance(index, Extent):
        return slice(index, index + 1 or None)
    return slice(index, index.tensor + 1 + (index.tensor == -1) * LARGEST)


class Basic:
    """Integers, slices, new axes and an ellipsis."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    @property
    def is_whole(self) -> bool:
        return all(item is ... or _is_everything(item) for item in self.items)

    def _without(self, kind: type) -> list[Any]:
        return [item for item in self.items if not isinstance(item, kind)]

    def get(self, x: Tensor) -> Tensor:
        existing = self._without(type(None))
        slices = axes_where(existing, slice)
        if x.shape.rank is not None:
            slices = {axis: item for axis, item in slices.items() if not _is_everything(item)}
        if slices:
            x = record("index", [x], **window(slices))
        # The innermost first, so that the other axes keep their numbers.
        for axis, index in sorted(axes_where(existing, int).items(), key=lambda e: -abs(e[0])):
            x = record("select", [x], axis=axis, index=index)
        new_axes = list(axes_where(self._without(int), type(None)))
        return record("expand_dims", [x], axes=new_axes) if new_axes else x

    def update(self, x: Tensor, value: Tensor, combine: str) -> Tensor:
        old = self.get(x)
        value = combined(combine, old, _spread(value, old))
        if new_axes := list(axes_where(self._without(int), type(None))):
            value = record("squeeze", [value], axes=new_axes)
        existing = self._without(type(None))
        if integers := axes_where(existing, int):
            value = record("expand_dims", [value], axes=list(integers))
        slices = axes_where(existing, slice) | {a: _as_slice(i) for a, i in integers.items()}
        return record("index_update", [x, value], **window(slices))


class Points:
    """Integer tensors that broadcast together, on some axes."""

    def __init__(
        self,
        indices: dict[int, Tensor],
        leads: bool = False,
        may_repeat: bool = True,
        mode: str = "raise",
    ) -> None:
        self.indices = indices
        self.leads = leads  # whether their shape comes first in the result, rather than in place
        self.may_repeat = may_repeat
        self.mode = mode

    def _result_axes(self) -> list[int]:
        """Where the indices' shape stands in the result."""
        rank = max(index.ndim for index in self.indices.values())
        first = 0 if self.leads else next(iter(self.indices))
        start = first if first >= 0 else first + len(self.indices) - rank
        return list(range(start, start + rank))

    def get(self, x: Tensor) -> Tensor:
        axes, indices = list(self.indices), list(self.indices.values())
        if len(axes) == 1 and not self.leads:
            return record("take", [x, *indices], axis=axes[0], mode=self.mode)
        found = record("gather_nd", [_to_front(x, axes), *indices], axes=axes, mode=self.mode)
        return _from_front(found, self._result_axes())

    def update(self, x: Tensor, value: Tensor, combine: str) -> Tensor:
        axes, indices = list(self.indices), list(self.indices.values())
        last_wins = self.may_repeat and value.shape.dims != ()
        attrs: dict[str, Any] = {"combine": combine, "mode": self.mode, "last_wins": last_wins}
        value = _spread(value, self.get(x))
        if len(axes) == 1 and not self.leads and x.shape.rank and indices[0].ndim <= 1:
            line = [1] * x.ndim
            line[axes[0]] = indices[0].size
            if indices[0].ndim == 0:
                value = record("expand_dims", [value], axes=axes)
            at = record("reshape", indices, shape=line)
            return record("scatter_along_axis", [x, at, value], axis=axes[0], **attrs)
        inputs = [_to_front(x, axes), _to_front(value, self._result_axes()), *indices]
        return _from_front(record("scatter_nd", inputs, axes=axes, **attrs), axes)


def _to_front(x: Tensor, axes: list[int]) -> Tensor:
    front = list(range(len(axes)))
    return x if axes == front else record("move_axes", [x], source=axes, destination=front)


def _from_front(x: Tensor, axes: list[int]) -> Tensor:
    front = list(range(len(axes)))
    return x if axes == front else record("move_axes", [x], source=front, destination=axes)


class Masked:
    """One bool tensor, for updates that are the same wherever it is true."""

    def __init__(self, mask: Tensor, axis: int, leads: bool) -> None:
        self.mask = mask
        self.axis = axis  # the first that it covers
        self.leads = leads

    def count_axis(self, x: Tensor) -> int:
        """Where the number of true elements would stand in the selected shape, from its end."""
        first = 0 if self.leads else self.axis % x.ndim
        return first - (x.ndim - self.mask.ndim + 1)

    def update(self, x: Tensor, value: Tensor, combine: str) -> Tensor:
        first = self.axis % x.ndim
        covered = list(range(first, first + self.mask.ndim))
        shape = [n for axis, n in enumerate(x.shape) if axis not in covered]
        if value.ndim >= -(count_axis := self.count_axis(x)):
            value = record("squeeze", [value], axes=[count_axis])
        value = _spread(value, record("broadcast_to", [as_tensor(False)], shape=shape))
        value = record("broadcast_to", [value], shape=shape)  # refuses one that is larger
        value = record("expand_dims", [value], axes=covered)
        others = [axis for axis in range(x.ndim) if axis not in covered]
        mask = record("expand_dims", [self.mask], axes=others)
        return record("where", [mask, combined(combine, x, value), x])
