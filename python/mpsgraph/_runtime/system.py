"""This machine and installation, as text."""

from __future__ import annotations

import platform

import numpy as np

from .. import _core
from .._base.limits import MAX_BYTES, MAX_ELEMENTS, MAX_RANK
from .._base.types import DTYPES
from .._base.version import VERSION
from .device import _KINDS, Device, default_device, devices

LIMITS = f"""The most that a tensor has, on every device:
  rank      {MAX_RANK}
  elements  {MAX_ELEMENTS:,}
  bytes     {MAX_BYTES:,}
  types     {" ".join(DTYPES)}"""


def is_hardware(device: Device) -> bool:
    """False for a device that says in its name that software imitates it."""
    return "(no GPU)" not in device.name


def describe_software() -> str:
    """The versions that a bug report needs."""
    return (
        f"mpsgraph {VERSION}, Python {platform.python_version()}, NumPy {np.__version__}\n"
        f"{platform.platform()}"
    )


def describe_devices() -> str:
    """Each device, and why the other kinds are missing."""
    lines = ["Devices:"]
    try:
        default, remarks = default_device(), []
    except _core.DeviceError as error:
        default, remarks = None, [f"  The default cannot be used: {error}"]
    present = devices()
    for device in present:
        memory = f"{device._context.memory_bytes / 2**30:.1f} GiB"
        mark = " (default)" if device is default else ""
        lines.append(f"  {device!s:8}  {device.name}, {memory}{mark}")
    for kind in _KINDS:
        if all(device.kind != kind for device in present):
            lines.append(f"  {kind:8}  none: {_core.device_count(kind)[1] or 'cannot be opened'}")
    return "\n".join(lines + remarks)
