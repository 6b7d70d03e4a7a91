"""Runs ONNX models. This needs the `onnx` extra."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

try:
    import onnx
except ImportError as error:
    raise ImportError("reading ONNX models needs the onnx package: pip install onnx") from error

from .._base import types
from .._base.options import Options
from .._runtime.device import DeviceLike
from . import backend
from ._binding import IOBinding, OrtValue
from ._providers import Providers, device_of, get_available_providers
from ._reader import read
from ._session import ModelMetadata, Session, ValueInfo

__all__ = [
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "OrtValue",
    "Session",
    "ValueInfo",
    "backend",
    "get_available_providers",
    "load",
]


def load(
    path_or_model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    device: DeviceLike = None,
    *,
    precision: Literal["float32"] | None = None,
    trainable: bool = False,
) -> Session:
    """A session like ONNX Runtime's, from a file, its bytes or a `ModelProto`.

    It computes in the model's own types. Metal has no float64, so there such a model runs on the
    CPU unless `precision="float32"` narrows it, inputs and outputs included. `trainable=True` makes
    the float weights variables of `session.graph`.

    One NotImplementedError names every op and type that is not supported. A damaged model, or one
    with external data outside its own folder, raises ValueError.
    """
    with types.precision(types.precision_named(precision)):
        return Session(read(path_or_model), device, precision, trainable)


class InferenceSession(Session):
    """A `Session` made as ONNX Runtime's is. It runs on the first of `providers` that is present.

    With no providers it uses the default device. `sess_options` may be `mg.Options`. ONNX Runtime's
    own `SessionOptions` are accepted, and have no effect.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        device = device_of(providers, provider_options) if providers else None
        with types.precision(types.precision_named(None)):
            super().__init__(read(path_or_bytes), device)
        self._is_device_named = False  # a provider is only a preference, so float64 may leave it
        if isinstance(sess_options, Options):
            self.options = sess_options
