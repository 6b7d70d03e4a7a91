"""A loaded model, with ONNX Runtime's interface."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import onnx

from .. import _core
from .._base.cache import Cache
from .._base.limits import refuse_masked
from .._base.options import Options
from .._base.shapes import TensorSpec, described
from .._base.types import GRAPH, precision, precision_named
from .._graph.executable import Executable
from .._graph.graph import Graph
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike
from .._runtime.placement import Double, Placement
from ._model import parse
from ._parts import Parts, ValueOf
from ._reader import Source
from ._translate import Translator, constant_value
from ._types import code_of, dtype_of, type_name

# Unpickled sessions, so that a worker that is sent one model many times compiles it once.
_RECEIVED: Cache[Session] = Cache(4, lambda session: session._parts.nbytes, shared=True)


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output. An extent is a number, the name of a symbol, or None."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def _of(cls, value: onnx.ValueInfoProto) -> ValueInfo:
        tensor = value.type.tensor_type
        shape = [d.dim_value if _is_fixed(d) else d.dim_param or None for d in tensor.shape.dim]
        kind = type_name(code_of(dtype_of(tensor.elem_type))) if tensor.elem_type else ""
        return cls(value.name, kind, shape)


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


class _ModelPlacement(Placement):
    """Names the model's own input or node, where a graph has only the ops that it became."""

    def __init__(self) -> None:
        super().__init__('pass precision="float32" to mpsgraph.onnx.load')
        self._source = ""

    def note(self, source: str) -> None:
        """Float64 arises there."""
        self._source = self._source or source

    def _instead(self, wanted: Device, is_named: bool, double: Double) -> Device:
        return super()._instead(wanted, is_named, double._replace(what=self._source or double.what))


