"""Indexing and item assignment."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from .._graph.tensor import Tensor
from . import _layout, _masked
from ._array import concrete, is_symbolic, map_leaves, ndarray
from ._memory import check_writable, from_tensor, read, values, view_of, write
from ._order import layout_of
from ._recording import current, user_line
from ._storage import Derived
from ._values import array_of, tensor_of
from ._views import viewed

_BY_DATA = "use mg.dynamic_slice, or index with start + np.arange(length)"


def _bound(bound: Any) -> Any:
    if type(bound) is ndarray:
        return values(bound, "a slice whose bounds depend on data", _BY_DATA, "size")[()]
    return bound


def _known(item: Any) -> Any:
    """An integer whose value is at hand, as Python's. A jitted function must not rely on that."""
    if type(item) is ndarray and item._is_scalar and item.dtype.kind in "iu":
        number = (
            None
            if current().is_explicit or item._storage.data is None
            else _core.as_number(item._storage.data)
        )
        return item if number is None else number
    return item


def _key_items(key: Any) -> tuple[Any, ...]:
    """The key's items: constants as they are, and the rest as arrays."""
    items = map(_known, concrete(key if isinstance(key, tuple) else (key,)))
    return tuple(
        map_leaves(_bound, item)
        if type(item) is slice
        else array_of(item)
        if isinstance(item, list | tuple | Tensor) and is_symbolic(item)
        else item
        for item in items
    )


def _is_basic(item: Any) -> bool:
    if type(item) is ndarray:
        return item._is_scalar and item.dtype.kind in "iu"
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_integer or item is None or item is ... or type(item) is slice


def _with_tensors(items: tuple[Any, ...]) -> Any:
    return map_leaves(lambda item: read(item) if type(item) is ndarray else item, items)


def _as_view(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return items if any(item is ... for item in items) else (*items, ...)


def _pinned(scalar: ndarray) -> ndarray:
    """Its present value, since `scalar[...] = value` gives it another storage."""
    twin = object.__new__(ndarray)
    vars(twin).update(vars(scalar))
    return twin


def _at_data(a: ndarray, items: tuple[Any, ...]) -> ndarray:
    """The view at a position that depends on data."""
    place, line = a._place, user_line()
    items = tuple(_pinned(item) if type(item) is ndarray else item for item in items)

    def with_each(index: Any) -> Any:
        key = tuple(index(item) if type(item) is ndarray else item for item in _as_view(items))
        return lambda root: _layout.windowed(root, place)[key]

    def on_numpy(root: Any) -> Any:
        take = with_each(operator.index)
        try:
            return take(root)
        except IndexError as error:
            raise IndexError(f"index ({line[0]}:{line[1]}): {error}") from None

    def put(whole: Tensor, part: Tensor) -> Tensor:
        return _layout.put(
            whole, place, _layout.get(whole, place).at[_with_tensors(items)].set(part)
        )

    storage = Derived(
        a._storage,
        on_numpy,
        lambda whole: _layout.get(whole, place)[_with_tensors(items)],
        put,
        with_each(lambda _: 0),
    )
    return view_of(a, None, storage)


def _basic(a: ndarray, items: tuple[Any, ...]) -> ndarray:
    if is_symbolic(items):
        return _at_data(a, items)
    view: ndarray = viewed(lambda x: x[_as_view(items)], a)
    return view


def _in_miniature(item: Any) -> Any:
    """An item of the same kind that suits an axis of any extent."""
    if isinstance(item, list | tuple | range):
        return np.asarray(item)
    return slice(None) if type(item) is slice else 0 if type(item) is int else item


def get_item(a: ndarray, key: Any) -> Any:
    items = _key_items(key)
    if a._selection is not None and (found := _masked.get_of_selection(a, items)) is not None:
        return found
    a._resolved()
    if all(map(_is_basic, items)):
        view = _basic(a, items)
        if view._shape or any(item is ... for item in items):
            return view
        return from_tensor(read(view), a.dtype, is_scalar=True)
    if _masked.selects(items) and (found := _masked.get_item(a, items)) is not None:
        return found
    tensor = read(a)[_with_tensors(items := _masked.with_positions(a, items))]
    key = tuple(map(_in_miniature, items))
    like = layout_of(tuple(tensor.shape), operator.getitem, (a, key), {}, len(items) == 1)
    return from_tensor(tensor, a.dtype, is_scalar=True, like=like)


def _is_same(a: ndarray, b: Any) -> bool:
    is_plain = type(b) is ndarray and b._selection is None
    return is_plain and a._storage is b._storage and a._place == b._place


def set_item(a: ndarray, key: Any, value: Any) -> None:
    items = _key_items(key)
    if _masked.set_item(a, items, value):
        return
    check_writable(a, by_data=True)
    if not all(map(_is_basic, items)) or is_symbolic(items):
        write(a, read(a).at[_with_tensors(items)].set(tensor_of(value, a.dtype)))
    elif not _is_same(view := _basic(a, items), value):  # as it is after `a[key] += b`
        write(view, _layout.spread(tensor_of(value, a.dtype), view._shape))


class Flat:
    """`array.flat`."""

    def __init__(self, array: ndarray) -> None:
        self._array = array
        self._next = 0

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._next >= len(self):
            raise StopIteration
        self._next += 1
        return self._array[np.unravel_index(self._next - 1, self._array.shape)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._array.flatten(), dtype)

    def __eq__(self, other: object) -> Any:
        return self._array.flatten() == other

    def __ne__(self, other: object) -> Any:
        return self._array.flatten() != other

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key]

    def copy(self) -> Any:
        return self._array.flatten()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.flatten()
        given = array_of(value)
        flat[key] = np.resize(given, np.shape(flat[key])) if given.ndim else value
        self._array[...] = flat.reshape(self._array.shape)
