"""The one case list, which pytest and `mpsgraph check` run on every device.

Each module here adds to it when it is imported, and is named after a family of ops. The exceptions
cut across families: `dtypes` (types), `dense` and `tiling` (sizes), `apple_*` and `questions`.

The list must load with NumPy alone. So take `torch`, `F` and `scipy` from this module, and call
them only inside a reference.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

import mpsgraph as mg

from ..compare import Array

Function: TypeAlias = Callable[..., Any]

bfloat16 = ml_dtypes.bfloat16
FLOATS = ["float32", "float16", "bfloat16"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
# Those that every device has.
ALL_DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64"]
# Empty, rank 0 and rank 5: every op meets them.
EDGE_SHAPES = [(2, 0, 3), (), (2, 1, 3, 2, 4)]
SPECIALS = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5], np.float32)


class _ImportedWhenCalled:
    """A dotted name in a library that may not be installed."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> _ImportedWhenCalled:
        if name.startswith("_"):
            raise AttributeError(name)
        return _ImportedWhenCalled(f"{self._path}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        library, *names = self._path.split(".")
        function: Any = functools.reduce(getattr, names, importlib.import_module(library))
        return function(*args, **kwargs)


torch, scipy = _ImportedWhenCalled("torch"), _ImportedWhenCalled("scipy")
F = torch.nn.functional


@dataclass(frozen=True)
class Case:
    """`ours` of placeholders must equal `reference` of the inputs, in shape, type and value."""

    name: str
    ours: Function
    reference: Function
    inputs: tuple[Array, ...]
    rtol: float | None = None  # for floats; the defaults depend on the type
    atol: float | None = None
    torch: bool = False  # whether `reference` takes PyTorch's tensors
    order: int = 0  # how many orders of gradients are compared
    dynamic: bool = True  # whether to try it with every extent unknown at recording
    any_rank: bool = False  # and with the rank unknown
    widen: bool = True  # whether to try it in float64 too, if its floats are float32
    float64: bool = False  # whether it asks for float64 itself, though no input has that type
    slow: bool = False  # whether pytest leaves it to `mpsgraph check` and to MPSGRAPH_FUZZ


@dataclass(frozen=True)
class Refusal:
    """`ours` must raise when it is recorded, or, with `at_run`, when it runs."""

    name: str
    ours: Function
    inputs: tuple[Array, ...]
    error: type[Exception] | tuple[type[Exception], ...]
    match: str
    at_run: bool = False


CASES: list[Case] = []
REFUSALS: list[Refusal] = []


def case(name: str, ours: Function, reference: Function, *inputs: Array, **options: Any) -> None:
    """Adds a `Case`. Either function may return several results."""
    CASES.append(Case(name, ours, reference, inputs, **options))


def torch_case(
    name: str, ours: Function, reference: Function, *inputs: Array, order: int = 1, **options: Any
) -> None:
    """Like `case`, but `reference` takes PyTorch tensors, with floats widened to 64 bits.

    Gradients by every float input are compared too, up to `order`.
    """
    case(name, ours, reference, *inputs, torch=True, order=order, **options)


def same(label: str, function: Function, *inputs: Array, **options: Any) -> None:
    """`function(xp, ...)` with `xp` as mpsgraph and as NumPy."""
    case(label, lambda *xs: function(mg, *xs), lambda *xs: function(np, *xs), *inputs, **options)


def refusal(name: str, ours: Function, *inputs: Array, **expectation: Any) -> None:
    """Adds a `Refusal`."""
    REFUSALS.append(Refusal(name, ours, inputs, **expectation))


def sample(
    shape: int | tuple[int, ...],
    dtype: DTypeLike = "float32",
    low: float = -3,
    high: float = 3,
    seed: int = 0,
) -> Array:
    """Repeatable values in [low, high); those below 0 are left out for unsigned types."""
    kind = np.dtype(dtype).kind
    rng: Any = np.random.default_rng(zlib.crc32(repr((shape, low, high, seed)).encode()))
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":
        return np.asarray(rng.integers(max(low, 0) if kind == "u" else low, high, shape), dtype)
    values = rng.uniform(low, high, shape)
    if kind == "c":
        values = values + 1j * rng.uniform(low, high, shape)
    return np.asarray(values).astype(dtype)


def extremes(dtype: str) -> Array:
    """An integer type's limits, their neighbours and the values around zero."""
    info = np.iinfo(dtype)
    small = [0, 1, 2, 7] + ([-1, -2, -7] if info.min else [])
    return np.array([info.min, info.min + 1, info.max - 1, info.max, *small], dtype)


def whole_range(shape: int | tuple[int, ...], dtype: str, seed: int = 0) -> Array:
    """Like `sample`, but every bit of an integer is random, so that no float could hold it."""
    if np.dtype(dtype).kind not in "iu":
        return sample(shape, dtype, seed=seed)
    return sample(shape, "int64", -(2**63), 2**63, seed).astype(dtype)


def load() -> None:
    """Fills `CASES` and `REFUSALS`."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
