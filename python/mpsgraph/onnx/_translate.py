"""Records a parsed model's nodes in a graph."""

from __future__ import annotations

import contextlib
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import onnx

from .._base.callers import IMPORTED_NODE
from .._graph.graph import Graph
from .._graph.promotion import as_tensor
from .._graph.record import OUTPUT_STRIDE
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from ..ops.random import _next_state
from ._folding import FOLDED_OPS, folded
from ._integers import Integers, follows_from_shapes
from ._model import Body, Node, Parser, check_size
from ._sequence import TensorList, mapped
from ._types import code_of
from .ops import CONVERTERS, Call

# ONNX's definitions of these would add up losses, and count them, in 16 bits.
_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
# More than any one converter makes.
_DRAWS_PER_NODE = 16

Names = MutableMapping[str, Any]


def _type_of(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    dims = tensor.shape.dims
    shape = None if dims is None else [None if extent == -1 else extent for extent in dims]
    return onnx.helper.make_tensor_type_proto(code_of(tensor.dtype), shape)


def _label(node: Node) -> str:
    if node.proto.name:
        return f"ONNX {node.op} {node.proto.name!r}"
    return f"ONNX {node.op} making {next(filter(None, node.proto.output), '')!r}"


def _has_double(tensors: Sequence[Tensor | None]) -> bool:
    return any(tensor is not None and tensor.dtype.is_double for tensor in tensors)


def constant_value(tensor: Tensor) -> NDArray[Any] | None:
    """The contents of a tensor that is made of constants alone; otherwise None."""
    if tensor.graph is not None:
        return None
    if isinstance(tensor, Integers):
        return tensor.array()
    graph = Graph()
    try:
        node = graph._nodes.node(graph._adopt(tensor)._value % OUTPUT_STRIDE)
        if node.op == "constant":  # most are, and a run costs far more than reading one
            _, shape, data = node.attrs["value"].as_constant()
            return np.array(data.view(tensor.dtype.dtype).reshape(shape))
        return np.asarray(graph.run({}, tensor, device="cpu"))
    except ValueError:
        if OPEN_SCOPES.get():
            return None  # it depends on what a loop carries
        raise


class Values:
    """Answers the converters' questions about tensors' contents, where no run can be asked."""

    def __init__(self, note_double: Callable[[str], None] = lambda _: None) -> None:
        self._note_double = note_double

    def value(self, tensor: Tensor) -> NDArray[Any] | None:
        """The contents, or None if they must wait."""
        return constant_value(tensor)

    def sizes(self, tensor: Tensor) -> NDArray[Any] | Tensor | None:
        """The same for sizes, which may also be a tensor that is known when a plan is made."""
        return tensor if follows_from_shapes(tensor) else constant_value(tensor)

    def note_double(self, source: str) -> None:
        """Float64 arises from the inputs at this node."""
        self._note_double(source)


class Progress(NamedTuple):
    """What the recording of one part of a model hands on to that of the next."""

    nodes: int
    draws: int
    seeded_draws: Counter[int]


class Translator:
    """Records one graph."""

    def __init__(self, graph: Graph, parser: Parser, values: Values) -> None:
        self._graph = graph
        self._parser = parser
        self._values = values
        self._count = 0
        self._repeats = 1  # how often the unrolling loops have yet to record the current body
        self._seeded_draws = Counter[int]()
        self._device_error: TypeError | None = None
        self._is_in_definition = False

    @property
    def progress(self) -> Progress:
        """How many nodes and random draws it has recorded."""
        return Progress(self._count, self._graph._draw_count, self._seeded_draws.copy())

    @progress.setter
    def progress(self, earlier: Progress) -> None:
        self._count, self._graph._draw_count = earlier.nodes, earlier.draws
        self._seeded_draws = earlier.seeded_draws.copy()

    def _asked(self, question: Callable[[Tensor], Any], tensor: Tensor) -> Any:
        try:
            return question(tensor)
        except TypeError as error:
            self._device_error = error
            raise

    def _folded(self, tensor: Tensor) -> Tensor:
        """As a constant if it can be one, so that float64 on the way to it needs no device."""
        value = constant_value(tensor)
        return tensor if value is None else as_tensor(value, tensor.dtype)

    def _reserve(self, nodes: int) -> None:
        """Counts nodes that are about to be recorded, and refuses too many."""
        check_size(self._count + nodes * self._repeats)
        self._count += nodes

    @contextlib.contextmanager
    def _seeded(self, seed: float, node: int) -> Iterator[None]:
        """Draws meanwhile depend on the seed, the number of the run and the turn of a loop."""
        graph, key = self._graph, np.float64(seed).view(np.int64)
        state = _next_state(graph) * np.array([0, 1]) + np.array([key, 0])
        unseeded = graph._random_state, graph._draw_count
        graph._random_state = state._value
        graph._draw_count = self._seeded_draws[node] * _DRAWS_PER_NODE
        self._seeded_draws[node] += 1
        try:
            yield
        finally:
            graph._random_state, graph._draw_count = unseeded

    def run(self, body: Body, names: Names) -> list[Any]:
        """The body's outputs, given its inputs and what it reads from outside."""
        check_size(self._count + body.size * self._repeats)
        self._count += len(body.nodes)
        for node in body.nodes:
            self._record(node, names)
        return [names.get(name) for name in body.outputs]  # a function makes only those asked for

    def run_node(self, node: Node, names: Names) -> None:
        """Adds one node's outputs to `names`."""
        check_size(self._count + 1 + (node.function.size if node.function else 0))
        self._count += 1
        self._record(node, names)

    def _record(self, node: Node, names: Names) -> None:
        if node.op == "Constant" and not node.function and list(node.attrs) == ["value"]:
            names[node.outputs[0]] = node.attrs["value"]
            return
        inputs = [names.get(name) if name else None for name in node.inputs]
        if (
            node.op in FOLDED_OPS
            and not node.function
            and (found := folded(node, inputs)) is not None
        ):
            names[node.outputs[0]] = found
            return
        # The nodes that define a standard op mean nothing to the model's author.
        label = IMPORTED_NODE.get() if self._is_in_definition else _label(node)
        token = IMPORTED_NODE.set(label)
        try:
            results = self._at_float64_border(node, inputs, self._convert(node, inputs, names))
            made = {name for name, t in zip(node.outputs, results, strict=False) if t is not None}
            if missing := [name for name in node.outputs if name and name not in made]:
                raise NotImplementedError(f"its outputs {missing} are not supported")
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            ArithmeticError,
            NotImplementedError,
        ) as error:
            if error is self._device_error:  # no fault of the model
                raise
            kind = NotImplementedError if isinstance(error, NotImplementedError) else ValueError
            text = str(error)
            raise kind(text if text.startswith(label) else f"{label}: {text}") from error
        finally:
            IMPORTED_NODE.reset(token)
        names.update(zip(node.outputs, results, strict=False))

    def _at_float64_border(self, node: Node, inputs: list[Any], results: list[Any]) -> list[Any]:
        """Notes where float64 arises, and computes what leaves it now if that is constant."""
        if _has_double([t for t in results if t is not None and t.graph is not None]):
            self._values.note_double(
                f"the {node.op} node {node.proto.name or node.proto.output[0]!r}"
            )
        if not _has_double(inputs) or any(t is not None and t.graph is not None for t in inputs):
            return results
        # Every graph is to share one copy of a weight that is cast.
        known, made = self._parser.folded.get(id(node), ([], []))
        if list(map(id, known)) != list(map(id, inputs)):
            made = [
                t if t is None or t.dtype.is_double else mapped(self._folded, t) for t in results
            ]
            if node.op in ("Cast", "CastLike") and not _has_double(results):
                self._parser.folded[id(node)] = inputs, made
        return made

    def _call(self, body: Body, inputs: Sequence[Any], outer: Names, times: int = 1) -> list[Any]:
        """Records a body that is to be recorded `times - 1` more times after this."""
        given = dict(zip(body.inputs, inputs, strict=False))
        before, repeats = self._count, self._repeats
        self._repeats *= times
        try:
            results = self.run(body, ChainMap(body.constants | given, outer))
        finally:
            self._repeats = repeats
        check_size(self._count + (self._count - before) * (times - 1))
        return results

    def _as_defined(self, node: Node, inputs: list[Any]) -> list[Any]:
        """A standard op, by the function that ONNX gives for the types of its inputs."""
        dtype = inputs[0].dtype if node.op in _LOSSES else None
        if dtype:
            inputs = [t if t is None else t.astype(t.dtype.compute) for t in inputs]
        body = node.function or self._parser.typed_function(node, list(map(_type_of, inputs)))
        was_in_definition, self._is_in_definition = self._is_in_definition, True
        try:
            return [t if t is None else as_tensor(t, dtype) for t in self._call(body, inputs, {})]
        finally:
            self._is_in_definition = was_in_definition

    def _convert(self, node: Node, inputs: list[Any], names: Names) -> list[Any]:
        if node.schema:
            return self._as_defined(node, inputs)
        if node.function:
            return self._call(node.function, inputs, {})

        def run(attribute: str, values: Sequence[Any], times: int = 1) -> list[Any]:
            return self._call(node.attrs[attribute], values, names, times)

        call = Call(
            node.op,
            node.version,
            node.attrs,
            len(node.outputs),
            self._graph,
            partial(self._asked, self._values.value),
            partial(self._asked, self._values.sizes),
            run,
            self._reserve,
            self._folded,
        )
        seed = call["seed"]
        with contextlib.nullcontext() if seed is None else self._seeded(seed, id(node)):
            results = CONVERTERS[node.op](call, *inputs)
        results = results if isinstance(results, list | tuple) else [results]
        return [r if r is None or isinstance(r, TensorList) else as_tensor(r) for r in results]
