"""Inputs for the checks, and how their results are judged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._base.types import DTYPES
from .._io.drawing import describe_type
from .._runtime.device import Device

Array: TypeAlias = "NDArray[Any]"
# Raises if the device is wrong. Returns False if there was nothing to compare the results with.
Check: TypeAlias = Callable[[Device], "bool | None"]

# Relative to each value plus the typical value. Other types must be exact.
TOLERANCES = {"float32": 2e-5, "complex64": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


class Mismatch(Exception):
    """A device gave a wrong result."""


def require(holds: object, otherwise: str) -> None:
    """Like `assert`, which Python may be told to skip."""
    if not holds:
        raise Mismatch(otherwise)


def sample(
    shape: Sequence[int], dtype: str = "float32", low: float = -3, high: float = 3, seed: int = 0
) -> Array:
    """Repeatable values between `low` and `high`; an unsigned type's are moved up to 0."""
    kind = DTYPES[dtype].dtype
    real, imaginary = np.random.default_rng(seed).uniform(low, high, (2, *shape))
    if kind.kind == "b":
        return np.asarray(real > (low + high) / 2)
    if kind.kind in "iu":
        return np.asarray(np.floor(real) - (min(low, 0) if kind.kind == "u" else 0)).astype(kind)
    return np.asarray(real + 1j * imaginary if kind.kind == "c" else real).astype(kind)


def widened(array: Array) -> Array:
    """Floats in 64 bits, in which NumPy's own rounding is negligible."""
    if array.dtype.name not in TOLERANCES:
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def compare(result: Any, reference: Any, source: str = "NumPy", slack: float = 1) -> None:
    """Raises `Mismatch` unless the result is the reference's, within `slack` tolerances."""
    actual, expected = np.asarray(result), np.asarray(reference)
    name = actual.dtype.name
    tolerance = TOLERANCES.get(name, 0) * slack
    actual, expected = widened(actual), widened(expected)
    require(
        (actual.dtype, actual.shape) == (expected.dtype, expected.shape),
        f"gave {describe_type(name, actual.shape)}, "
        f"but {source} {describe_type(expected.dtype, expected.shape)}",
    )
    if tolerance:
        finite = np.abs(expected[np.isfinite(expected)])
        typical = max(1.0, float(np.median(finite))) if finite.size else 1.0
        wrong = ~np.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)
    else:
        wrong = actual != expected
    places = [tuple(map(int, place)) for place in np.argwhere(wrong)[:4]]
    examples = "; ".join(f"at {list(at)} {actual[at]} for {expected[at]}" for at in places)
    require(not places, f"{np.sum(wrong)} of {actual.size} differ from {source}: {examples}")
