"""Reading data as Python reads an array: as a number, by index, in a format or a comparison."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

_NUMBERS = (int, float, complex, np.generic)


class HostValues:
    """What follows from `shape` and `__array__`. There is no arithmetic: it would leave the GPU."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

        def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...

    def item(self) -> Any:
        """Its one element, as a Python number."""
        if math.prod(self.shape) != 1:
            raise TypeError(f"only data of one element is a number; this has shape {self.shape}")
        return self.__array__().item()

    def tolist(self) -> Any:
        """The values as nested lists."""
        return self.__array__().tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("data of rank 0 has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        # A write to the part would be lost wherever NumPy gets a copy, so none is allowed.
        values = self.__array__().view()
        values.flags.writeable = False
        return values[key]

    def __iter__(self) -> Iterator[Any]:
        rows: Iterator[Any] = iter(self[...])
        return rows

    def _compared(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        if isinstance(other, HostValues):
            return compare(self.__array__(), other.__array__())
        return compare(self.__array__(), other) if isinstance(other, _NUMBERS) else NotImplemented

    def __lt__(self, other: Any) -> Any:
        return self._compared(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._compared(operator.le, other)

    def __gt__(self, other: Any) -> Any:
        return self._compared(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._compared(operator.ge, other)

    # Two pieces of data are equal only if they are one object, so that lists and dicts find them.
    def __eq__(self, other: Any) -> Any:
        return self.__array__() == other if isinstance(other, _NUMBERS) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self.__array__() != other if isinstance(other, _NUMBERS) else NotImplemented

    __hash__ = object.__hash__
