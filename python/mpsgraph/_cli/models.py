"""One interface to ONNX models and saved executables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.shapes import TensorSpec
from .._base.types import DTYPES, DType
from .._graph.executable import Executable
from .._io.exporting import output_names
from .._io.files import refuse_lfs_pointer
from .._io.methods import load
from .._runtime.device import Device
from .._runtime.executable import CacheInfo, Profile

Arrays: TypeAlias = "dict[str, NDArray[Any]]"
Shapes = Mapping[str, tuple[int, ...]]


class Input(NamedTuple):
    """What a model takes. An extent of -1 is any size, and a shape of None any rank."""

    dtype: DType
    shape: list[int] | None
    symbols: Mapping[int, str] = {}  # the names of unknown extents, by axis

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype}[...]"
        extents = (self.symbols.get(i, "?") if n < 0 else str(n) for i, n in enumerate(self.shape))
        return f"{self.dtype}[{', '.join(extents)}]"


class Model(Protocol):
    """What the commands need of a model."""

    device: Device
    inputs: dict[str, Input]
    optional_inputs: set[str]
    files: list[str]  # those that it was read from

    def run(self, feeds: Mapping[str, Any]) -> Arrays:
        """The outputs by name, in host memory."""

    def graph(self, shapes: Shapes) -> _core.Graph:
        """Its nodes, as they were recorded."""

    def profile(self, feeds: Mapping[str, Any]) -> list[Profile]:
        """Of each program that one run needs."""

    def cache_info(self) -> CacheInfo:
        """How often it has compiled."""

    def executable(self, shapes: Shapes) -> Executable:
        """One that takes the inputs, in order, with these shapes."""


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
        if any(list(shape) != self.inputs[name].shape for name, shape in shapes.items()):
            raise ValueError("a saved executable is shown as it was recorded, so without --shape")
        return self._executable._program.graph

    def profile(self, feeds: Mapping[str, Any]) -> list[Profile]:
        return [self._executable.profile(*(feeds[name] for name in self.inputs))]

    def cache_info(self) -> CacheInfo:
        return self._executable.cache_info()

    def executable(self, shapes: Shapes) -> Executable:
        return self._executable


class _Onnx:
    def __init__(self, path: str, device: str | None) -> None:
        from .. import onnx
        from ..onnx._types import dtype_of

        self._session = session = onnx.load(path, device)
        self.device = session.device
        self.files = [path, *map(str, session._source.external_files)]
        self._outputs = [output.name for output in session.get_outputs()]
        ports = [*session.get_inputs(), *session.get_outputs()]
        if listed := [port.name for port in ports if port.type.startswith("seq")]:
            raise ValueError(f"{listed[0]!r} is a sequence, which NumPy's files cannot hold")
        self.inputs = {
            port.name: Input(
                dtype_of(session._type(port.name).elem_type),
                session._declared_shape(port.name),
                {axis: name for axis, name in enumerate(port.shape) if isinstance(name, str)},
            )
            for port in session.get_inputs()
        }
        self.optional_inputs = set(session._inputs) - set(self.inputs)

    def run(self, feeds: Mapping[str, Any]) -> Arrays:
        results = self._session.run(None, feeds)
        self.device = self._session.device  # float64 may have moved it
        return dict(zip(self._outputs, results, strict=True))

    def graph(self, shapes: Shapes) -> _core.Graph:
        graph, inputs, outputs = self._session._record({n: shapes.get(n) for n in self.inputs})
        signature = graph._signature(inputs.values(), outputs, None)
        try:
            return _core.Program(graph._nodes, *signature[:3]).graph
        except ValueError:  # a size depends on data, so it is no single program
            return graph._nodes

    def profile(self, feeds: Mapping[str, Any]) -> list[Profile]:
        profiles: list[Profile] = []
        self._session._run(None, feeds, profiles)
        return profiles

    def cache_info(self) -> CacheInfo:
        return self._session.cache_info()

    def executable(self, shapes: Shapes) -> Executable:
        specs = (TensorSpec(shapes[name], each.dtype) for name, each in self.inputs.items())
        return self._session.compile(*specs)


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
    inputs = [f"{name} ({input})" for name, input in model.inputs.items()]
    return f"the model takes {', '.join(inputs) or 'none'}"
