"""Shapes and tensor specifications."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

from .types import DType, DTypeLike, as_dtype, float32


class Symbolic:
    """A tensor or an extent, which has no value until a graph runs."""


class UnknownExtent(Symbolic):
    """What a `Shape` holds for an axis of a tensor whose length only a run can tell."""


def described(size: int) -> int:
    """The size if it is known while recording, and otherwise a plain -1."""
    return -1 if isinstance(size, Symbolic) else size


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Shape:
    """Extents that iterate, index and compare like a tuple. An unknown one equals -1.

    A shape compares as a description, in which every unknown extent is -1. `Shape(None)` has an
    unknown rank, and then only compares.
    """

    dims: tuple[int, ...] | None

    def __init__(self, dims: ShapeLike | None = ()) -> None:
        if isinstance(dims, Shape):
            dims = dims.dims
        elif dims is not None:
            given = dims if type(dims) is list or isinstance(dims, Iterable) else (dims,)
            dims = tuple([n if type(n) is int and n >= 0 else _checked_extent(n) for n in given])
        object.__setattr__(self, "dims", dims)

    @property
    def _description(self) -> tuple[int, ...] | None:
        return self.dims and tuple(map(described, self.dims))

    @property
    def is_dynamic(self) -> bool:
        """Whether the rank or any extent is unknown."""
        return self.dims is None or -1 in self

    @property
    def rank(self) -> int | None:
        """The number of axes, or None if that is unknown."""
        return None if self.dims is None else len(self.dims)

    @property
    def size(self) -> int:
        """The number of elements. If that is unknown it equals -1, as an unknown extent does."""
        is_description = self.dims is None or any(type(n) is int and n < 0 for n in self.dims)
        return -1 if is_description else math.prod(self)

    def _ranked(self) -> tuple[int, ...]:
        if self.dims is None:
            raise ValueError("the rank is unknown until a run; give the placeholder a shape")
        return self.dims

    def __len__(self) -> int:
        return len(self._ranked())

    def __iter__(self) -> Iterator[int]:
        return iter(self._ranked())

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[int, ...]: ...
    def __getitem__(self, index: int | slice) -> int | tuple[int, ...]:
        return self._ranked()[index]

    def index(self, extent: int) -> int:
        """The first axis with this extent."""
        return tuple(map(described, self)).index(described(extent))

    def count(self, extent: int) -> int:
        """How many axes have this extent."""
        return tuple(map(described, self)).count(described(extent))

    def __contains__(self, extent: int) -> bool:
        return described(extent) in map(described, self)

    def __add__(self, other: Iterable[int]) -> tuple[int, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[int]) -> tuple[int, ...]:
        return (*other, *self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple):
            other = tuple(map(described, other))
        return self._description == (other._description if isinstance(other, Shape) else other)

    def __lt__(self, other: Iterable[int]) -> bool:
        return tuple(self) < tuple(other)

    def __le__(self, other: Iterable[int]) -> bool:
        return tuple(self) <= tuple(other)

    def __gt__(self, other: Iterable[int]) -> bool:
        return tuple(self) > tuple(other)

    def __ge__(self, other: Iterable[int]) -> bool:
        return tuple(self) >= tuple(other)

    def __hash__(self) -> int:
        return hash(self.dims)

    def __copy__(self, memo: object = None) -> Shape:
        return self

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self._description,)

    def __str__(self) -> str:
        return "(any rank)" if self.dims is None else str(self._description)

    def __repr__(self) -> str:
        return f"Shape({self._description})"


ShapeLike: TypeAlias = "Shape | Iterable[int | None] | int"


def _checked_extent(extent: Any) -> Any:
    if isinstance(extent, UnknownExtent):
        return extent
    value = -1 if extent is None else operator.index(extent)
    if value < -1:
        raise ValueError(f"an extent is 0 or more, or -1 if it is unknown, not {value}")
    return value


@dataclass(frozen=True, init=False)
class TensorSpec:
    """A shape and an element type, without values."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: ShapeLike | None, dtype: DTypeLike = float32) -> None:
        object.__setattr__(self, "shape", Shape(shape))
        object.__setattr__(self, "dtype", as_dtype(dtype))

    @property
    def nbytes(self) -> int:
        """The size in bytes, or -1 if that is unknown."""
        size = self.shape.size
        return -1 if type(size) is int and size < 0 else size * self.dtype.itemsize
