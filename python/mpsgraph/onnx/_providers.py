"""Our devices, by the names of ONNX Runtime's execution providers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._runtime.device import Device, devices

Providers: TypeAlias = "Sequence[str | tuple[str, Mapping[str, Any]]]"

_NAMES = {
    "metal": "MetalExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_KINDS = {name: kind for kind, name in _NAMES.items()} | {
    "CoreMLExecutionProvider": "metal",
    "TensorrtExecutionProvider": "cuda",
}


def providers_of(*kinds: str) -> list[str]:
    """The names of these kinds of device, and last the CPU's."""
    return [name for kind, name in _NAMES.items() if kind in (*kinds, "cpu")]


def get_available_providers() -> list[str]:
    """The providers that `InferenceSession` can use on this machine, the GPU's first."""
    return providers_of(*(device.kind for device in devices()))


def device_of(providers: Providers, options: Sequence[Mapping[str, Any]] | None) -> Device:
    """That of the first provider that is present, or else the CPU, as in ONNX Runtime."""
    if isinstance(providers, str) or (options and len(options) != len(providers)):
        raise ValueError("providers is a list of names, and provider_options has a dict for each")
    present = {device.kind for device in devices()}
    for position, provider in enumerate(providers):
        given = options[position] if options else {}
        name, settings = (provider, given) if isinstance(provider, str) else provider
        if (kind := _KINDS.get(name)) in present:
            return Device(f"cuda:{int(settings.get('device_id', 0))}" if kind == "cuda" else kind)
        message = f"the provider {name!r} is not among those present, {get_available_providers()}"
        warnings.warn(message, stacklevel=3)
    return Device("cpu")
