"""How results are compared with a reference, within a tolerance that suits the type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg

Array: TypeAlias = "NDArray[Any]"
# Raises if the device is wrong. Returns False if there was nothing to compare the results with,
# or a measurement for the report.
Check: TypeAlias = Callable[[mg.Device], "bool | str | None"]

# (rtol, atol). Other types must be exact.
TOLERANCES = {
    "float32": (2e-6, 2e-6),
    "complex64": (1e-5, 1e-5),
    "float16": (2e-3, 2e-3),
    "bfloat16": (1.6e-2, 1.6e-2),
    "float64": (1e-14, 1e-14),
    "complex128": (5e-14, 5e-14),
}
NARROWED = {"float64": "float32", "complex128": "complex64"}


class Mismatch(AssertionError):
    """A device gave a wrong result."""


class Skipped(Exception):
    """A check does not apply to a device."""


def require(holds: object, otherwise: str) -> None:
    """Like `assert`, which Python may be told to skip."""
    if not holds:
        raise Mismatch(otherwise)


def listed(results: Any) -> list[Any]:
    """One result or several, as a list."""
    return list(results) if isinstance(results, list | tuple) else [results]


def is_inexact(array: Array) -> bool:
    """Whether it holds floats or complex numbers."""
    return array.dtype.name in TOLERANCES


def widened(array: Array) -> Array:
    """Floats in 64 bits, in which a reference's own rounding is negligible."""
    if not is_inexact(array):
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def assert_matches(
    result: Any,
    reference: Any,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    wide: bool = False,
) -> None:
    """Raises `Mismatch` unless they have the same type, shape and values.

    A float64 reference stands for a float32 result, unless `wide` is true.
    """
    actual, expected = np.asarray(result), np.asarray(reference)
    dtype = expected.dtype.name if wide else NARROWED.get(expected.dtype.name, expected.dtype.name)
    require(
        (actual.dtype.name, actual.shape) == (dtype, expected.shape),
        f"gave {actual.dtype.name}{list(actual.shape)} for {dtype}{list(expected.shape)}",
    )
    if dtype in TOLERANCES:
        rtol = TOLERANCES[dtype][0] if rtol is None else rtol
        atol = TOLERANCES[dtype][1] if atol is None else atol
        with np.errstate(all="ignore"):
            actual, expected = widened(actual), widened(expected.astype(dtype))
            wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
        how = f" by more than rtol={rtol:g}, atol={atol:g}"
    else:
        wrong, how = np.asarray(actual != expected), ""
    if wrong.any():
        places = [tuple(map(int, place)) for place in np.argwhere(wrong)[:4]]
        examples = "; ".join(f"at {list(at)} {actual[at]} for {expected[at]}" for at in places)
        raise Mismatch(f"{wrong.sum()} of {actual.size} differ{how}: {examples}")
