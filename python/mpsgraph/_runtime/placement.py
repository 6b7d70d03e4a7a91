"""Chooses the device for what holds float64, which Metal lacks."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

from .. import _core
from .._base.callers import call_site
from .._base.options import HostWarning
from .._base.types import DTYPES, DType
from .device import Device, DeviceLike

# Python's record of the warnings shown, so that a line in a loop is reported once.
_shown: dict[Any, Any] = {}


class Double(NamedTuple):
    """Where float64 or complex128 first arises. `line` is "file:line", or empty."""

    dtype: DType
    what: str
    line: str

    def __str__(self) -> str:
        where = f" at {self.line}" if self.line else ""
        return f"Metal has no {self.dtype}, which first arises in {self.what}{where}"


def has_float64(device: Device) -> bool:
    """Whether it has float64 and complex128."""
    return device.kind != "metal"


def first_double(program: _core.Program) -> Double | None:
    """None if it has neither type."""
    if (node := program.first_double()) is None:
        return None
    function, name, line = node.origin
    dtype = next(DTYPES[dtype] for dtype, _ in node.outputs if DTYPES[dtype].is_double)
    return Double(dtype, f"{function} {name!r}" if name else function, line)


class Placement:
    """Places all the programs of one graph, function or model, and warns once for them.

    `advice` completes "To stay on the GPU, ...".
    """

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._has_warned = False

    def of_program(
        self, program: _core.Program, device: DeviceLike, preferred: Device | None = None
    ) -> Device:
        """`device` if the user named one. Otherwise the preferred one, or the CPU if it must be."""
        wanted = Device(preferred if device is None else device)
        double = None if has_float64(wanted) else first_double(program)
        return wanted if double is None else self._instead(wanted, device is not None, double)

    def _instead(self, wanted: Device, is_named: bool, double: Double) -> Device:
        advice = f'To stay on the GPU, {self._advice}. To choose the CPU, pass device="cpu"'
        if is_named:
            raise TypeError(f"{double}, so this cannot be on {wanted}. {advice}")
        if not self._has_warned:
            file, _, number = double.line.rpartition(":")
            line = int(number) if number.isdecimal() and len(number) < 10 else 0
            message = f"{double}, so this is on the CPU. {advice}"
            warnings.warn_explicit(message, HostWarning, file or "<unknown>", line, registry=_shown)
            self._has_warned = True
        return Device("cpu")


def device_for_data(dtype: DType, device: DeviceLike, what: str) -> Device:
    """As `Placement.of_program`, for new data of that type."""
    wanted = Device(device)
    if has_float64(wanted) or not dtype.is_double:
        return wanted
    placement = Placement(
        f"make it with dtype=mg.{'complex64' if dtype.kind == 'c' else 'float32'}"
    )
    return placement._instead(wanted, device is not None, Double(dtype, what, call_site(what)[1]))
