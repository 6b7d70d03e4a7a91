"""One interface to ONNX models and saved executables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.shapes import TensorSpec
from .._base.types import DTYPES, DType
from .._io.drawing import describe_type
from .._io.exporting import output_names
from .._io.files import refuse_lfs_pointer
from .._io.methods import load
from .._runtime.device import Device

Arrays: TypeAlias = "dict[str, NDArray[Any]]"
Shapes = Mapping[str, tuple[int, ...]]


class Input(NamedTuple):
    """What a model takes. An extent of -1 is any size, and a shape of None any rank."""

    dtype: DType
    shape: list[int] | None


class Model(Protocol):
    """What the commands need of a model."""

    device: Device
    inputs: dict[str, Input]
    optional_inputs: set[str]
    files: list[str]  # those that it was read from

    def run(self, feeds: Mapping[str, Any]) -> Arrays:
        """The outputs by name, in host memory."""

    def graph(self, shapes: Shapes) -> _core.Graph:
        """The nodes that the outputs need."""


class _Saved:
    def __init__(self, path: str, device: str | None) -> None:
        self._executable = load(path, device)
        self.device = self._executable.device
        self.files = [path]
        self._outputs = output_names(self._executable)
        feeds = _core.describe_feeds(self._executable._program)
        self.inputs: dict[str, Input] = {}
        self.optional_inputs: set[str] = set()
        named = {name for name, *_ in feeds}
        for index, (name, dtype, shape, _) in enumerate(feeds):
            if not name:
                name = f"input{index}"
                while name in named:
                    name += "_"
            self.inputs[name] = Input(DTYPES[dtype], shape)

    def run(self, feeds: Mapping[str, Any]) -> Arrays:
        results = self._executable(*(feeds[name] for name in self.inputs))
        if isinstance(results, dict):
            results = results.values()
        elif not isinstance(results, list):
            results = [] if results is None else [results]
        return dict(zip(self._outputs, map(np.asarray, results), strict=True))

    def graph(self, shapes: Shapes) -> _core.Graph:
        if shapes:
            raise ValueError("a saved executable is shown as it was recorded, so without --shape")
        return self._executable._program.graph


class _Onnx:
    def __init__(self, path: str, device: str | None) -> None:
        from .. import onnx
        from ..onnx._types import dtype_of

        self._session = session = onnx.load(path, device)
        self.device = session.device
        self.files = [path, *map(str, session._source.external_files)]
        self._outputs = [output.name for output in session.get_outputs()]
        self.inputs = {
            name: Input(
                dtype_of(session._inputs[name].type.tensor_type.elem_type),
                session._declared_shape(name),
            )
            for name in session._required
        }
        self.optional_inputs = set(session._inputs) - set(self.inputs)

    def run(self, feeds: Mapping[str, Any]) -> Arrays:
        results = self._session.run(None, feeds)
        self.device = self._session.device  # float64 may have moved it
        return dict(zip(self._outputs, results, strict=True))

    def graph(self, shapes: Shapes) -> _core.Graph:
        specs = [
            TensorSpec(shapes.get(name, shape), dtype)
            for name, (dtype, shape) in self.inputs.items()
        ]
        return self._session.compile(*specs)._program.graph


def open_model(path: str, device: str | None) -> Model:
    """The model in a file, whose first bytes say what it is."""
    with open(path, "rb") as file:
        start = file.read(64)
    refuse_lfs_pointer(start, repr(path))
    is_safetensors = start[4:9] == b"\0\0\0\0{"
    is_onnx = path.lower().endswith(".onnx") or start[:1] == b"\x08"  # the field ir_version
    if not is_safetensors and not is_onnx:
        raise ValueError(f"{path!r} is neither an ONNX model nor a saved executable")
    return _Saved(path, device) if is_safetensors else _Onnx(path, device)


def check_names(model: Model, names: Mapping[str, Any]) -> None:
    """Raises if the model has no input of one of these names."""
    if unknown := [name for name in names if name not in {*model.inputs, *model.optional_inputs}]:
        raise ValueError(f"no input is named {unknown[0]!r}; {what_it_takes(model)}")


def what_it_takes(model: Model) -> str:
    """Each input's name, type and shape, for an error."""
    inputs = [f"{name} ({describe_type(*input)})" for name, input in model.inputs.items()]
    return f"the model takes {', '.join(inputs) or 'none'}"
