"""Records a parsed model's nodes in a graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from numpy.typing import NDArray

import onnx

from .._graph.graph import Graph
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor
from ._model import Body, Node, Parser
from ._types import code_of
from .ops import CONVERTERS, Call

# Bounds what unrolled loops and nested functions can add to a model's own nodes.
MAX_NODES = 1_000_000

Names = MutableMapping[str, Any]


def _type_of(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    dims = tensor.shape.dims
    shape = None if dims is None else [None if extent == -1 else extent for extent in dims]
    return onnx.helper.make_tensor_type_proto(code_of(tensor.dtype), shape)


class Translator:
    """`value_of` gives a tensor's contents, or None if they cannot be known yet."""

    def __init__(
        self, graph: Graph, parser: Parser, value_of: Callable[[Tensor], NDArray[Any] | None]
    ) -> None:
        self._graph = graph
        self._parser = parser
        self._value_of = value_of
        self._count = 0

    def run(self, body: Body, names: Names) -> list[Any]:
        """The body's outputs, given its inputs and what it reads from outside."""
        for node in body.nodes:
            self._count += 1
            if self._count > MAX_NODES:
                raise ValueError(f"the model expands to more than {MAX_NODES} nodes")
            inputs = [names.get(name) if name else None for name in node.proto.input]
            try:
                results = self._convert(node, inputs, names)
                made = {
                    name
                    for name, t in zip(node.proto.output, results, strict=False)
                    if t is not None
                }
                if missing := [name for name in node.proto.output if name and name not in made]:
                    raise NotImplementedError(f"its outputs {missing} are not supported")
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                ArithmeticError,
                NotImplementedError,
            ) as error:
                kind = NotImplementedError if isinstance(error, NotImplementedError) else ValueError
                label = f"{node.op} {node.proto.name!r}" if node.proto.name else node.op
                raise kind(f"ONNX {label}: {error}") from error
            names.update(zip(node.proto.output, results, strict=False))
        return [names.get(name) for name in body.outputs]  # a function makes only those asked for

    def _call(self, body: Body, inputs: Sequence[Any], outer: Names) -> list[Any]:
        given = dict(zip(body.inputs, inputs, strict=False))
        return self.run(body, ChainMap(body.constants | given, outer))

    def _convert(self, node: Node, inputs: list[Any], names: Names) -> list[Any]:
        if node.function:
            return self._call(node.function, inputs, {})
        if node.schema:
            body = self._parser.typed_function(node, [_type_of(tensor) for tensor in inputs])
            return self._call(body, inputs, {})
        call = Call(
            node.op,
            node.version,
            node.attrs,
            len(node.proto.output),
            self._graph,
            self._value_of,
            lambda attribute, values: self._call(node.attrs[attribute], values, names),
        )
        results = CONVERTERS[node.op](call, *inputs)
        return [as_tensor(r) for r in (results if isinstance(results, list | tuple) else [results])]
