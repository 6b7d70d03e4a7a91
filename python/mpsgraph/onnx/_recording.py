"""Records one part of a model: its nodes up to the first that must wait for a tensor's contents."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from .._base.shapes import TensorSpec
from .._graph.executable import Executable
from .._graph.extent import Extent
from .._graph.graph import Graph
from .._graph.promotion import as_tensor
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from .._runtime.device import Device
from .._runtime.executable import Profile
from ._integers import Integers, elements_of, follows_from_shapes, objects, placeholders_under
from ._masks import Masks, NotByRows
from ._model import Body, Node, Parser
from ._sequence import TensorList, leaves, mapped, regrouped
from ._translate import Progress, Translator, Values

# What a recorded node takes, roughly, in its graph and its program.
_NODE_BYTES = 1024
# A plan may depend on the contents of an integer feed with up to so many elements.
_SIZE_FEED_LENGTH = 16


class Model(Protocol):
    """What a session lends to its parts."""

    device: Device
    _body: Body
    _parser: Parser

    def _declare(self, shapes: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]: ...
    def _new_graph(self) -> Graph: ...
    def _initializers(self, graph: Graph) -> dict[str, Tensor]: ...
    def _note_double(self, source: str) -> None: ...
    def _compiled(self, graph: Graph, feeds: Any, targets: Any) -> Executable: ...


class Rest(NamedTuple):
    """The model from a cut on."""

    nodes: list[Node]
    inputs: dict[str, Any]  # specs, or sequences of them
    constants: dict[str, Tensor | None]
    integers: dict[str, list[int | None]]  # the known elements of inputs that were `Integers`
    progress: Progress


@dataclass
class Program:
    """A part, or a probe, which computes what the first node of a part needs."""

    executable: Executable
    feeds: list[Any]  # by name, or by position for a size that a probe found
    results: dict[str, Any]  # by name, with the sequences' lengths
    draws: bool
    is_general: bool  # it has unknown extents or sizes
    nbytes: int
    probes: Literal["value", "size"] | None = None
    rest: Rest | None = None
    passed_on: Mapping[str, str] = field(default_factory=dict)  # its own inputs that the rest reads
    _compiles: int = 0

    def __call__(
        self, data: Mapping[Any, Any], random_state: NDArray[Any], profiles: list[Profile] | None
    ) -> dict[str, Any]:
        feeds = leaves(map(data.__getitem__, self.feeds)) + [random_state] * self.draws
        if profiles is not None:
            profiles.append(self.executable.profile(*feeds))
        flat = self.executable(*feeds)
        if any(self.results.values()):
            flat = regrouped(flat, list(self.results.values()))
        return dict(zip(self.results, flat, strict=True))

    def take_compiles(self) -> int:
        """How many plans it has compiled since it was last asked."""
        before, self._compiles = self._compiles, self.executable._cache_info()[1]
        return self._compiles - before

    def size(self) -> int:
        """The bytes that it holds, without the weights."""
        return self.nbytes + self.executable._plan_bytes()


class NeedsNumbers(Exception):
    """A part cannot do with unknown extents or sizes."""

    def __init__(self, is_for_these_shapes: bool = False) -> None:
        self.is_for_these_shapes = is_for_these_shapes


class _Cut(Exception):
    """A node that is not the first of its part needs a tensor's contents."""


def shape_of(data: Any) -> tuple[int, ...]:
    """The shape of what is fed."""
    return tuple(data.shape)


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> tuple[list[Node], set[str]]:
    """The nodes that lead to the outputs, and all the names that they or the caller read."""
    names, needed = set(outputs), []
    for node in reversed(nodes):
        if not names.isdisjoint(node.outputs):
            needed.append(node)
            names.update(node.reads)
    return needed[::-1], names


def _may_be_size(tensor: Tensor) -> bool:
    length = tensor.shape._description or (1,)
    return tensor.dtype.kind in "iu" and len(length) == 1 and 0 <= length[0] <= _SIZE_FEED_LENGTH


