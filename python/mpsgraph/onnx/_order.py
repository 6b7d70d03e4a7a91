"""Puts nodes in an order that can run. ONNX asks for one, but common tools do not keep it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

import onnx


def reads_of(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node and its subgraphs read."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield from node.input[:]
        for attribute in node.attribute[:]:
            if attribute.type == onnx.AttributeProto.GRAPH:
                pending.extend(attribute.g.node)
                yield from (value.name for value in attribute.g.output)


def in_order(protos: Iterable[onnx.NodeProto], known: set[str]) -> list[onnx.NodeProto]:
    """Each node after those that make what it reads. Nodes in a cycle come last, as they were."""
    nodes = list(protos)
    outputs = [node.output[:] for node in nodes]
    unmade = {name for names in outputs for name in names if name} - known
    reads = [reads_of(node) for node in nodes]
    waiting: dict[str, list[int]] = defaultdict(list)
    order = []
    for first in range(len(nodes)):
        ready = deque([first])
        while ready:
            index = ready.popleft()
            if awaited := next(filter(unmade.__contains__, reads[index]), None):
                waiting[awaited].append(index)
                continue
            order.append(index)
            for name in outputs[index]:
                unmade.discard(name)
                ready.extend(waiting.pop(name, ()))
    order += sorted(index for indices in waiting.values() for index in indices)
    return [nodes[index] for index in order]
