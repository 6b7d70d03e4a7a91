"""Element types, shapes and tensor specifications."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

import numpy as np

from ._extent import Extent

# As in csrc/graph/types.h, which enforces them.
MAX_RANK, MAX_ELEMENTS, MAX_BYTES = 16, 2**31 - 1, 2**32 - 1

_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "complex64"),
)


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. It equals NumPy's spellings of it, and `np.dtype` accepts it."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in _NAMES:
            raise TypeError(f"there is no data type {self.name!r}; there are {', '.join(_NAMES)}")

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype."""
        if self.name == "bfloat16":
            import ml_dtypes

            dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return dtype
        return np.dtype(self.name)

    @property
    def itemsize(self) -> int:
        """Bytes per element."""
        return 2 if self.name == "bfloat16" else self.dtype.itemsize

    @property
    def kind(self) -> str:
        """NumPy's kind: "b", "i", "u", "f" (bfloat16 too) or "c"."""
        return "f" if self.name == "bfloat16" else self.name[0]

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, DType):
            return self.name == other.name
        try:
            return other is not None and _numpy_name(other) == self.name
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"mpsgraph.{self.name}"


DTypeLike: TypeAlias = "DType | np.dtype[Any] | type | str"

DTYPES = {name: DType(name) for name in _NAMES}
bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64 = (DTYPES[n] for n in _NAMES[:9])
float16, bfloat16, float32, complex64 = (DTYPES[name] for name in _NAMES[9:])


def _numpy_name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) and dtype in _NAMES else _name_of(np.dtype(dtype))


@functools.lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return str(dtype.name)


def as_dtype(dtype: DTypeLike) -> DType:
    """The type that a user named. Python's `float` and `complex` mean the widest that we have."""
    if isinstance(dtype, DType):
        return DTYPES[dtype.name]  # ops compare types by identity
    if dtype is float or dtype is complex:
        return float32 if dtype is float else complex64
    name = _numpy_name(dtype) if dtype is not None else "None"
    if name in ("float64", "complex128"):
        raise TypeError(f"there is no {name}, since Metal has none; use {narrowed(name)}")
    return DTYPES.get(name) or DType(name)


def narrowed(dtype: DTypeLike) -> DType:
    """Like `as_dtype`, but a wider float or complex type gives float32 or complex64."""
    if isinstance(dtype, DType):
        return dtype
    name = _numpy_name(dtype)
    if name in DTYPES:
        return DTYPES[name]
    return {"f": float32, "c": complex64}.get(np.dtype(name).kind) or DType(name)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Shape:
    """Extents that iterate, index and compare like a tuple. An unknown one equals -1.

    `Shape(None)` has an unknown rank, and then only compares.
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
    def is_dynamic(self) -> builtins.bool:
        """Whether the rank or any extent is unknown."""
        return self.dims is None or -1 in self.dims

    @property
    def rank(self) -> int | None:
        """The number of axes, or None if that is unknown."""
        return None if self.dims is None else len(self.dims)

    @property
    def size(self) -> int:
        """The number of elements, or -1 if that is unknown."""
        return -1 if self.is_dynamic else math.prod(self)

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
        return self._ranked().index(extent)

    def count(self, extent: int) -> int:
        """How many axes have this extent."""
        return self._ranked().count(extent)

    def __add__(self, other: Iterable[int]) -> tuple[int, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[int]) -> tuple[int, ...]:
        return (*other, *self)

    def __eq__(self, other: object) -> builtins.bool:
        return self.dims == (other.dims if isinstance(other, Shape) else other)

    def __lt__(self, other: Iterable[int]) -> builtins.bool:
        return tuple(self) < tuple(other)

    def __le__(self, other: Iterable[int]) -> builtins.bool:
        return tuple(self) <= tuple(other)

    def __gt__(self, other: Iterable[int]) -> builtins.bool:
        return tuple(self) > tuple(other)

    def __ge__(self, other: Iterable[int]) -> builtins.bool:
        return tuple(self) >= tuple(other)

    def __hash__(self) -> int:
        return hash(self.dims)

    def __str__(self) -> str:
        return "(any rank)" if self.dims is None else str(self.dims)

    def __repr__(self) -> str:
        return f"Shape({self.dims})"


ShapeLike: TypeAlias = "Shape | Iterable[int | None] | int"


def _checked_extent(extent: Any) -> int:
    if isinstance(extent, Extent):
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
        return -1 if self.shape.is_dynamic else self.shape.size * self.dtype.itemsize