class Recording(Values):
    """`probe` is given what makes a probe's program, and returns what that finds in `data`."""

    def __init__(
        self,
        model: Model,
        rest: Rest | None,
        data: dict[Any, Any],
        is_exact: bool,
        probe: Callable[[Callable[[], Program]], NDArray[Any]],
        weight_bytes: int,
    ) -> None:
        self._model, self._rest, self._is_exact = model, rest, is_exact
        self._probe, self._weight_bytes = probe, weight_bytes
        self._inputs: dict[Any, Any]
        self._graph, self._inputs = self._declared(data)
        tensors = leaves(self._inputs.values())
        self._is_general = any(x.shape.is_dynamic for x in tensors)
        self._size_feeds = set() if is_exact else {x._value for x in tensors if _may_be_size(x)}
        self._sources = {x._value: n for n, x in self._inputs.items() if isinstance(x, Tensor)}
        self._state = self._graph.placeholder((2,), "int64")
        self._graph._random_state = self._state._value
        self._initializers = model._initializers(self._graph)
        self._names: dict[str, Any] = self._initializers | (rest.constants if rest else {})
        self._names |= self._inputs
        for name, known in rest.integers.items() if rest else ():
            self._names[name] = self._with_known(name, known)
        self._position = 0

    def _declared(self, data: dict[Any, Any]) -> tuple[Graph, dict[str, Any]]:
        def extents(x: Any) -> tuple[int, ...]:
            return shape_of(x) if self._is_exact else (-1,) * len(x.shape)

        if self._rest is None:
            try:
                return self._model._declare({n: mapped(extents, x) for n, x in data.items()})
            except ValueError:
                if self._is_exact:
                    raise
                # So that the message has the feed's own shape.
                raise NeedsNumbers(is_for_these_shapes=True) from None
        graph, specs = self._model._new_graph(), self._rest.inputs
        tensors = [
            graph.placeholder(shape_of(x) if self._is_exact else spec.shape, spec.dtype)
            for spec, x in zip(leaves(specs.values()), leaves(data.values()), strict=True)
        ]
        return graph, dict(zip(specs, regrouped(tensors, list(specs.values())), strict=True))

    def _with_known(self, name: str, known: list[int | None]) -> Tensor:
        """An input that was `Integers` before the cut, as such again."""
        fed: Tensor = self._inputs[name]
        if self._is_exact:
            return fed
        self._is_general = True
        self._size_feeds.add(fed._value)
        items = [new if n is None else n for n, new in zip(known, elements_of(fed), strict=True)]
        return Integers(objects(items).reshape(fed.shape[:]), fed.dtype.name, self._graph)

    def _compiled(self, targets: dict[str, Any], **details: Any) -> Program:
        graph, inputs, tensors = self._graph, self._inputs, leaves(targets.values())
        if details.get("probes"):  # the shapes of other feeds must not have it compiled again
            read = placeholders_under(tensors[0])
            inputs = {n: x for n, x in inputs.items() if any(t._value in read for t in leaves([x]))}
        draws = graph._draw_count > 0
        feeds = [*leaves(inputs.values()), *[self._state] * draws]
        executable = self._model._compiled(graph, feeds, tensors)
        # Its advice, to pad the feeds, may not be open to a model's user.
        executable._warn_of_recompiling = lambda: None  # type: ignore[method-assign]
        self._model.device = executable.device
        constants = max(executable._program.constant_bytes - self._weight_bytes, 0)
        nbytes = constants + _NODE_BYTES * len(graph._nodes)
        results = {name: mapped(lambda _: None, x) for name, x in targets.items()}
        return Program(
            executable, list(inputs), results, draws, self._is_general, nbytes, **details
        )

    def value(self, tensor: Tensor) -> NDArray[Any] | None:
        """Contents that depend on data take a cut, and then a probe."""
        if tensor.graph is not None and self._is_general and follows_from_shapes(tensor):
            raise NeedsNumbers
        if tensor.graph is None or OPEN_SCOPES.get():
            return super().value(tensor)
        if self._position > 0:
            raise _Cut
        value = self._probe(lambda: self._compiled({"": tensor}, probes="value"))
        if tensor._value in self._sources:  # later nodes need no cut for it
            self._names[self._sources[tensor._value]] = as_tensor(value, tensor.dtype)
        return value

    def sizes(self, tensor: Tensor) -> NDArray[Any] | Tensor | None:
        """A size that depends on data takes a cut too, and what the probe finds is a feed."""
        if self._is_exact or tensor.graph is None:
            return self.value(tensor)
        if follows_from_shapes(tensor, self._size_feeds):
            self._is_general = True
            return tensor
        if OPEN_SCOPES.get():
            return None
        if self._position > 0:
            raise _Cut
        value = self._probe(lambda: self._compiled({"": tensor}, probes="size"))
        fed = self._inputs[len(self._inputs)] = self._graph.placeholder(value.shape, tensor.dtype)
        self._size_feeds.add(fed._value)
        self._is_general = True
        return fed

    def note_double(self, source: str) -> None:
        """With known shapes, float64 in arithmetic on them would not take a model off the GPU."""
        if self._is_general and self._model.device.kind == "metal":
            raise NeedsNumbers
        self._model._note_double(source)

    def up_to_cut(self, outputs: Sequence[str], tries_masks: bool) -> Program:
        """The part's program. With `tries_masks` it may raise `NotByRows`."""
        rest, names = self._rest, self._names
        nodes = rest.nodes if rest else _needed(self._model._body.nodes, outputs)[0]
        translator = Translator(self._graph, self._model._parser, self)
        if rest:
            translator.progress = rest.progress
        masks = Masks(names, translator.run_node)
        # What a row that is not selected makes of its values must not count as a NaN.
        tries_masks &= not (self._is_exact or self._graph.options.check_nan)
        tries_masks &= any(node.op == "ScatterND" for node in nodes)
        read = set(outputs)
        try:
            for self._position, node in enumerate(nodes):
                if tries_masks:
                    masks.record(node)
                    self._is_general |= bool(masks.marked)
                else:
                    translator.run_node(node, names)
                if self._is_general and any(map(_is_unranked, map(names.get, node.outputs))):
                    raise NeedsNumbers
        except _Cut:
            nodes, read = _needed(nodes[self._position :], outputs)
        except (ValueError, NotImplementedError):
            if masks.marked:
                raise NotByRows from None
            if self._is_general:
                raise NeedsNumbers from None
            raise
        else:
            nodes = []
        if not read.isdisjoint(masks.marked):
            raise NotByRows
        if nodes:
            return self._cut(nodes, read, translator.progress)
        return self._compiled({name: names[name] for name in outputs})

    def _cut(self, nodes: list[Node], read: set[str], progress: Progress) -> Program:
        initializers = self._initializers
        live = {n: x for n, x in self._names.items() if n in read and x is not initializers.get(n)}
        held = {name: t for name, t in live.items() if t is not None and t.graph is not None}
        passed_on = {
            name: self._sources[x._value]
            for name, x in held.items()
            if isinstance(x, Tensor) and x._value in self._sources
        }
        rest = Rest(
            nodes,
            {name: mapped(_spec_of, x) for name, x in held.items()},
            {name: tensor for name, tensor in live.items() if name not in held},
            {
                name: [None if isinstance(n, Extent) else n for n in elements_of(x)]
                for name, x in held.items()
                if isinstance(x, Integers)
            },
            progress,
        )
        targets = {name: tensor for name, tensor in held.items() if name not in passed_on}
        return self._compiled(targets, rest=rest, passed_on=passed_on)


def _is_unranked(value: Tensor | TensorList | None) -> bool:
    return isinstance(value, Tensor) and value._type[1] is None


def _spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.shape._description, tensor.dtype)
