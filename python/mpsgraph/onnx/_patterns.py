"""Finds PyTorch's `atan2`, which it exports as a formula that is NaN for 0 and 0."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._graph.graph import Graph
from .._graph.tensor import Tensor

# A pattern is an op and its inputs' patterns, a number, or a name for any value.
_ANGLE = ("Atan", ("Div", "y", "x"))
_LEFT_HALF = ("Where", ("Greater", "y", 0), ("Add", _ANGLE, math.pi), ("Sub", _ANGLE, math.pi))
_ATAN2 = ("Where", ("Less", "x", 0), _LEFT_HALF, _ANGLE)


def atan2_operands(
    result: str, makers: Mapping[str, Any], constants: Mapping[str, Tensor]
) -> list[str] | None:
    """The names of y and x, if that formula gives `result`. `makers` has each name's `Node`."""
    found: dict[str, str] = {}

    def number(name: str) -> float:
        while (node := makers.get(name)) and node.op in ("Cast", "CastLike", "Identity"):
            name = node.proto.input[0]
        value = constants.get(name)
        if node and node.op == "Constant":
            value = next(iter(node.attrs.values()), None)
        if isinstance(value, Tensor) and value.ndim == 0:
            value = np.asarray(Graph().run({}, value, device="cpu")).item()
        return value if isinstance(value, int | float) else math.nan

    def matches(name: str, pattern: Any) -> bool:
        if isinstance(pattern, str):
            return found.setdefault(pattern, name) == name
        if not isinstance(pattern, tuple):
            return math.isclose(number(name), pattern, rel_tol=1e-3)  # pi may have only 16 bits
        node = makers.get(name)
        if node is None or node.op != pattern[0] or node.function:
            return False
        return all(map(matches, node.proto.input, pattern[1:]))

    return [found["y"], found["x"]] if matches(result, _ATAN2) else None
