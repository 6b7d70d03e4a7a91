"""Makes a case in float32 or complex64 into one in float64 or complex128."""

from __future__ import annotations

import dataclasses

import numpy as np

import mpsgraph as mg

from .cases import Case
from .compare import NARROWED, TOLERANCES, Array, is_inexact, widened


def has_float64(device: mg.Device | str) -> bool:
    """Whether the device computes in float64 and complex128."""
    return mg.Device(device).kind != "metal"


def needs_float64(case: Case) -> bool:
    """Whether only such a device can run it."""
    return case.float64 or any(array.dtype.name in NARROWED for array in case.inputs)


def can_widen(case: Case) -> bool:
    """Whether it has float inputs, all of 32 bits."""
    types = {array.dtype.name for array in case.inputs if is_inexact(array)}
    return case.widen and not case.slow and bool(types) and types <= set(NARROWED.values())


def _with_more_digits(array: Array) -> Array:
    """Values that use all of float32's digits get more, which a detour through float32 would lose.

    Round values stay as they are, and equal ones stay equal, since cases choose those on purpose.
    """
    if not is_inexact(array):
        return array
    parts = np.ravel(array).view(np.float32)
    is_round = parts.view(np.uint32) & 0xFF == 0
    with np.errstate(invalid="ignore"):
        wide = widened(parts) * np.where(is_round, 1, 1 + 2**-26 / 3)
    return wide.view(widened(array).dtype).reshape(array.shape)


def in_float64(case: Case) -> Case:
    """The same case with wider inputs. The tolerances that it states shrink with the defaults."""
    scale = TOLERANCES["float64"][0] / TOLERANCES["float32"][0]
    return dataclasses.replace(
        case,
        inputs=tuple(map(_with_more_digits, case.inputs)),
        rtol=case.rtol and case.rtol * scale,
        atol=case.atol and case.atol * scale,
    )
