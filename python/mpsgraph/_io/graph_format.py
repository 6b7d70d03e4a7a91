"""A closed graph as JSON and arrays, and back. docs/saving.md gives the format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._base.types import DTYPES
from .._graph.literals import payload_of
from .._graph.record import OUTPUT_STRIDE
from .files import Stored, Tensors, parts_of

# Without a mode these trust their indices, which a file must not be able to ask for.
_INDEXED_OPS = (
    "take",
    "take_along_axis",
    "scatter_along_axis",
    "gather_nd",
    "scatter_nd",
    "sparse_matmul",
)


def _reference(value: int) -> int | list[int]:
    output, node = divmod(value, OUTPUT_STRIDE)
    return [node, output] if output else node


def _describe_attr(node: _core.Node, value: Any, tensors: Tensors) -> Any:
    if not isinstance(value, _core.Payload):
        return value
    if (region := value.as_graph()) is not None:
        return {"region": describe(region, tensors)}
    if node.op != "constant":
        raise ValueError(f"a graph with a custom kernel cannot be saved: it has {node.origin[0]}")
    name, shape = node.outputs[0]

    def parts() -> Iterator[NDArray[Any]]:
        """Asked for late, since the bytes may have to be unpacked from a device's form of them."""
        constant = value.as_constant()
        assert constant is not None
        yield from parts_of(constant[2].view(DTYPES[name].dtype))

    key = f"constants/{len(tensors)}"
    tensors[key] = Stored(DTYPES[name], tuple(shape or ()), parts)
    return {"constant": key}


def describe(graph: _core.Graph, tensors: Tensors) -> dict[str, Any]:
    """The graph as JSON's types. Its constants are added to `tensors`."""
    nodes = []
    for node in map(graph.node, range(len(graph))):
        function, name, line = node.origin
        # A file is passed around, and its author's folders are private.
        entry: dict[str, Any] = {"op": node.op, "origin": [function, name, os.path.basename(line)]}
        if node.op == "parameter":
            entry["dtype"], entry["shape"] = node.outputs[0]
        else:
            entry["inputs"] = [_reference(value) for value in node.inputs]
            entry["attrs"] = {k: _describe_attr(node, v, tensors) for k, v in node.attrs.items()}
            if node.sizes:
                entry["sizes"] = [[attr, at, _reference(value)] for attr, at, value in node.sizes]
        nodes.append(entry)
    return {"nodes": nodes, "results": [_reference(value) for value in graph.results]}


def _restore_attr(value: Any, tensors: Tensors) -> Any:
    if not isinstance(value, dict):
        return value
    if "constant" in value:
        return payload_of(tensors.pop(value["constant"]).whole())
    region, parameters = _core.Graph(), []

    def declare(entry: dict[str, Any]) -> int:
        shape = {} if entry["shape"] is None else {"shape": entry["shape"]}
        attrs = {"dtype": entry["dtype"], **shape}
        parameters.append(region.add("parameter", [], attrs, [], tuple(entry["origin"]))[0])
        return parameters[-1]

    results = restore(value["region"], tensors, region, declare)
    (closed,), captures = region.close_regions(0, parameters, [results])
    if captures:
        raise ValueError("a region uses a value that is not one of its parameters")
    return closed


def restore(
    description: dict[str, Any],
    tensors: Tensors,
    graph: _core.Graph,
    declare: Callable[[dict[str, Any]], int],
) -> list[int]:
    """Records each node again, with every check, and returns the results' values.

    `declare` records a parameter. Constants are taken out of `tensors`.
    """
    recorded: dict[int, int] = {}

    def value_of(reference: Any) -> int:
        node, output = reference if isinstance(reference, list) else (reference, 0)
        return int(recorded[node] + output * OUTPUT_STRIDE)

    for position, entry in enumerate(description["nodes"]):
        op = entry["op"]
        if op == "parameter":
            recorded[position] = declare(entry)
            continue
        attrs = {name: _restore_attr(value, tensors) for name, value in entry["attrs"].items()}
        if op in _INDEXED_OPS:
            attrs.setdefault("mode", "clip")
        sizes = [(attr, at, value_of(size)) for attr, at, size in entry.get("sizes", [])]
        inputs = [value_of(reference) for reference in entry["inputs"]]
        recorded[position] = graph.add(op, inputs, attrs, sizes, tuple(entry["origin"]))[0]
    return [value_of(reference) for reference in description["results"]]
