"""The one kind of cache."""

from __future__ import annotations

import atexit
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")

# What a graph, a kernel, a session or a jitted function keeps besides what it used last.
OWN_BYTES = 1 << 30
# What the process keeps of things that nobody holds any more, for each kind of them.
SHARED_BYTES = 256 << 20

_shared: weakref.WeakSet[Cache[Any]] = weakref.WeakSet()


class Cache(Generic[_Value]):
    """Drops what was used longest ago, when an addition takes it past a count or a size in bytes.

    A shared cache belongs to the process. Any other has more room, and always keeps its newest
    value, however large. So does a shared one whose values are `in_use` by running code.
    Each step here is atomic, so threads need no lock, which a fork could leave held.
    """

    def __init__(
        self,
        count: int,
        size_of: Callable[[_Value], int],
        shared: bool = False,
        in_use: bool = False,
    ) -> None:
        self._values: OrderedDict[Hashable, _Value] = OrderedDict()
        self._count, self._size_of, self._is_in_use = count, size_of, in_use or not shared
        if shared:
            _shared.add(self)

    def get(self, key: Hashable) -> _Value | None:
        """The value, or None."""
        try:
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            return None

    def put(self, key: Hashable, value: _Value) -> _Value:
        """Keeps the value in place of any other for that key, and returns it."""
        self._values.pop(key, None)
        self._values[key] = value
        room = OWN_BYTES + self._size_of(value) if self._is_in_use else SHARED_BYTES
        for count, (key, kept) in enumerate(reversed(self._values.copy().items())):
            if count < self._count and (size := self._size_of(kept)) <= room:
                room -= size
            else:
                self._values.pop(key, None)
        return value

    def values(self) -> list[_Value]:
        """All that it holds."""
        return list(self._values.copy().values())

    def clear(self) -> None:
        """Drops everything."""
        self._values.clear()


@atexit.register
def clear_shared() -> None:
    """Empties the process's own caches."""
    for cache in list(_shared):
        cache.clear()
