"""Element types."""

from __future__ import annotations

import builtins
import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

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
