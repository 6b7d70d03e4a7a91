"""The devices that graphs run on."""

from __future__ import annotations

import atexit
import functools
import os
import re
from typing import Any, TypeAlias

from .. import _core
from .._base import cache
from . import packing

_KINDS = ("metal", "cuda", "cpu")  # in order of preference
_opened: dict[str, Device] = {}

atexit.register(_core.begin_exit)


class Device:
    """A place to run: `Device("cpu")`, `Device("metal")`, `Device("cuda")` or `Device("cuda:1")`.

    A device that is missing raises `DeviceError`, which lists those present.
    """

    __slots__ = ("_context",)
    _context: _core.Context

    def __new__(cls, device: DeviceLike = None) -> Device:
        if device is None:
            return default_device()
        if isinstance(device, Device):
            return device
        if not isinstance(device, str):
            raise TypeError(f'a device is a Device or a name such as "cpu", not {device!r}')
        found = _opened.get(device) or _opened.setdefault(device, _open(device))
        found._context.check_usable()
        return found

    @property
    def kind(self) -> str:
        """One of "cpu", "metal" and "cuda"."""
        return self._context.kind

    @property
    def index(self) -> int:
        """Its position among the devices of its kind."""
        return self._context.index

    @property
    def name(self) -> str:
        """What its maker calls it."""
        return self._context.name

    @property
    def fastest_storage(self) -> str:
        """The `SpatialTensor` storage that kernels read fastest on it."""
        return self._context.fastest_storage

    @property
    def cached_bytes(self) -> int:
        """How much freed memory is being kept for later results."""
        return self._context.cached_bytes

    def empty_cache(self) -> None:
        """Gives idle memory back to the system, and drops what the process keeps for reuse."""
        packing.forget_conversions()
        cache.clear_shared()
        self._context.trim()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other in (str(self), f"{self.kind}:{self.index}")
        return self is other

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return self._context.label

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)


DeviceLike: TypeAlias = "Device | str | None"


def device_of(context: _core.Context) -> Device:
    """The one Device object of a native context."""
    if context.label not in _opened:
        device = object.__new__(Device)
        device._context = context
        _opened.setdefault(context.label, device)
    return _opened[context.label]


def _labels() -> list[str]:
    counts = [(kind, _core.device_count(kind)[0]) for kind in _KINDS]
    return [f"{kind}:{i}" if i else kind for kind, count in counts for i in range(count)]


def _open(name: str) -> Device:
    match = re.fullmatch(r"(metal|cuda|cpu)(?::([0-9]{1,6}))?", name)
    why = ""
    if match:
        kind, index = match[1], int(match[2] or 0)
        count, why = _core.device_count(kind)
        if index < count:
            return device_of(_core.open_context(kind, index))
    reason = f" ({why})" if why else ""
    raise _core.DeviceError(
        f"there is no device {name!r}{reason}; present are: {', '.join(_labels())}"
    )


def devices() -> list[Device]:
    """The devices that can be used, most preferred first."""
    usable = []
    for label in _labels():
        try:
            usable.append(Device(label))
        except _core.DeviceError:
            continue  # a GPU in a forked process, or one that its driver cannot open
    return usable


@functools.cache
def _preferred_kind() -> str:
    return next(kind for kind in _KINDS if _core.device_count(kind)[0])


def default_device() -> Device:
    """The device named by `MPSGRAPH_DEVICE`, else the first of Metal, CUDA and the CPU."""
    return Device(os.environ.get("MPSGRAPH_DEVICE") or _preferred_kind())
