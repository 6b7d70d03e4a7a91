"""DLPack, both ways."""

from __future__ import annotations

import operator
from typing import Any

from .. import _core
from .device import Device

HOST, CUDA, METAL = 1, 2, 8
_CUDA_HOST, _ROCM_HOST, _CUDA_MANAGED = 3, 11, 13
_UNSYNCHRONIZED = -1


def as_pair(device: Any) -> tuple[int, int]:
    """A DLPack device, whose type may be a member of any enum, as two integers."""
    kind, index = device
    return operator.index(getattr(kind, "value", kind)), operator.index(index or 0)


def _device_of(source: Any) -> tuple[int, int]:
    has_device = hasattr(source, "__dlpack_device__")
    return as_pair(source.__dlpack_device__()) if has_device else (HOST, 0)


def is_on_host(source: Any) -> bool:
    """Whether a DLPack producer's memory is the host's."""
    return _device_of(source)[0] in (HOST, _CUDA_HOST, _ROCM_HOST)


def _capsule(source: Any, **arguments: Any) -> Any:
    try:
        return source.__dlpack__(max_version=(1, 0), **arguments)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**arguments)


def borrow(source: Any) -> tuple[_core.Array, bool]:
    """What the producer exports, and whether that is a copy. On CUDA it waits for the producer."""
    kind, index = _device_of(source)
    if kind not in (CUDA, _CUDA_MANAGED):
        return _core.import_dlpack(_capsule(source))
    context = Device(f"cuda:{index}")._context
    context.check_usable()
    imported = _core.import_dlpack(_capsule(source, stream=context.side_stream))
    context.finish_side_stream()
    return imported


def device_pair(array: _core.Array) -> tuple[int, int]:
    """What `__dlpack_device__` answers."""
    context = array._context
    return {"cpu": HOST, "cuda": CUDA, "metal": METAL}[context.kind], context.index


def check_stream(stream: Any, device_type: int) -> None:
    """Refuses what the array API standard does not allow. It says nothing of Metal's queues."""
    if stream is None or device_type == METAL or operator.index(stream) == _UNSYNCHRONIZED:
        return
    if device_type == HOST:
        raise ValueError(f"an export to the host takes stream=None, not {stream}")
    if stream < 1:
        raise ValueError(f"{stream} is not a CUDA stream in DLPack; the default stream is 1")


def is_versioned(max_version: tuple[int, int] | None) -> bool:
    """Whether the consumer knows DLPack 1.0."""
    if max_version is None:
        return False
    if not isinstance(max_version, tuple | list) or len(max_version) != 2:
        raise TypeError(f"max_version must be None or (major, minor), not {max_version!r}")
    return operator.index(max_version[0]) >= 1
