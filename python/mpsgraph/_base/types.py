"""Element types, and which float is meant where none is named."""

from __future__ import annotations

import builtins
import enum
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core


class _Facts(NamedTuple):
    kind: str
    itemsize: int
    real: str
    complex: str
    compute: str
    digits: int


_FACTS = {row[0]: _Facts(*row[1:]) for row in _core.describe_dtypes()}


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. It equals NumPy's spellings of it, and `np.dtype` accepts it."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in _FACTS:
            raise TypeError(f"there is no data type {self.name!r}; there are {', '.join(_FACTS)}")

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
        return _FACTS[self.name].itemsize

    @property
    def kind(self) -> str:
        """NumPy's kind: "b", "i", "u", "f" (bfloat16 too) or "c"."""
        return _FACTS[self.name].kind

    @property
    def real(self) -> DType:
        """The type of a complex number's parts. Any other type gives itself."""
        return DTYPES[_FACTS[self.name].real]

    @property
    def complex(self) -> DType:
        """complex128 for float64 and complex128, and otherwise complex64."""
        return DTYPES[_FACTS[self.name].complex]

    @property
    def compute(self) -> DType:
        """The type of intermediate results: float32 for a 16-bit float, and otherwise itself."""
        return DTYPES[_FACTS[self.name].compute]

    @property
    def digits(self) -> int:
        """The bits of a float's significand, or of a complex number's parts. Otherwise 0."""
        return _FACTS[self.name].digits

    @property
    def is_double(self) -> builtins.bool:
        """Whether it is float64 or complex128, which Metal lacks."""
        return _FACTS[self.name].real == "float64"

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

DTYPES = {name: DType(name) for name in _FACTS}
bool_, bfloat16 = DTYPES["bool"], DTYPES["bfloat16"]
int8, int16, int32, int64 = (DTYPES[f"int{bits}"] for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DTYPES[f"uint{bits}"] for bits in (8, 16, 32, 64))
float16, float32, float64 = (DTYPES[f"float{bits}"] for bits in (16, 32, 64))
complex64, complex128 = DTYPES["complex64"], DTYPES["complex128"]


class Precision(enum.Enum):
    """What becomes of NumPy's float64 and complex128 while ops are recorded."""

    GRAPH = enum.auto()  # they are narrowed, unless the user names them
    NUMPY = enum.auto()  # they are kept
    FLOAT32 = enum.auto()  # they are narrowed, even if the user names them


GRAPH, NUMPY, FLOAT32 = Precision.GRAPH, Precision.NUMPY, Precision.FLOAT32
PRECISION = ContextVar("precision", default=GRAPH)


@contextmanager
def precision(chosen: Precision) -> Iterator[None]:
    """What this thread records meanwhile has that precision."""
    token = PRECISION.set(chosen)
    try:
        yield
    finally:
        PRECISION.reset(token)


def precision_named(name: str | None) -> Precision:
    """What a front end's `precision=` asks for."""
    if name is not None and not (isinstance(name, str) and name == "float32"):
        raise ValueError(f'precision is "float32" or None, not {name!r}')
    return NUMPY if name is None else FLOAT32


def default_float() -> DType:
    """The type of a float for which none is named, where NumPy would use float64."""
    return float64 if PRECISION.get() is NUMPY else float32


def _numpy_name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) and dtype in _FACTS else _name_of(np.dtype(dtype))


@functools.lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return str(dtype.name)


def _as_single(dtype: DType) -> DType:
    return {"float64": float32, "complex128": complex64}.get(dtype.name, dtype)


def as_dtype(dtype: DTypeLike) -> DType:
    """The type that a user named, which means what it means in NumPy."""
    if isinstance(dtype, DType):
        name = dtype.name
    else:
        name = "None" if dtype is None else _numpy_name(dtype)
    named = DTYPES.get(name) or DType(name)  # the one instance: ops compare types by identity
    return _as_single(named) if PRECISION.get() is FLOAT32 else named


def nearest(dtype: np.dtype[Any]) -> DType:
    """Our type of that name. A long double gives float64 or complex128."""
    name = _name_of(dtype)
    return DTYPES.get(name) or {"f": float64, "c": complex128}.get(dtype.kind) or DType(name)


def narrowed(dtype: np.dtype[Any] | type) -> DType:
    """The type of a value that has `dtype` in NumPy, if the user names none."""
    own = nearest(np.dtype(dtype))
    return own if PRECISION.get() is NUMPY else _as_single(own)


def is_double(value: Any) -> builtins.bool:
    """Whether it is a tensor, data or a spec of ours in float64 or complex128, or holds one."""
    if isinstance(value, list | tuple):
        return any(type(item) not in (int, float) and is_double(item) for item in value)
    dtype = getattr(value, "dtype", None)
    return type(dtype) is DType and dtype.is_double and not getattr(value, "_is_weak", False)


def widened_by(values: Any) -> AbstractContextManager[None]:
    """Meanwhile arrays and numbers keep all their digits, if `is_double(values)`."""
    return precision(NUMPY if is_double(values) else PRECISION.get())
