"""Runs ONNX models. This needs the `onnx` extra."""

from __future__ import annotations

import os
from typing import Literal

try:
    import onnx
except ImportError as error:
    raise ImportError("reading ONNX models needs the onnx package: pip install onnx") from error

from .._base import types
from .._runtime.device import DeviceLike
from . import backend
from ._reader import read
from ._session import Session, ValueInfo

__all__ = ["Session", "ValueInfo", "backend", "load"]


def load(
    path_or_model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    device: DeviceLike = None,
    *,
    precision: Literal["float32"] | None = None,
) -> Session:
    """A session like ONNX Runtime's, from a file, its bytes or a `ModelProto`.

    It computes in the model's own types. Metal has no float64, so there such a model runs on the
    CPU unless `precision="float32"` narrows it, inputs and outputs included.

    One NotImplementedError names every op and type that is not supported. A damaged model, or one
    with external data outside its own folder, raises ValueError.
    """
    with types.precision(types.precision_named(precision)):
        return Session(read(path_or_model), device, precision)