class Session:
    """An ONNX model on a device, made by `load`. Any thread may run it.

    It records and compiles a graph for each set of input shapes; all of them share the weights.
    `device` becomes the CPU once a graph has needed it for float64.
    """

    def __init__(
        self, source: Source, device: DeviceLike = None, precision: str | None = None
    ) -> None:
        self._source, self._precision = source, precision
        with self._in_own_types():
            self._body, self._parser = parse(source)
        self.device, self._is_device_named = Device(device), device is not None
        self._placement = _ModelPlacement()
        self._run_numbers = itertools.count()
        self.options = Options()
        self._inputs = {value.name: value for value in source.model.graph.input}
        self._required = [name for name in self._inputs if name not in self._body.constants]
        self._parts: Parts = Parts(sum(weight.nbytes for weight in source.weights.values()))
        self._token = os.urandom(16).hex()
        if untyped := [n for n, v in self._inputs.items() if not v.type.tensor_type.elem_type]:
            raise ValueError(f"the ONNX model is damaged: the inputs {untyped} have no type")

    def _in_own_types(self) -> AbstractContextManager[None]:
        """Only the model's own float64 is kept. Where a converter names no type it is float32."""
        return precision(GRAPH if self._precision is None else precision_named(self._precision))

    def get_inputs(self) -> list[ValueInfo]:
        """The inputs that must be fed. Those that have initializers may be fed too."""
        with self._in_own_types():
            return [ValueInfo._of(self._inputs[name]) for name in self._required]

    def get_outputs(self) -> list[ValueInfo]:
        """The outputs, in order."""
        with self._in_own_types():
            return [ValueInfo._of(value) for value in self._source.model.graph.output]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[NDArray[Any]]:
        """The named outputs, or all of them for None, as NumPy arrays."""
        if isinstance(output_names, str) or not isinstance(input_feed, Mapping):
            raise TypeError("run takes a list of output names, or None, and a dict of inputs")
        outputs = list(output_names or self._body.outputs)
        if unknown := [name for name in output_names or () if name not in self._body.outputs]:
            raise ValueError(f"the model has the outputs {self._body.outputs}, not {unknown}")
        feeds = {name: _as_array(value) for name, value in input_feed.items()}
        shapes = tuple(tuple(feed.shape) for feed in feeds.values())
        key = tuple(outputs), tuple(feeds), shapes, repr(self.options)
        # The parts of one run get one random state, so that their draws agree.
        state = os.urandom(8) + next(self._run_numbers).to_bytes(8, "little")
        with self._in_own_types():
            results = self._parts.run(self, key, outputs, feeds, np.frombuffer(state, np.int64))
        return [np.asarray(result) for result in results]

    def compile(self, *specs_or_arrays: Any) -> Executable:
        """An executable from the inputs, in order, to the list of outputs.

        It is for the shapes of these `TensorSpec`s or arrays, or else for the model's own. Unknown
        extents stay unknown. An op whose axes or rank depend on an input's values raises.
        """
        if specs_or_arrays and len(specs_or_arrays) != len(self._required):
            raise TypeError(
                f"the model takes the inputs {self._required}, not {len(specs_or_arrays)}"
            )
        given = dict(zip(self._required, specs_or_arrays, strict=False))
        shapes = {
            name: self._declared_shape(name) if name not in given
            else given[name].shape.dims if isinstance(given[name], TensorSpec)
            else _as_array(given[name]).shape
            for name in self._required
        }  # fmt: skip
        with self._in_own_types():
            graph, inputs = self._declare(shapes)
            outputs = self._translator(graph, constant_value).run(
                self._body, self._body.constants | inputs
            )
        specs = {tensor: TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs.values()}
        is_concrete = not any(spec.shape.is_dynamic for spec in specs.values())
        return self._compiled(graph, specs if is_concrete else list(specs), outputs)

    def _compiled(self, graph: Graph, feeds: Any, targets: Any) -> Executable:
        graph._placement, graph._preferred_device = self._placement, self.device
        return graph.compile(feeds, targets, device=self.device if self._is_device_named else None)

    def _declared_shape(self, name: str) -> list[int] | None:
        tensor = self._inputs[name].type.tensor_type
        shape = [dim.dim_value if _is_fixed(dim) else -1 for dim in tensor.shape.dim]
        return shape if tensor.HasField("shape") else None

    def _declare(self, shapes: Mapping[str, Any]) -> tuple[Graph, dict[str, Tensor]]:
        missing = [name for name in self._required if name not in shapes]
        if missing or not shapes.keys() <= self._inputs.keys():
            raise ValueError(f"the model takes the inputs {self._required}, not {list(shapes)}")
        graph, inputs = self._new_graph(), {}
        for name, shape in shapes.items():
            declared = self._declared_shape(name)
            if declared is not None and shape is not None:
                pairs = list(zip(declared, map(described, shape), strict=False))
                if len(declared) != len(shape) or any(
                    a != b and -1 not in (a, b) for a, b in pairs
                ):
                    wanted = ValueInfo._of(self._inputs[name]).shape
                    raise ValueError(f"input {name!r} must have shape {wanted}, not {list(shape)}")
                shape = [max(pair) for pair in pairs]
            dtype = dtype_of(self._inputs[name].type.tensor_type.elem_type)
            inputs[name] = graph.placeholder(shape, dtype, name)
            if dtype.is_double:
                self._placement.note(f"the input {name!r}")
        return graph, inputs

    def _new_graph(self) -> Graph:
        graph = Graph()
        graph.options = self.options
        return graph

    def _translator(self, graph: Graph, value_of: ValueOf) -> Translator:
        return Translator(graph, self._parser, value_of, self._placement.note)

    def __reduce__(self) -> tuple[Any, ...]:
        weights = {name: payload.as_constant() for name, payload in self._source.weights.items()}
        model, device = self._source.model, str(self.device)
        settings = self.options, self._precision, self._is_device_named
        return _receive, (self._token, model, weights, device, *settings)

    def __dask_tokenize__(self) -> Hashable:
        return self._token, repr(self.options)

    def __repr__(self) -> str:
        return f"<ONNX session on {self.device}: {self._required} -> {self._body.outputs}>"


def _as_array(value: Any) -> Any:
    if isinstance(value, np.ndarray | TensorData):
        return value
    refuse_masked(value, "an input")
    return value if hasattr(value, "__dlpack__") and hasattr(value, "shape") else np.asarray(value)


def _receive(
    token: str,
    model: onnx.ModelProto,
    weights: dict[str, Any],
    device: str,
    options: Options,
    precision: str | None = "float32",
    is_device_named: bool = True,
) -> Session:
    """The first release narrowed every model, and its pickles lack the last two arguments."""
    key = (token, repr(options))
    if (session := _RECEIVED.get(key)) is None:
        payloads = {name: _core.make_constant(*constant) for name, constant in weights.items()}
        session = Session(Source(model, payloads), device, precision)
        session._is_device_named = is_device_named
        session.options, session._token = options, token
    return _RECEIVED.put(key, session)
