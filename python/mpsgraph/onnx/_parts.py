"""Runs a model in parts, cut where a node needs the value of a tensor, as for a size.

Each part runs once, and what later nodes read stays on the device. The rest is recorded and
compiled for the value, from the cut on. So programs form a tree, with a branch for each value met.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._base.cache import Cache
from .._base.shapes import TensorSpec
from .._graph.executable import Executable
from .._graph.graph import Graph
from .._graph.promotion import as_tensor
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from .._runtime.device import Device
from .._runtime.executable import CacheInfo, Profile
from ._model import Body, Node
from ._order import reads_of
from ._sequence import leaves, mapped, regrouped
from ._translate import Progress, Translator, constant_value

MAX_PROGRAMS = 256
# What a recorded node takes, roughly, in its graph and its program.
_NODE_BYTES = 1024

ValueOf = Callable[[Tensor], NDArray[Any] | None]


class Model(Protocol):
    """What a session lends to its parts."""

    device: Device
    _body: Body

    def _declare(self, shapes: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]: ...
    def _new_graph(self) -> Graph: ...
    def _initializers(self, graph: Graph) -> dict[str, Tensor]: ...
    def _translator(self, graph: Graph, value_of: ValueOf) -> Translator: ...
    def _compiled(self, graph: Graph, feeds: Any, targets: Any) -> Executable: ...


class _Rest(NamedTuple):
    """The model from a cut on."""

    nodes: list[Node]
    inputs: dict[str, Any]  # specs, or sequences of them
    constants: dict[str, Tensor | None]
    progress: Progress


class _Program(NamedTuple):
    executable: Executable
    results: dict[str, Any]  # by name, with the sequences' lengths
    draws: bool
    nbytes: int
    is_probe: bool = False  # it computes a value that the first node of a part needs
    rest: _Rest | None = None
    passed_on: Mapping[str, str] = {}  # inputs of the rest that are this part's own inputs

    def __call__(
        self,
        data: Mapping[str, Any],
        random_state: NDArray[Any],
        profiles: list[Profile] | None = None,
    ) -> dict[str, Any]:
        feeds = [*leaves(data.values()), *[random_state] * self.draws]
        if profiles is not None:
            profiles.append(self.executable.profile(*feeds))
        flat = self.executable(*feeds)
        return dict(zip(self.results, regrouped(flat, list(self.results.values())), strict=True))


class _Cut(Exception):
    """A node that is not the first of its part needs a value."""


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> tuple[list[Node], set[str]]:
    """The nodes that lead to the outputs, and all the names that they or the caller read."""
    names, needed = set(outputs), []
    for node in reversed(nodes):
        if names.intersection(filter(None, node.proto.output)):
            needed.append(node)
            names.update(reads_of(node.proto))
    return needed[::-1], names


class Parts:
    """The programs of one session."""

    def __init__(self, weight_bytes: int) -> None:
        self._weight_bytes = weight_bytes
        self._programs: Cache[_Program] = Cache(MAX_PROGRAMS, _size_of)
        self._hits = self._compiles = 0

    def info(self) -> CacheInfo:
        """See `Session.cache_info`."""
        kept = self._programs.values()
        return CacheInfo(self._hits, self._compiles, len(kept), sum(map(_size_of, kept)))

    @property
    def nbytes(self) -> int:
        """What it holds, with the weights, which all programs share."""
        return self._weight_bytes + sum(map(_size_of, self._programs.values()))

    def run(
        self,
        model: Model,
        key: Hashable,
        outputs: Sequence[str],
        data: dict[str, Any],
        random_state: NDArray[Any],
        profiles: list[Profile] | None = None,
    ) -> list[Any]:
        """`key` stands for the outputs, the names and shapes of `data`, and the options.

        If `profiles` is given, each part is also profiled into it.
        """
        rest, is_hit = None, True
        while True:
            start = key
            while (program := self._programs.get(key)) and program.is_probe:
                key = key, np.asarray(program(data, random_state)[""]).tobytes()
            if program is None:
                key, program = self._compile(model, start, outputs, rest, data, random_state)
                self._programs.put(key, program)
                is_hit = False
            results = program(data, random_state, profiles)
            if (rest := program.rest) is None:
                self._hits += is_hit
                return [results[name] for name in outputs]
            results |= {name: data[source] for name, source in program.passed_on.items()}
            key, data = (key,), {name: results[name] for name in rest.inputs}

    def _compile(
        self,
        model: Model,
        start: Hashable,
        outputs: Sequence[str],
        rest: _Rest | None,
        data: dict[str, Any],
        random_state: NDArray[Any],
    ) -> tuple[Hashable, _Program]:
        """Records up to the next cut. Each value that the first node needs extends the key."""
        key, device, position = start, model.device, 0
        if rest is None:
            graph, inputs = model._declare({name: mapped(shape_of, x) for name, x in data.items()})
            nodes = _needed(model._body.nodes, outputs)[0]
        else:
            graph, nodes = model._new_graph(), rest.nodes
            inputs = {
                name: mapped(lambda spec: graph.placeholder(spec.shape, spec.dtype), specs)
                for name, specs in rest.inputs.items()
            }
        initializers = model._initializers(graph)
        names: dict[str, Any] = initializers | (rest.constants if rest else {}) | inputs
        state = graph.placeholder((2,), "int64")
        graph._random_state = state._value
        sources = {x._value: name for name, x in inputs.items() if isinstance(x, Tensor)}

        def compiled(targets: dict[str, Any], **details: Any) -> _Program:
            draws = graph._draw_count > 0
            feeds = [*leaves(inputs.values()), *[state] * draws]
            executable = model._compiled(graph, feeds, leaves(targets.values()))
            self._compiles += 1
            model.device = executable.device
            constants = max(executable._program.constant_bytes - self._weight_bytes, 0)
            nbytes = constants + _NODE_BYTES * len(graph._nodes)
            results = {name: mapped(lambda _: None, x) for name, x in targets.items()}
            return _Program(executable, results, draws, nbytes, **details)

        def value_of(tensor: Tensor) -> NDArray[Any] | None:
            nonlocal key
            if tensor.graph is None or OPEN_SCOPES.get():
                return constant_value(tensor)
            if position > 0:
                raise _Cut
            probe = self._programs.get(key)
            if not (probe and probe.is_probe):
                probe = self._programs.put(key, compiled({"": tensor}, is_probe=True))
            value = np.asarray(probe(data, random_state)[""])
            key = key, value.tobytes()
            if tensor._value in sources:  # later nodes need no cut for it
                names[sources[tensor._value]] = as_tensor(value, tensor.dtype)
            return value

        translator = model._translator(graph, value_of)
        if rest:
            translator.progress = rest.progress
        try:
            for position, node in enumerate(nodes):  # noqa: B007
                translator.run(dataclasses.replace(model._body, nodes=[node], outputs=[]), names)
        except _Cut:
            nodes, read = _needed(nodes[position:], outputs)
            live = {n: x for n, x in names.items() if n in read and x is not initializers.get(n)}
            held = {name: t for name, t in live.items() if t is not None and t.graph is not None}
            passed_on = {
                name: sources[x._value]
                for name, x in held.items()
                if isinstance(x, Tensor) and x._value in sources
            }
            following = _Rest(
                nodes,
                {name: mapped(_spec_of, x) for name, x in held.items()},
                {name: tensor for name, tensor in live.items() if name not in held},
                translator.progress,
            )
            targets = {name: tensor for name, tensor in held.items() if name not in passed_on}
            program = compiled(targets, rest=following, passed_on=passed_on)
        else:
            program = compiled({name: names[name] for name in outputs})
        if model.device == device or key == start:
            return key, program
        self._programs.clear()  # a size from the GPU might not agree with the CPU's rounding
        return self._compile(model, start, outputs, rest, data, random_state)


def shape_of(data: Any) -> tuple[int, ...]:
    """The shape of what is fed."""
    return tuple(data.shape)


def _spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.shape._description, tensor.dtype)


def _size_of(program: _Program) -> int:
    return program.nbytes + program.executable._plan_bytes()
