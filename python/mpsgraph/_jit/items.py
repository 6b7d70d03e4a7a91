"""Indexing and item assignment on traced arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._graph.tensor import Tensor
from . import masked
from .array import TracedArray, concrete, is_symbolic, leaves_of, map_leaves
from .memory import (
    View,
    check_writable,
    from_numpy,
    from_tensor,
    is_in_c_order,
    read,
    view_of,
    write,
)
from .trace import refusal
from .values import array_of, tensor_of
from .views import gathered


def _key_items(key: Any) -> tuple[Any, ...]:
    """The key's items: constants as they are, and the rest as traced arrays."""
    items = concrete(key if isinstance(key, tuple) else (key,))
    if any(type(item) is slice and is_symbolic(item) for item in items):
        raise refusal(
            "a slice whose bounds depend on data",
            "use mg.dynamic_slice, or index with start + np.arange(length)",
        )
    return tuple(
        array_of(item) if isinstance(item, list | tuple | Tensor) and is_symbolic(item) else item
        for item in items
    )


def _is_basic(item: Any) -> bool:
    if type(item) is TracedArray:
        return item._is_scalar and item.dtype.kind in "iu"
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_integer or item is None or item is ... or type(item) is slice


def _with_tensors(items: tuple[Any, ...]) -> Any:
    return map_leaves(lambda item: read(item) if type(item) is TracedArray else item, items)


def _basic(a: TracedArray, items: tuple[Any, ...]) -> tuple[TracedArray, bool]:
    """The view that a basic key selects, and whether NumPy gives a scalar for it instead."""
    key, fixed = _with_tensors(items), tuple(0 if is_symbolic(item) else item for item in items)
    has_ellipsis = any(item is ... for item in items)
    fixed += () if has_ellipsis else (...,)
    if a._is_windows and a._parent is not None and a._view and not is_symbolic(items):
        slide = a._view.on_numpy
        view = gathered(a._parent, lambda x: slide(x)[fixed])
        return view, not view.shape and not has_ellipsis
    view = view_of(
        a, View(lambda x: x[fixed], lambda t: t[key], lambda whole, part: whole.at[key].set(part))
    )
    view._is_dynamic |= is_symbolic(items)
    return view, not view.shape and not has_ellipsis


def get_item(a: TracedArray, key: Any) -> Any:
    items = _key_items(key)
    if all(map(_is_basic, items)):
        view, is_element = _basic(a, items)
        if not is_element:
            return view
        if view._is_concrete:
            return view._shadow[()]
        return from_tensor(read(view), a.dtype, is_scalar=True)
    if not is_symbolic((a, items)):
        return from_numpy(a._shadow[items])
    if masked.selects(items):
        return masked.get_item(a, items)
    is_known = len(items) == 1 and is_in_c_order((a, items))
    return from_tensor(
        read(a)[_with_tensors(items)], a.dtype, is_scalar=True, is_layout_known=is_known
    )


def _is_same_view(a: TracedArray, b: Any) -> bool:
    return (
        type(b) is TracedArray
        and a._storage is b._storage
        and not (a._is_dynamic or b._is_dynamic)
        and a._shadow.__array_interface__ == b._shadow.__array_interface__
    )


def set_item(a: TracedArray, key: Any, value: Any) -> None:
    items = _key_items(key)
    by_data = is_symbolic((a, items, value))
    check_writable(a, by_data=by_data)
    if not by_data:
        a._shadow[items] = concrete(value)
    elif any(type(leaf) is masked.Selected for leaf in leaves_of((items, value))):
        masked.set_item(a, items, value)
    elif not (all(map(_is_basic, items)) and _is_same_view(_basic(a, items)[0], value)):
        # The test above spares `a[key] += b` from storing its result twice.
        write(a, read(a).at[_with_tensors(items)].set(tensor_of(value, a.dtype)))


class Flat:
    """`array.flat`."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return (self._array[index] for index in np.ndindex(self._array.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._array.flatten(), dtype)

    def __eq__(self, other: object) -> Any:
        return self._array.flatten() == other

    def __ne__(self, other: object) -> Any:
        return self._array.flatten() != other

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.flatten()
        values = array_of(value)
        flat[key] = np.resize(values, np.shape(flat[key])) if values.ndim else value
        self._array[...] = flat.reshape(self._array.shape)
