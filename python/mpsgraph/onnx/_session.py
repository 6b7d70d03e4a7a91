"""A loaded model, with ONNX Runtime's interface."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import onnx

from .. import _core
from .._base.cache import Cache
from .._base.limits import refuse_masked
from .._base.options import Options, settings_of
from .._base.shapes import TensorSpec, described
from .._base.types import GRAPH, precision, precision_named
from .._graph.executable import Executable
from .._graph.graph import Graph
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike
from .._runtime.executable import CacheInfo, Profile
from .._runtime.placement import Double, Placement
from ._binding import IOBinding, unwrapped
from ._model import parse
from ._parts import Parts
from ._providers import providers_of
from ._reader import Source, constant_payload
from ._sequence import TensorList, mapped
from ._translate import Translator, Values
from ._types import code_of, dtype_of, is_sequence, item_type, type_name
from ._weights import weight_names

# Unpickled sessions, so that a worker that is sent one model many times compiles it once.
_RECEIVED: Cache[Session] = Cache(4, lambda session: session._parts.nbytes, shared=True)


_ARRAYS = {np.ndarray, TensorData}


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output. An extent is a number, the name of a symbol, or None."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def _of(cls, value: onnx.ValueInfoProto) -> ValueInfo:
        tensor = item_type(value).tensor_type
        shape = [d.dim_value if _is_fixed(d) else d.dim_param or None for d in tensor.shape.dim]
        kind = type_name(code_of(dtype_of(tensor.elem_type))) if tensor.elem_type else ""
        if is_sequence(value):
            return cls(value.name, f"seq({kind})", [])
        return cls(value.name, kind, shape)


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Outputs(list[Any]):
    """A model's outputs in order, which their names index too."""

    def __init__(self, names: Sequence[str], values: Sequence[Any]) -> None:
        super().__init__(values)
        self._by_name = dict(zip(names, values, strict=True))

    def __getitem__(self, key: Any) -> Any:
        return self._by_name[key] if isinstance(key, str) else super().__getitem__(key)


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

    It records the model once, for any extents. All of its plans share the weights.
    `device` becomes the CPU once a graph has needed it for float64. `graph` is the one in which
    `apply` records, and has the variables of a trainable session.
    """

    def __init__(
        self,
        source: Source,
        device: DeviceLike = None,
        precision: str | None = None,
        trainable: bool = False,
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
        self._sequences = [name for name, value in self._inputs.items() if is_sequence(value)]
        self._shapeless = [name for name in self._inputs if self._declared_shape(name) is None]
        self.graph = Graph()
        self.graph._preferred_device = self.device
        self._trained = weight_names(self._body) if trainable else []
        for name in self._trained:
            weight = self._body.constants.pop(name)
            with self._in_own_types():
                self.graph.variable(weight, weight.dtype, name=name)
            del source.weights[name]
        self._parts: Parts = Parts(sum(weight.nbytes for weight in source.weights.values()))
        self._token = os.urandom(16).hex()
        if untyped := [name for name in self._inputs if not self._type(name).elem_type]:
            raise ValueError(f"the ONNX model is damaged: the inputs {untyped} have no type")

    def _type(self, name: str) -> onnx.TypeProto.Tensor:
        return item_type(self._inputs[name]).tensor_type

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

    def get_providers(self) -> list[str]:
        """Its device, by the name of an execution provider, and then the CPU."""
        return providers_of(self.device.kind)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's names, descriptions, version and `metadata_props`."""
        model = self._source.model
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.domain,
            model.doc_string,
            model.graph.doc_string,
            model.model_version if model.HasField("model_version") else 2**63 - 1,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def cache_info(self) -> CacheInfo:
        """The runs that compiled nothing, the plans compiled, and those kept, with their bytes.

        The weights, which all plans share, are not counted.
        """
        return self._parts.info()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None, as NumPy arrays. A sequence is a list."""
        return [
            list(map(np.asarray, x.items)) if type(x) is TensorList else np.asarray(x)
            for x in self._run(output_names, input_feed)
        ]

    def io_binding(self) -> IOBinding:
        """A new binding, by which inputs and outputs stay on the device."""
        return IOBinding(list(self._inputs), self._body.outputs)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        """Computes the bound outputs from the bound inputs, and waits."""
        iobinding._run(self._run)

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        profiles: list[Profile] | None = None,
    ) -> list[Any]:
        if isinstance(output_names, str) or not isinstance(input_feed, Mapping):
            raise TypeError("run takes a list of output names, or None, and a dict of inputs")
        outputs = list(output_names or self._body.outputs)
        if output_names and (
            unknown := sorted(set(outputs).difference(self._body.outputs), key=str)
        ):
            raise ValueError(f"the model has the outputs {self._body.outputs}, not {unknown}")
        # The parts of one run get one random state, so that their draws agree.
        state = os.urandom(8) + next(self._run_numbers).to_bytes(8, "little")
        with self._in_own_types():
            feeds = self._listed(input_feed)
            if not _ARRAYS.issuperset(map(type, feeds.values())):
                feeds = {name: mapped(_as_array, x) for name, x in feeds.items()}
            ranks = tuple(_ranks(feeds.get(name)) for name in self._shapeless + self._sequences)
            key = tuple(outputs), tuple(feeds), ranks, settings_of(self.options), self.device.kind
            return self._parts.run(
                self, key, outputs, feeds, np.frombuffer(state, np.int64), profiles
            )

    def _listed(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds, with a `TensorList` for each input that is a sequence."""
        self._check_names(feeds)
        listed = dict(feeds)
        for name in filter(listed.__contains__, self._sequences):
            listed[name] = TensorList(tuple(feeds[name]), dtype_of(self._type(name).elem_type))
        return listed

    def apply(self, feeds: Mapping[str, Any]) -> Outputs:
        """Records the model in `session.graph`, on its tensors or on arrays, by input name.

        It returns the list of outputs, which their names index too.
        """
        if not isinstance(feeds, Mapping):
            raise TypeError(f"apply takes a dict of inputs, not a {type(feeds).__name__}")

        def operand(name: str, feed: Any) -> Tensor:
            dtype = dtype_of(self._type(name).elem_type)
            if not isinstance(feed, Tensor):
                feed = np.asarray(_as_array(feed))
            elif feed.graph not in (None, self.graph):
                raise ValueError(f"input {name!r} must be a tensor of session.graph")
            if feed.dtype.kind in "fc" and dtype.kind in "biu":
                raise TypeError(f"input {name!r} takes {dtype}, not {feed.dtype}")
            tensor = as_tensor(feed, dtype)
            self._fitted(name, tensor.shape.dims)
            return tensor

        with self._in_own_types():
            inputs = {n: mapped(partial(operand, n), x) for n, x in self._listed(feeds).items()}
            translator = Translator(self.graph, self._parser, Values())
            outputs = translator.run(self._body, self._initializers(self.graph) | inputs)
        return Outputs(self._body.outputs, list(map(_unlisted, outputs)))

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
        graph, inputs, outputs = self._record(shapes)
        specs = {tensor: TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs.values()}
        is_concrete = not any(spec.shape.is_dynamic for spec in specs.values())
        executable = self._compiled(graph, specs if is_concrete else list(specs), outputs)
        executable._output_names = tuple(self._body.outputs)
        return executable

    def _record(self, shapes: Mapping[str, Any]) -> tuple[Graph, dict[str, Tensor], list[Tensor]]:
        """The whole model in a new graph, with its inputs and outputs."""
        ports = [*self._inputs.values(), *self._source.model.graph.output]
        if listed := [value.name for value in ports if is_sequence(value)]:
            raise NotImplementedError(f"an executable has no sequences, but {listed[0]!r} is one")
        with self._in_own_types():
            graph, inputs = self._declare(shapes)
            translator = Translator(graph, self._parser, Values(self._note_double))
            outputs = translator.run(self._body, self._initializers(graph) | inputs)
        return graph, inputs, outputs

    def _compiled(self, graph: Graph, feeds: Any, targets: Any) -> Executable:
        graph._placement, graph._preferred_device = self._placement, self.device
        return graph.compile(feeds, targets, device=self.device if self._is_device_named else None)

    def _declared_shape(self, name: str) -> list[int] | None:
        tensor = self._type(name)
        shape = [dim.dim_value if _is_fixed(dim) else -1 for dim in tensor.shape.dim]
        return shape if tensor.HasField("shape") else None

    def _check_names(self, given: Mapping[str, Any]) -> None:
        if not (
            all(map(given.__contains__, self._required)) and given.keys() <= self._inputs.keys()
        ):
            raise ValueError(f"the model takes the inputs {self._required}, not {list(given)}")

    def _fitted(self, name: str, shape: Any) -> Any:
        """The shape, with the extents that only the model knows. Raises if they disagree."""
        declared = self._declared_shape(name)
        # ONNX Runtime does not hold a sequence's items to their declared shape.
        if declared is None or shape is None or is_sequence(self._inputs[name]):
            return shape
        pairs = list(zip(declared, map(described, shape), strict=False))
        if len(declared) != len(shape) or any(a != b and -1 not in (a, b) for a, b in pairs):
            wanted = ValueInfo._of(self._inputs[name]).shape
            raise ValueError(f"input {name!r} must have shape {wanted}, not {list(shape)}")
        return [max(pair) for pair in pairs]

    def _declare(self, shapes: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]:
        graph = self._new_graph()

        def placeholder(name: str, shape: Any) -> Tensor:
            dtype = dtype_of(self._type(name).elem_type)
            if dtype.is_double:
                self._placement.note(f"the input {name!r}")
            label = None if is_sequence(self._inputs[name]) else name
            return graph.placeholder(self._fitted(name, shape), dtype, label)

        return graph, {name: mapped(partial(placeholder, name), s) for name, s in shapes.items()}

    def _new_graph(self) -> Graph:
        graph = Graph()
        graph.options = self.options
        for name in self._trained:
            declared = self.graph._variables[name]
            graph._declare_variable(name, declared.state, declared.type, None)
        return graph

    def _initializers(self, graph: Graph) -> dict[str, Tensor]:
        return self._body.constants | {n: graph._variable_named(n).read() for n in self._trained}

    def _note_double(self, source: str) -> None:
        self._placement.note(source)

    def __reduce__(self) -> tuple[Any, ...]:
        trained = {
            name: constant_payload(self.graph._variable_named(name).value) for name in self._trained
        }
        weights = {name: p.as_constant() for name, p in (self._source.weights | trained).items()}
        model, device = self._source.model, str(self.device)
        settings = self.options, self._precision, self._is_device_named, bool(trained)
        return _receive, (self._token, model, weights, device, *settings)

    def __dask_tokenize__(self) -> Hashable:
        # Variables may have changed since it was last asked.
        return os.urandom(16).hex() if self._trained else self._token, repr(self.options)

    def __repr__(self) -> str:
        return f"<ONNX session on {self.device}: {self._required} -> {self._body.outputs}>"


def _ranks(feed: Any) -> Hashable:
    if isinstance(feed, TensorList):
        return tuple(map(_ranks, feed.items))
    return None if feed is None else len(feed.shape)


def _unlisted(value: Any) -> Any:
    return list(value.items) if isinstance(value, TensorList) else value


def _as_array(value: Any) -> Any:
    if isinstance(value, np.ndarray | TensorData):
        return value
    refuse_masked(value := unwrapped(value), "an input")
    return value if hasattr(value, "__dlpack__") and hasattr(value, "shape") else np.asarray(value)


def _receive(
    token: str,
    model: onnx.ModelProto,
    weights: dict[str, Any],
    device: str,
    options: Options,
    precision: str | None = "float32",
    is_device_named: bool = True,
    trainable: bool = False,
) -> Session:
    """The first release narrowed every model, and its pickles lack the last three arguments."""
    key = (token, repr(options))
    if trainable or (session := _RECEIVED.get(key)) is None:
        payloads = {name: _core.make_constant(*constant) for name, constant in weights.items()}
        session = Session(Source(model, payloads), device, precision, trainable)
        session._is_device_named = is_device_named
        session.options, session._token = options, token
    return session if trainable else _RECEIVED.put(key, session)
